"""Drives one epoch, returning to Python only as often as the callbacks need."""

import sys
from collections.abc import Callable
from typing import Any, Literal

from keras.src.callbacks import BackupAndRestore, Callback, CallbackList, ModelCheckpoint, ProgbarLogger
from keras.src.utils.python_utils import is_default

from stoker import _core
from stoker.keras_backend.batches import Batches

Mode = Literal["train", "test", "predict"]

# How long the engine runs before Python looks at signals and draws the progress bar.
_SLICE_SECONDS = 0.05


# These count the batches between their calls, so they need one only when a save is due.
_SAVING_HOOKS = (ModelCheckpoint.on_train_batch_end, BackupAndRestore.on_train_batch_end)


class NativeCallback(Callback):
    """Its batch hooks are called whenever the engine returns, which it does at least when they are due."""

    def _steps_until_due(self) -> int:
        return sys.maxsize


def _listeners(callbacks: Any, mode: Mode) -> tuple[bool, list[Any]]:
    """Whether any callback wants every batch, and those that save every so many."""
    if type(callbacks) is not CallbackList:
        return True, []
    hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
    if mode == "train":
        hooks += ["on_batch_begin", "on_batch_end"]
    savers = []
    for callback in callbacks.callbacks:
        for hook in (getattr(callback, name) for name in hooks):
            if getattr(hook, "__func__", None) in _SAVING_HOOKS:
                savers += [callback] if callback.save_freq != "epoch" else []
            elif isinstance(callback, NativeCallback):
                savers.append(callback)
            elif not is_default(hook) and type(callback) is not ProgbarLogger:
                return True, []
    return False, savers


def _steps_until_a_save(savers: list[Any]) -> int:
    due = (saver._steps_until_due() if isinstance(saver, NativeCallback) else saver.save_freq - saver._batches_seen_since_last_saving for saver in savers)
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
    every_batch, savers = _listeners(callbacks, mode)
    logs: Any = {}
    position = 0
    while batches.has_more():
        before(position)
        if every_batch:
            done = 0
            while done < period and batches.has_more():
                done += batches.run(period - done, _SLICE_SECONDS)
        else:
            # The progress bar times its steps from the end of the first, and savers tell a new epoch by it.
            done = batches.run(_steps_until_a_save(savers) if position > 0 else 1, _SLICE_SECONDS)
        # As in Keras, a short last group of steps is numbered as if it were whole.
        position += period if every_batch else done
        logs = _logs(batches, mode)
        after(position - 1, logs)
        if stopped():
            break
    return logs
