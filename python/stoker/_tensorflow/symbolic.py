"""A tf.* function that is called on a functional model's tensors becomes a layer of it."""

from typing import Any

import tensorflow as tf
from keras.src import backend, tree
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.layers import Layer
from keras.src.saving import register_keras_serializable

from stoker._arrays.trees import flatten
from stoker._tensorflow.replacing import find

_INPUT = "__input__"
_MEASURES = ("shape", "size", "rank", "keras.backend.shape")


def _with_inputs(nest: Any, inputs: list[Any]) -> Any:
    if isinstance(nest, dict):
        return (
            inputs[nest[_INPUT]] if _INPUT in nest else {k: _with_inputs(v, inputs) for k, v in nest.items()}
        )
    if isinstance(nest, list | tuple):
        return (tuple if isinstance(nest, tuple) else list)(_with_inputs(item, inputs) for item in nest)
    return nest


def _node_of(x: KerasTensor) -> Any:
    history = getattr(x, "_keras_history", None)
    return history and history.operation._inbound_nodes[history.node_index]


def _measured(x: KerasTensor) -> list[KerasTensor] | None:
    """If `x` follows from shapes alone, the tensors whose shapes those are."""
    if x.ndim > 1 or not (node := _node_of(x)) or not node.input_tensors:
        return None
    if isinstance(node.operation, TensorFlowOp) and node.operation.function in _MEASURES:
        return list(node.input_tensors)
    sources = [_measured(y) for y in node.input_tensors]
    return None if None in sources else [y for found in sources for y in found or ()]


def _recomputed(x: KerasTensor, known: dict[int, Any]) -> Any:
    if id(x) not in known:
        node = _node_of(x)
        args, kwargs = node.arguments.fill_in({id(y): _recomputed(y, known) for y in node.input_tensors})
        known |= zip(map(id, node.outputs), tree.flatten(node.operation(*args, **kwargs)), strict=True)
    return known[id(x)]


@register_keras_serializable("stoker")
class TensorFlowOp(Layer):
    def __init__(self, function: str, arguments: Any, **kwargs: Any) -> None:
        from stoker._tensorflow.table import TABLE

        if function not in TABLE:  # a saved file may name anything
            raise ValueError(f"tf.{function} is not one of the functions that Stoker runs.")
        super().__init__(**{"autocast": False, **kwargs})
        self.function = function
        object.__setattr__(self, "arguments", arguments)  # as plain lists and dicts

    def call(self, inputs: list[Any]) -> Any:
        args, kwargs = _with_inputs(self.arguments, inputs)
        return find(self.function)(*args, **kwargs)

    def compute_output_spec(self, inputs: list[KerasTensor]) -> Any:
        """A tf.shape among the inputs is worked out again, since the result's shape may depend on it."""
        sources = [y for x in inputs for y in _measured(x) or [x]]

        def call(arrays: list[Any]) -> Any:
            known = dict(zip(map(id, sources), arrays, strict=True))
            return self.call([_recomputed(x, known) for x in inputs])

        return backend.compute_output_spec(call, sources)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "function": self.function, "arguments": self.arguments}


def call(function: str, args: Any, kwargs: Any) -> Any:
    if function == "is_tensor":  # its answer is wanted now
        return False
    inputs: list[KerasTensor] = []

    def stored(leaf: Any) -> Any:
        if isinstance(leaf, KerasTensor):
            inputs.append(leaf)
            return {_INPUT: len(inputs) - 1}
        if isinstance(leaf, tf.Variable) or hasattr(leaf, "cell"):
            raise NotImplementedError(
                f"tf.{function} was given a variable beside a model's symbolic tensor, so the model would "
                "not own it. Put the call in a layer, and make the variable with add_weight."
            )
        return leaf.name if isinstance(leaf, tf.DType) else leaf.numpy() if hasattr(leaf, "numpy") else leaf

    leaves, structure = flatten([list(args), kwargs])
    return TensorFlowOp(function, structure.unflatten(map(stored, leaves)))(inputs)
