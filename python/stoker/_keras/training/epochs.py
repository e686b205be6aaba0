"""Drives one epoch, returning to Python only as often as the callbacks need."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras.src.callbacks import (
    BackupAndRestore,
    Callback,
    CallbackList,
    History,
    ModelCheckpoint,
    ProgbarLogger,
    TensorBoard,
)

from stoker import _core
from stoker._arrays import spans
from stoker._keras.training.loop import Loop
from stoker._keras.training.steps import Mode

# Runs at most so many steps, and returns how many. That is none only if training has been stopped.
Advance = Callable[[int], int]

# How long the engine runs before Python looks at signals and draws the progress bar.
_SLICE_SECONDS = 0.05
_ALWAYS_THERE = (CallbackList, History, ProgbarLogger)
_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


class FitData(NamedTuple):
    """What fit was given besides the training data."""

    validation: Any  # a Source, or as it was given if the model has an `evaluate` of its own
    class_weight: Any


class NativeCallback(Callback):
    """Has no batch hooks. It wraps each round of training steps instead, and may shorten it."""

    _depth = 0  # the deepest is nearest to the steps
    _peers: Sequence[Any] = ()  # all the callbacks of this call of fit

    def _begin_fit(self, loop: Loop, data: FitData) -> int | None:
        """Called before any callback's `on_train_begin`. May give the epoch to start at."""
        return None

    def _resume(self, loop: Loop) -> tuple[int, Any] | None:
        """May move the source on from the epoch's start. Then it gives the position and the logs there."""
        return None

    def _begin_epoch(self, loop: Loop) -> None:
        pass

    def _advance(self, loop: Loop, steps: int, advance: Advance) -> int:
        return advance(steps)

    def _after_round(self, mode: Mode, position: int, logs: Any) -> None:
        """Called once every callback has heard of the steps so far, unless one has stopped the loop."""

    def _after_stop(self, position: int, logs: Any) -> None:
        """Called in place of `_after_round` when a callback has stopped training."""

    def _end_fit(self) -> None:
        """Called once the model has the weights that fit leaves it with."""

    def _release(self) -> None:
        """Called when fit ends, even by an error."""


def native_callbacks(callbacks: Any) -> list[NativeCallback]:
    natives = (callback for callback in callbacks.callbacks if isinstance(callback, NativeCallback))
    return sorted(natives, key=lambda callback: -callback._depth)


def _is_users(hook: Any) -> bool:
    code = getattr(getattr(hook, "__func__", hook), "__globals__", {})
    return str(code.get("__name__")).partition(".")[0] not in ("keras", "stoker")


def _batch_hooks(mode: Mode) -> list[str]:
    names = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
    return [*names, "on_batch_begin", "on_batch_end"] if mode == "train" else names


def _has_users_hook(callbacks: Any, names: Sequence[str]) -> bool:
    hooks = (
        getattr(callback, name, None)
        for callback in (callbacks, *callbacks.callbacks)
        if type(callback) not in _ALWAYS_THERE
        for name in names
    )
    return any(hook is not None and _is_users(hook) for hook in hooks)


def runs_users_code(callbacks: Any) -> bool:
    """Whether any callback may have changed the data."""
    return _has_users_hook(callbacks, [*_HOOKS, "schedule"])  # LearningRateScheduler's


def _needs_no_batches(callback: Any, name: str) -> bool:
    function = getattr(getattr(callback, name), "__func__", None)
    if function is getattr(Callback, name):
        return True
    if type(callback) is ProgbarLogger:
        return function is getattr(ProgbarLogger, name)
    return function is getattr(TensorBoard, name) and callback.update_freq == "epoch"


def _only_saves(callback: Any, name: str) -> bool:
    """These count the batches between their calls, so they need one only when a save is due."""
    methods = (name, "_should_save_on_batch")
    return any(
        all(
            getattr(getattr(callback, m, None), "__func__", None) is vars(saver).get(m, False)
            for m in methods
        )
        for saver in (ModelCheckpoint, BackupAndRestore)
    )


def _listeners(callbacks: Any, mode: Mode) -> tuple[list[Any], list[Any]]:
    """The callbacks that want every batch, and those that save every so many."""
    if type(callbacks) is not CallbackList:
        return [callbacks], []
    listeners, savers = [], []
    for callback in callbacks.callbacks:
        for name in _batch_hooks(mode):
            if _only_saves(callback, name):
                savers += [callback] if callback.save_freq != "epoch" else []
            elif not _needs_no_batches(callback, name):
                listeners.append(callback)
    return listeners, savers


def _steps_until_a_save(savers: list[Any]) -> int:
    due = (saver.save_freq - saver._batches_seen_since_last_saving for saver in savers)
    return max(min(due, default=sys.maxsize), 1)


def _logs(loop: Loop, mode: Mode) -> Any:
    arrays, structure = loop.outputs()
    if mode == "predict":
        return {"outputs": structure.unflatten(arrays)}
    return structure.unflatten(_core.to_log_values(arrays))


def run_epoch(loop: Loop, callbacks: Any, stopped: Callable[[], bool], order: int = 0) -> Any:
    """Returns the last step's logs. Batch hooks, if any, are called every `steps_per_execution` steps."""
    mode, period = loop.mode, loop.model.steps_per_execution
    before = getattr(callbacks, f"on_{mode}_batch_begin")
    after = getattr(callbacks, f"on_{mode}_batch_end")
    listeners, savers = _listeners(callbacks, mode)
    source = loop.source
    source.is_watched = _has_users_hook(callbacks, _batch_hooks(mode))
    if runs_users_code(callbacks):
        source.refresh()
    loop.start_epoch(order)
    advance: Advance = functools.partial(loop.run, seconds=_SLICE_SECONDS)
    natives = native_callbacks(callbacks)
    logs: Any = {}
    position = 0
    for callback in natives if mode == "train" else ():
        position, logs = callback._resume(loop) or (position, logs)
    for callback in natives if mode == "train" else ():
        callback._begin_epoch(loop)
        advance = functools.partial(callback._advance, loop, advance=advance)
    names = " and ".join(dict.fromkeys(type(listener).__name__ for listener in listeners))
    with spans.span(spans.HOOKS_OF + names if listeners else spans.KERAS):
        while source.has_more():
            before(position)
            if source.is_watched:
                loop.heed_changes()
            # The progress bar times its steps from the first, and savers tell a new epoch by it.
            wanted = period if listeners else _steps_until_a_save(savers) if position > 0 else 1
            done = 0
            while taken := advance(wanted - done):
                done, logs = done + taken, _logs(loop, mode)
                if not listeners or done >= wanted or stopped() or not source.has_more():
                    break
            if done == 0:
                break
            # As in Keras, a short last group of steps is numbered as if it were whole.
            position += period if listeners else done
            after(position - 1, logs)
            if stopped():
                break
            for callback in natives:
                callback._after_round(mode, position, logs)
    for callback in natives if mode == "train" and stopped() else ():
        callback._after_stop(position, logs)
    source.end_epoch()
    return logs
