"""A tf.* function that is called on a functional model's tensors becomes a layer of it."""

from typing import Any

import tensorflow as tf
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.layers import Layer
from keras.src.saving import register_keras_serializable

from stoker._arrays.trees import flatten
from stoker._tensorflow.replacing import find

_INPUT = "__input__"


def _with_inputs(nest: Any, inputs: list[Any]) -> Any:
    if isinstance(nest, dict):
        return (
            inputs[nest[_INPUT]] if _INPUT in nest else {k: _with_inputs(v, inputs) for k, v in nest.items()}
        )
    return [_with_inputs(item, inputs) for item in nest] if isinstance(nest, list | tuple) else nest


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

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "function": self.function, "arguments": self.arguments}


def call(function: str, args: Any, kwargs: Any) -> Any:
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
