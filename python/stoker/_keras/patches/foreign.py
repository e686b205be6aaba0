"""Where Keras reaches for another framework."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from stoker._arrays.guard.frames import ForeignCallError
from stoker._arrays.guard.incoming import is_instance
from stoker._core import Array

# TensorFlow's functions that compute what one of Keras' activations does.
_ACTIVATIONS = {
    **{name: name for name in ("elu", "gelu", "leaky_relu", "relu", "relu6", "selu", "sigmoid", "silu")},
    **{name: name for name in ("softplus", "softsign", "swish", "tanh")},
    "exp": "exponential",
    "identity": "linear",
    "log_sigmoid": "log_sigmoid",
    "log_softmax_v2": "log_softmax",
    "softmax_v2": "softmax",
}


def translating(get: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def get_activation(identifier: Any) -> Any:
        if str(getattr(identifier, "__module__", "")).startswith("tensorflow."):
            identifier = _ACTIVATIONS.get(getattr(identifier, "__name__", ""), identifier)
        return get(identifier)

    return get_activation


def showing_refusals(infer: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compute_output_shape(self: Any, input_shape: Any) -> Any:
        try:
            return infer(self, input_shape)
        except NotImplementedError as error:
            if isinstance(error.__context__, ForeignCallError):
                raise error.__context__ from None
            raise

    return compute_output_shape


def with_tf_constants(serialize: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def serialize_keras_object(obj: Any) -> Any:
        return serialize(Array(obj) if is_instance(obj, "tensorflow", "Tensor") else obj)

    return serialize_keras_object


def with_portable_optimizers(retrieve: Callable[..., Any]) -> Callable[..., Any]:
    def retrieve_class(name: str, registered_name: str, module: str | None, *args: Any, **kwargs: Any) -> Any:
        if module and module.startswith("keras.src.backend.torch.optimizers."):
            module = "keras.optimizers"
        return retrieve(name, registered_name, module, *args, **kwargs)

    return retrieve_class


class TensorFlowIfLoaded:
    """Data cannot be TensorFlow's if nothing imported that."""

    def __init__(self, tensorflow: Any) -> None:
        self._tensorflow = tensorflow

    def __getattr__(self, name: str) -> Any:
        if name == "data" and "tensorflow" not in sys.modules:
            return SimpleNamespace(Dataset=TensorFlowIfLoaded)
        if name == "is_tensor" and "tensorflow" not in sys.modules:
            return lambda value: False
        return getattr(self._tensorflow, name)
