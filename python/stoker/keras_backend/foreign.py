"""Where Keras, or a user's layer, reaches for another framework."""

import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

from keras.src import activations
from keras.src.backend.common.name_scope import current_path
from keras.src.layers.preprocessing import discretization, normalization
from keras.src.models import Model
from keras.src.saving import serialization_lib

from stoker import _core
from stoker._core import Array
from stoker.keras_backend.export import refuse_export

_FRAMEWORKS = {"tensorflow": "tf", "torch": "torch", "jax": "jax"}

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


class ForeignCallError(NotImplementedError):
    """Not a TypeError or a ValueError, which TensorFlow would replace with one of its own."""


def _refuse(call: str) -> NoReturn:
    raise ForeignCallError(
        f"{call} was called on a Stoker tensor, which it can neither compile nor differentiate. "
        "Use the function of the same name in keras.ops, which works on every backend."
    )


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _framework_called_by_user(frame: FrameType | None) -> str | None:
    framework = None
    while frame is not None and _package(frame) in ("numpy", *_FRAMEWORKS):
        framework = _FRAMEWORKS.get(_package(frame), framework)
        frame = frame.f_back
    return framework if frame is not None and _package(frame) != "keras" else None


def _guarded(to_numpy: Callable[..., Any]) -> Callable[..., Any]:
    def __array__(self: Array, dtype: Any = None, copy: bool | None = None) -> Any:
        framework = _framework_called_by_user(sys._getframe(1))
        if framework and (self.is_traced or _core.is_taping() or current_path()):
            _refuse(f"A {framework}.* function")
        return to_numpy(self, dtype, copy)

    return __array__


def _torch_function(cls: type, function: Any, *args: Any, **kwargs: Any) -> NoReturn:
    _refuse(f"torch.{function.__name__}")


def _translating(get: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def get_activation(identifier: Any) -> Any:
        if str(getattr(identifier, "__module__", "")).startswith("tensorflow."):
            identifier = _ACTIVATIONS.get(getattr(identifier, "__name__", ""), identifier)
        return get(identifier)

    return get_activation


def _with_portable_optimizers(retrieve: Callable[..., Any]) -> Callable[..., Any]:
    """A file saved under PyTorch names that backend's own optimizer class."""

    def retrieve_class(name: str, registered_name: str, module: str | None, *args: Any, **kwargs: Any) -> Any:
        if module and module.startswith("keras.src.backend.torch.optimizers."):
            module = "keras.optimizers"
        return retrieve(name, registered_name, module, *args, **kwargs)

    return retrieve_class


class _TensorFlowIfLoaded:
    """`adapt` asks whether its data is a tf.data.Dataset, which it cannot be if nothing imported that."""

    def __init__(self, tensorflow: Any) -> None:
        self._tensorflow = tensorflow

    def __getattr__(self, name: str) -> Any:
        if name == "data" and "tensorflow" not in sys.modules:
            return SimpleNamespace(Dataset=_TensorFlowIfLoaded)
        if name == "is_tensor" and "tensorflow" not in sys.modules:
            return lambda value: False
        return getattr(self._tensorflow, name)


def install() -> None:
    Model.export = refuse_export
    serialization_lib._retrieve_class_or_fn = _with_portable_optimizers(
        serialization_lib._retrieve_class_or_fn
    )
    activations.get = _translating(activations.get)
    for module in (discretization, normalization):
        module.tf = _TensorFlowIfLoaded(module.tf)
    if not hasattr(Array, "__torch_function__"):
        Array.__array__ = _guarded(Array.__array__)  # type: ignore[method-assign]
        Array.__torch_function__ = classmethod(_torch_function)  # type: ignore[attr-defined]
