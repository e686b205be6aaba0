"""All that a run of fit carries from one step to the next, apart from its data."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras.src import callbacks as keras_callbacks
from keras.src.backend.common import global_state
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.random.seed_generator import global_seed_generator

from stoker._keras.callbacks.summaries import Summaries
from stoker._keras.ops.states import carried_states
from stoker._keras.training.steps import Step

_CALLBACK_FIELDS: dict[type, tuple[str, ...]] = {
    keras_callbacks.History: ("epoch", "history"),
    keras_callbacks.EarlyStopping: ("wait", "best", "best_epoch", "best_weights", "stopped_epoch"),
    keras_callbacks.ReduceLROnPlateau: ("wait", "best", "cooldown_counter"),
    keras_callbacks.ModelCheckpoint: ("best", "_batches_seen_since_last_saving", "_last_batch_seen"),
    keras_callbacks.TensorBoard: ("_global_train_batch", "_global_test_batch", "_previous_epoch_iterations"),
    keras_callbacks.CSVLogger: ("keys",),
    Summaries: ("_step",),
}


def _optimizers_in(value: Any) -> Iterator[Any]:
    if isinstance(value, BaseOptimizer):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _optimizers_in(item)


def optimizers_of(model: Any) -> list[Any]:
    """The compiled one, and any that a model keeps for a step of its own."""
    found = (
        optimizer
        for layer in model._flatten_layers()
        for name in sorted(vars(layer))
        for optimizer in _optimizers_in(vars(layer)[name])
    )
    return list({id(optimizer): optimizer for optimizer in found}.values())


def variables_of(model: Any, step: Step) -> dict[str, list[Any]]:
    """In groups, each variable once, and in an order that the program alone decides."""
    seeds = global_state.get_global_attribute("global_seed_generator")
    groups = {
        "metrics": model.metrics_variables,
        "model": [*model.variables, *carried_states(model)],
        "optimizers": [variable for optimizer in optimizers_of(model) for variable in optimizer.variables],
        "global_seed": [] if seeds is None else [seeds.state],
        "others": [] if step.is_eager else step.assigned.values(),
    }
    homes: dict[int, tuple[str, Any]] = {}
    for name, group in groups.items():
        for variable in group:
            homes.setdefault(id(variable), (name, variable))
    return {name: [variable for home, variable in homes.values() if home == name] for name in groups}


def restore_variables(model: Any, step: Step, saved: dict[str, list[np.ndarray]]) -> None:
    """Raises ValueError, and changes none, unless all of them fit."""
    if saved["global_seed"]:
        global_seed_generator()
    groups = variables_of(model, step)
    groups["global_seed"] = groups["global_seed"][: len(saved["global_seed"])]
    for name, variables in groups.items():
        if len(variables) != len(saved[name]):
            raise ValueError(
                f"it has {len(saved[name])} variables for the {name}, but this run has {len(variables)}"
            )
        for variable, value in zip(variables, saved[name], strict=True):
            if (tuple(variable.shape), variable.dtype) != (value.shape, value.dtype.name):
                raise ValueError(
                    f"it has {value.dtype.name} {value.shape} for {variable.path}, which is "
                    f"{variable.dtype} {tuple(variable.shape)}"
                )
    for name, variables in groups.items():
        for variable, value in zip(variables, saved[name], strict=True):
            variable.assign(value)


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
        # The next run opens the file afresh, or would repeat the rows that came after the checkpoint.
        if isinstance(callback, keras_callbacks.CSVLogger) and Path(callback.filename).is_file():
            state["text"] = Path(callback.filename).read_bytes().decode()
        if hasattr(callback, "get_checkpoint_state"):
            state["own"] = copy.deepcopy(callback.get_checkpoint_state())
        if state:
            states[name] = state
    return states


def restore_callbacks(callbacks: Sequence[Any], states: dict[str, dict[str, Any]]) -> None:
    for name, callback in _named(callbacks):
        if (state := states.get(name)) is None:
            continue
        for field in _fields_of(callback):
            setattr(callback, field, state[field])
        if "text" in state:
            callback.csv_file.seek(0)
            callback.csv_file.truncate()
            callback.csv_file.write(state["text"])
            callback.csv_file.flush()
            callback.append_header = not state["text"]
        if "own" in state:
            callback.set_checkpoint_state(state["own"])
