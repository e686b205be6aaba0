"""Finds where a step first makes a number that is not finite, by running it op by op."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stoker import _core
from stoker._arrays.tape import gradient_listener, gradient_probes
from stoker._arrays.trees import flatten
from stoker._core import Array
from stoker._keras.feeding.sparse_batches import unpacked
from stoker._keras.training.steps import Outputs, Step


class Origin(NamedTuple):
    what: str
    layer: str | None = None
    places: tuple[int, ...] = ()  # in the batch


@dataclass
class _Call:
    layer: Any
    inputs: list[Array]
    outputs: list[Array] = field(default_factory=list)


def _floats(nest: Any) -> list[Array]:
    return [x for x in flatten(nest)[0] if isinstance(x, Array) and "float" in x.dtype.name]


def _flawed(arrays: list[Array]) -> list[np.ndarray]:
    """Of each array that has any, where it is not finite."""
    return [mask for x in arrays if (mask := ~np.isfinite(x.numpy())).any()]


def _places(masks: list[np.ndarray], rows: int) -> tuple[int, ...]:
    by_row = [mask.reshape(rows, -1).any(1) for mask in masks if mask.shape[:1] == (rows,)]
    return tuple(np.flatnonzero(np.any(by_row, 0)).tolist()) if by_row else ()


class _Watch:
    def __init__(self) -> None:
        self.begun: list[_Call] = []
        self.ended: list[_Call] = []
        self.probes: list[Array] = []
        self.gradients: dict[int, list[np.ndarray]] = {}

    def _spy_on(self, layer: Any) -> Any:
        usual = layer.call

        def call(*args: Any, **kwargs: Any) -> Any:
            if _core.is_tracing():  # inside a loop or a branch, where there are no values
                return usual(*args, **kwargs)
            self.begun.append(record := _Call(layer, _floats((args, kwargs))))
            result = usual(*args, **kwargs)
            record.outputs = _floats(result)
            self.ended.append(record)
            self.probes += record.inputs + record.outputs
            return result

        return call

    def _note_gradient(self, source: Any, gradient: Array | None) -> None:
        if gradient is not None:
            self.gradients.setdefault(id(source), []).extend(_flawed([gradient]))

    def flawed_gradients(self, sources: list[Any]) -> list[np.ndarray]:
        return [mask for source in sources for mask in self.gradients.get(id(source), ())]

    @contextlib.contextmanager
    def over(self, model: Any) -> Iterator[None]:
        layers = model._flatten_layers()
        parts = {id(p): p for layer in layers for p in (layer, *getattr(layer, "_operations", ()))}
        with contextlib.ExitStack() as undo:
            for part in parts.values():
                own = vars(part)
                if "call" in own:
                    undo.callback(own.update, call=own["call"])
                else:
                    undo.callback(own.pop, "call")
                own["call"] = self._spy_on(part)
            undo.callback(gradient_listener.reset, gradient_listener.set(self._note_gradient))
            undo.callback(gradient_probes.reset, gradient_probes.set(self.probes))
            yield


def _name(layer: Any) -> str:
    return str(getattr(layer, "path", None) or layer.name)


def owner_of(model: Any, variable: Any) -> str | None:
    for layer in model._flatten_layers():
        if any(own is variable for own in (*layer._trainable_variables, *layer._non_trainable_variables)):
            return _name(layer)
    return None


def find_origin(model: Any, step: Step, batch: Outputs) -> Origin | None:
    """Runs the step, which changes its variables. None if only the update is at fault."""
    arrays, structure = flatten(unpacked(batch[1].unflatten(batch[0])))  # so that a bad value has its row
    rows = len(arrays[0]) if arrays[0].ndim else 1
    with (watch := _Watch()).over(model):
        logs, nesting = step.run_on_one_device(structure, arrays)
    flawed_data = _flawed(_floats(arrays))
    for call in watch.ended:
        if masks := _flawed(call.outputs):
            if flawed_data and _flawed(call.inputs):
                return Origin("the data", _name(call.layer), _places(flawed_data, rows))
            # What comes in flawed was made by the layer around this one.
            while _flawed(call.inputs) and (outer := _caller_of(call, watch)):
                call = outer
            return Origin("the output", _name(call.layer), _places(masks, rows))
    if flawed_data:
        return Origin("the data", None, _places(flawed_data, rows))
    losses = [x for path, x in zip(nesting.paths(), logs, strict=True) if is_loss("/".join(map(str, path)))]
    if _flawed(_floats(losses)):
        return Origin("the loss")
    for call in reversed(watch.begun):
        masks = watch.flawed_gradients(call.inputs)
        weights = getattr(call.layer, "_trainable_variables", [])
        if (masks or watch.flawed_gradients(weights)) and not watch.flawed_gradients(call.outputs):
            return Origin("the gradient", _name(call.layer), _places(masks, rows))
    return Origin("the gradient of the loss") if any(watch.gradients.values()) else None


def _caller_of(call: _Call, watch: _Watch) -> _Call | None:
    def earlier(calls: list[_Call]) -> list[_Call]:
        return calls[: list(map(id, calls)).index(id(call))]

    ended = set(map(id, earlier(watch.ended)))
    return next((outer for outer in reversed(earlier(watch.begun)) if id(outer) not in ended), None)


def is_loss(log: str) -> bool:
    return "loss" in log or not log
