"""The names, dtypes and shapes with which a model is exported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from keras.src import tree
from keras.src.backend.common.variables import standardize_dtype
from keras.src.layers.input_spec import InputSpec

from stoker._arrays.trees import flatten


@dataclass(frozen=True)
class Spec:
    dtype: str
    shape: tuple[int | None, ...]
    name: str | None = None


_first_calls: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()


def _plain(nest: Any, leaf: Any) -> Any:
    """Without Keras' tracked containers. `leaf` gives None for what is no leaf."""
    if nest is None or (found := leaf(nest)) is not None:
        return None if nest is None else found
    if isinstance(nest, Mapping):
        return {key: _plain(item, leaf) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        return (list if isinstance(nest, list) else tuple)(_plain(item, leaf) for item in nest)
    raise TypeError(
        f"export: a signature holds keras.InputSpec, KerasTensor or arrays, not a {type(nest).__name__}."
    )


def _spec_of(x: Any) -> Spec | None:
    if not (hasattr(x, "shape") and hasattr(x, "dtype")):
        return None
    if x.dtype is None or x.shape is None or getattr(x.shape, "rank", 0) is None:
        raise ValueError(f"export: give each spec of a signature both a shape and a dtype, unlike {x}.")
    shape = tuple(x.shape)
    is_spec = isinstance(x, InputSpec) or type(x).__name__ == "TensorSpec"
    if shape and not is_spec:
        shape = (None, *shape[1:])
    return Spec(standardize_dtype(x.dtype), shape, getattr(x, "name", None))


def to_specs(signature: Any) -> Any:
    """An array or a KerasTensor stands for batches of any size."""
    return _plain(signature, _spec_of)


def graph_of(model: Any) -> Any:
    """The functional model that it is or holds, or None."""
    graph = getattr(model, "_functional", model)
    return graph if hasattr(graph, "_inputs_struct") else None


def note_call(model: Any, tensors: dict[str, Any]) -> None:
    """Keras notes no dtypes, and no shapes either if the model says that it is built."""

    def from_tensor(x: Any) -> Spec | None:
        if not hasattr(x, "shape"):
            return None
        dtype = str(x.dtype)  # floats have been cast to the model's compute dtype by now
        return Spec(model.variable_dtype if "float" in dtype else dtype, (None, *x.shape[1:])[: len(x.shape)])

    if model not in _first_calls:
        try:
            _first_calls[model] = _plain([x for name, x in tensors.items() if name != "mask"], from_tensor)
        except TypeError:  # no signature describes these
            _first_calls[model] = []


def arguments_of(model: Any) -> list[Any]:
    """A nest of specs for each argument of the model's call."""
    if graph := graph_of(model):
        return [to_specs(graph._inputs_struct)]
    if arguments := _first_calls.get(model):
        return arguments
    if not (model.built and model._build_shapes_dict):
        raise ValueError(
            "export: the model has never been called, so its inputs are unknown. Call it on a batch, "
            "or pass input_signature=[keras.InputSpec(shape=..., dtype=...)]."
        )

    def from_shape(shape: Any) -> Spec | None:
        is_shape = isinstance(shape, list | tuple) and all(isinstance(n, int | None) for n in shape)
        return Spec(model.variable_dtype, (None, *shape[1:])) if is_shape else None

    return list(_plain(list(model._build_shapes_dict.values()), from_shape))


def names_of(nest: Any, own: list[str | None], stem: str) -> list[str]:
    """For each leaf: its keys if it lies in a dict, or else its `own` name, or else a number."""
    paths = flatten(nest)[1].paths()
    names: list[str] = []
    for i, (path, name) in enumerate(zip(paths, own, strict=True)):
        is_keyed = any(isinstance(key, str) for key in path)
        names.append(unused("_".join(map(str, path)) if is_keyed else name or f"{stem}_{i}", names))
    return names


def unused(name: str, taken: list[str]) -> str:
    return next(x for x in (name, *(f"{name}_{i + 1}" for i in range(len(taken)))) if x not in taken)


def input_names(model: Any, inputs: Any) -> list[str]:
    own = [spec.name for spec in flatten(inputs)[0]]
    if (graph := graph_of(model)) and len(graph.inputs) == len(own):
        own = [name or tensor.name for name, tensor in zip(own, graph.inputs, strict=True)]
    return names_of(inputs, own, "input")


def output_names(model: Any, outputs: Any) -> list[str]:
    count = flatten(outputs)[1].num_leaves
    own = list(graph.output_names) if (graph := graph_of(model)) else []
    return names_of(outputs, own if len(own) == count else [None] * count, "output")


def default_targets(model: Any, outputs: Any, names: list[str]) -> Any:
    """Like the outputs, but for a sparse loss, which takes a class' number in place of the last axis."""
    if model.loss is None and not model._overrides("compute_loss"):
        return None
    specs, structure = flatten(outputs)
    if isinstance(model.loss, Mapping):
        losses = [model.loss.get(name) for name in names]
    else:
        losses = tree.flatten(model.loss)
        losses = losses if len(losses) == len(specs) else losses[:1] * len(specs)

    def target(output: Spec, loss: Any) -> Spec:
        words = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        if "sparsecategorical" in words.lower().replace("_", ""):
            return Spec("int32", output.shape[:-1])
        return Spec("float64" if output.dtype == "float64" else "float32", output.shape)

    return structure.unflatten(map(target, specs, losses))
