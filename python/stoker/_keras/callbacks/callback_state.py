"""What callbacks carry from one epoch to the next."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from keras.src import callbacks as keras_callbacks

from stoker._keras.callbacks import csv_log
from stoker._keras.callbacks.summaries import Summaries

_CALLBACK_FIELDS: dict[type, tuple[str, ...]] = {
    keras_callbacks.History: ("epoch", "history"),
    keras_callbacks.EarlyStopping: ("wait", "best", "best_epoch", "best_weights", "stopped_epoch"),
    keras_callbacks.ReduceLROnPlateau: ("wait", "best", "cooldown_counter"),
    keras_callbacks.ModelCheckpoint: ("best", "_batches_seen_since_last_saving", "_last_batch_seen"),
    keras_callbacks.TensorBoard: ("_global_train_batch", "_global_test_batch", "_previous_epoch_iterations"),
    keras_callbacks.CSVLogger: ("keys",),
    Summaries: ("_step",),
}


def _named(callbacks: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """By class and turn, so that another callback may be added before a run resumes."""
    seen: Counter[str] = Counter()
    for callback in callbacks:
        seen[name := type(callback).__name__] += 1
        yield f"{name} {seen[name]}", callback


def _fields_of(callback: Any) -> list[str]:
    return [name for kind, names in _CALLBACK_FIELDS.items() if isinstance(callback, kind) for name in names]


def callback_states(callbacks: Sequence[Any]) -> dict[str, dict[str, Any]]:
    states = {}
    for name, callback in _named(callbacks):
        state = {field: copy.copy(getattr(callback, field, None)) for field in _fields_of(callback)}
        if isinstance(callback, keras_callbacks.History):
            state["history"] = {log: list(values) for log, values in callback.history.items()}
        if isinstance(callback, keras_callbacks.CSVLogger) and (text := csv_log.read(callback)) is not None:
            state["text"] = text
        if hasattr(callback, "get_checkpoint_state"):
            state["own"] = copy.deepcopy(callback.get_checkpoint_state())
        if state:
            states[name] = state
    return states


def restore_callbacks(
    callbacks: Sequence[Any], states: dict[str, dict[str, Any]], epochs_left: range
) -> None:
    """`epochs_left` are those that the saved run had yet to end."""
    for name, callback in _named(callbacks):
        if (state := states.get(name)) is None:
            continue
        for field in _fields_of(callback):
            setattr(callback, field, state[field])
        if "text" in state:
            csv_log.resume(callback, state["text"], epochs_left)
        if "own" in state:
            callback.set_checkpoint_state(state["own"])
