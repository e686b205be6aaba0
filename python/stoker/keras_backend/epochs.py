"""Drives one epoch, returning to Python only as often as the callbacks need."""

import sys
from collections.abc import Callable
from typing import Any, Literal

from keras.src.callbacks import CallbackList, ProgbarLogger
from keras.src.utils.python_utils import is_default

from stoker import _core
from stoker.keras_backend.batches import Batches

Mode = Literal["train", "test", "predict"]

# How long the engine runs before Python looks at signals and draws the progress bar.
_SLICE_SECONDS = 0.05


def _wants_every_batch(callbacks: Any, mode: Mode) -> bool:
    hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
    if mode == "train":
        hooks += ["on_batch_begin", "on_batch_end"]
    return type(callbacks) is not CallbackList or any(
        type(callback) is not ProgbarLogger and not is_default(getattr(callback, hook))
        for callback in callbacks.callbacks
        for hook in hooks
    )


def _logs(batches: Batches, mode: Mode) -> Any:
    arrays, structure = batches.outputs()
    if mode == "predict":
        return {"outputs": structure.unflatten(arrays)}
    return structure.unflatten(_core.to_log_values(arrays))


def run_epoch(batches: Batches, callbacks: Any, mode: Mode, period: int, stopped: Callable[[], bool]) -> Any:
    """Returns the last step's logs. Batch hooks, if there are any, are called every `period` steps."""
    before = getattr(callbacks, f"on_{mode}_batch_begin")
    after = getattr(callbacks, f"on_{mode}_batch_end")
    every_batch = _wants_every_batch(callbacks, mode)
    logs: Any = {}
    position = 0
    while batches.has_more():
        before(position)
        if every_batch:
            done = 0
            while done < period and batches.has_more():
                done += batches.run(period - done, _SLICE_SECONDS)
        else:
            # The progress bar times its steps from the end of the first.
            done = batches.run(sys.maxsize if position > 0 else 1, _SLICE_SECONDS)
        position += done
        logs = _logs(batches, mode)
        after(position - 1, logs)
        if stopped():
            break
    return logs
