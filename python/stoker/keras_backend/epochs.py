"""Drives one epoch, returning to Python only as often as the callbacks need."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

from keras.src.callbacks import (
    BackupAndRestore,
    Callback,
    CallbackList,
    ModelCheckpoint,
    ProgbarLogger,
    TensorBoard,
)
from keras.src.utils.python_utils import is_default

from stoker import _core, _spans
from stoker.keras_backend.batches import Batches

Mode = Literal["train", "test", "predict"]
# Runs at most so many steps, and returns how many. That is none only if training has been stopped.
Advance = Callable[[int], int]

# How long the engine runs before Python looks at signals and draws the progress bar.
_SLICE_SECONDS = 0.05

# These count the batches between their calls, so they need one only when a save is due.
_SAVING_HOOKS = (ModelCheckpoint.on_train_batch_end, BackupAndRestore.on_train_batch_end)


class NativeCallback(Callback):
    """Has no batch hooks. It wraps each stretch of training steps instead, and may shorten it."""

    _depth = 0  # the deepest is nearest to the steps
    _peers: Sequence[Any] = ()  # all the callbacks of this call of fit

    def _resume(self, batches: Batches) -> tuple[int, Any] | None:
        """May move `batches` on from the epoch's start. Then it gives the position and the logs there."""
        return None

    def _begin_epoch(self, batches: Batches) -> None:
        pass

    def _advance(self, batches: Batches, steps: int, advance: Advance) -> int:
        return advance(steps)

    def _after_stretch(self, mode: Mode, position: int, logs: Any) -> None:
        """Called once every callback has heard of the steps so far, unless one has stopped the loop."""

    def _release(self) -> None:
        """Called when fit ends, even by an error."""


def native_callbacks(callbacks: Any) -> list[NativeCallback]:
    natives = (callback for callback in callbacks.callbacks if isinstance(callback, NativeCallback))
    return sorted(natives, key=lambda callback: -callback._depth)


def _needs_no_batches(callback: Any, hook: Any) -> bool:
    if is_default(hook) or type(callback) is ProgbarLogger:
        return True
    is_keras_own = getattr(hook, "__func__", None) is vars(TensorBoard).get(
        getattr(hook, "__name__", ""), False
    )
    return is_keras_own and callback.update_freq == "epoch"


def _listeners(callbacks: Any, mode: Mode) -> tuple[list[Any], list[Any]]:
    """The callbacks that want every batch, and those that save every so many."""
    if type(callbacks) is not CallbackList:
        return [callbacks], []
    hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
    if mode == "train":
        hooks += ["on_batch_begin", "on_batch_end"]
    listeners, savers = [], []
    for callback in callbacks.callbacks:
        for hook in (getattr(callback, name) for name in hooks):
            if getattr(hook, "__func__", None) in _SAVING_HOOKS:
                savers += [callback] if callback.save_freq != "epoch" else []
            elif not _needs_no_batches(callback, hook):
                listeners.append(callback)
    return listeners, savers


def _steps_until_a_save(savers: list[Any]) -> int:
    due = (saver.save_freq - saver._batches_seen_since_last_saving for saver in savers)
    return max(min(due, default=sys.maxsize), 1)


def _logs(batches: Batches, mode: Mode) -> Any:
    arrays, structure = batches.outputs()
    if mode == "predict":
        return {"outputs": structure.unflatten(arrays)}
    return structure.unflatten(_core.to_log_values(arrays))


def run_epoch(batches: Batches, callbacks: Any, mode: Mode, period: int, stopped: Callable[[], bool]) -> Any:
    """Returns the last step's logs. Batch hooks, if there are any, are called every `period` steps."""
    before = getattr(callbacks, f"on_{mode}_batch_begin")
    after = getattr(callbacks, f"on_{mode}_batch_end")
    listeners, savers = _listeners(callbacks, mode)
    advance: Advance = functools.partial(batches.run, seconds=_SLICE_SECONDS)
    natives = native_callbacks(callbacks)
    logs: Any = {}
    position = 0
    for callback in natives if mode == "train" else ():
        position, logs = callback._resume(batches) or (position, logs)
    for callback in natives if mode == "train" else ():
        callback._begin_epoch(batches)
        advance = functools.partial(callback._advance, batches, advance=advance)
    names = " and ".join(dict.fromkeys(type(listener).__name__ for listener in listeners))
    with _spans.span(_spans.HOOKS_OF + names if listeners else _spans.KERAS):
        while batches.has_more():
            before(position)
            if listeners:
                done = advance(period)
                while done < period and not stopped() and batches.has_more():
                    done += advance(period - done)
            else:
                # The progress bar times its steps from the first, and savers tell a new epoch by it.
                done = advance(_steps_until_a_save(savers) if position > 0 else 1)
            if done == 0:
                break
            # As in Keras, a short last group of steps is numbered as if it were whole.
            position += period if listeners else done
            logs = _logs(batches, mode)
            after(position - 1, logs)
            if stopped():
                break
            for callback in natives:
                callback._after_stretch(mode, position, logs)
    return logs
