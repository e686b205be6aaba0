"""All that a model carries from one step of fit to the next."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable, global_state
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.random.seed_generator import global_seed_generator

from stoker import _core
from stoker._core import Array
from stoker._keras.callbacks.fingerprint import restores_itself
from stoker._keras.ops.core import assigned_variables
from stoker._keras.ops.states import carried_states
from stoker._keras.training.steps import Step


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


def _own_store(layer: Any) -> dict[str, Any]:
    store: dict[str, Any] = {}
    layer.save_own_variables(store)
    return {key: value.value if isinstance(value, KerasVariable) else value for key, value in store.items()}


def layer_states(model: Any) -> list[dict[str, Any]]:
    """The numbers that the user's layers save beside their variables."""

    def numbers(store: dict[str, Any]) -> dict[str, Any]:
        arrays = {key: value if isinstance(value, Array) else np.array(value) for key, value in store.items()}
        return {key: array for key, array in arrays.items() if array.dtype.kind not in "OSUMm"}

    return [numbers(_own_store(layer)) for layer in filter(restores_itself, model._flatten_layers())]


def restore_layers(model: Any, saved: list[dict[str, Any]]) -> None:
    """Has layers work out anew what they keep from their variables, as they do in `load_weights`."""
    stores = iter(saved)
    for layer in model._flatten_layers():
        if restores_itself(layer):
            values = [(variable, variable.value) for variable in layer.variables]
            fresh = {key: np.asarray(value) for key, value in _own_store(layer).items()}
            layer.load_own_variables({**fresh, **next(stores, {})})
            for variable, value in values:  # what it saves may be less exact than they are
                variable.assign(value)
        elif hasattr(layer, "finalize_state") and layer._non_trainable_variables:
            layer.finalize_state()


class Undo(dict[int, Any]):
    """The values of some variables, and of any other that is first assigned while it is `watching`."""

    def __init__(self, variables: list[Any]) -> None:
        super().__init__({id(variable): (variable, variable.value) for variable in variables})

    def __setitem__(self, key: int, variable: Any) -> None:
        if variable.cell is not None and not _core.is_tracing():
            self.setdefault(key, (variable, variable.value))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """It sees eager code only: a compiled step lists what it assigns."""
        token = assigned_variables.set(self)
        try:
            yield
        finally:
            assigned_variables.reset(token)

    def restore(self, which: Callable[[Any], bool] = lambda variable: True) -> None:
        for variable, value in list(self.values()):
            if which(variable):
                variable.assign(value)
