"""Stoker's tensors, as other frameworks' functions take them."""

import dis
import itertools
import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from stoker import _core
from stoker._arrays import origins
from stoker._arrays.guard.frames import ForeignCallError, framework_of, is_library, module_of, outwards, place
from stoker._arrays.guard.incoming import refuse_differentiation, tf_tapes

# A front end says whether one of its steps is running op by op.
is_in_eager_step: Callable[[], bool] = bool
# It also says what to write in place of a call.
remedy_for: Callable[[str], str] = lambda call: "Use keras.ops, which works on every backend."  # noqa: E731

_CONVERTERS = ("numpy", "stoker", "keras.src.backend.common.variables")
_DISPATCHER = "stoker._tensorflow.dispatch"  # it stands between a caller and TensorFlow
# Keras' own uses of TensorFlow, for lookups, text and data sets.
_KERAS_OWN = tuple(
    f"keras.src.{part}" for part in ("layers.preprocessing", "backend", "utils", "trainers.data")
)
_WRAPPERS = re.compile(r"wrap|handler|^_|^<|new_func|decorated")
_OPERATOR_CODES = (dis.opmap["BINARY_OP"], dis.opmap["COMPARE_OP"])
_OPERATORS = re.compile(r"__(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor|eq|ne|lt|le|gt|ge)__")


def _is_in_step() -> bool:
    return _core.is_tracing() or _core.is_taping() or bool(origins.layer_path()) or is_in_eager_step()


def _refusal(call: str, where: str | None = None) -> ForeignCallError:
    return ForeignCallError(
        f"{call} was called on a Stoker tensor ({where or place()}), and Stoker can neither compile nor "
        f"differentiate it. {remedy_for(call)}"
    )


def _check_caller(start: FrameType) -> None:
    foreign = []
    for frame in outwards(start):
        module = module_of(frame)
        if framework_of(module):
            foreign.append(frame)
        elif module == _DISPATCHER:
            continue
        elif not module.startswith(_CONVERTERS) or (foreign and module.startswith("stoker")):
            if module.startswith(_KERAS_OWN):
                return
            break
    if not foreign:
        return
    framework = framework_of(module_of(foreign[-1]))
    if framework == "tf" and tf_tapes():
        refuse_differentiation("tf.GradientTape")
    if not _is_in_step():
        return
    names = [frame.f_code.co_name for frame in reversed(foreign)]
    name = next(itertools.filterfalse(_WRAPPERS.search, names), "*")
    if "binary_op_wrapper" in names[: names.index(name) if name in names else None]:
        raise TypeError("TensorFlow's operator gives way to Stoker's, which it tries after this error.")
    raise _refusal(f"{framework}.{name}")


def _torch_function(cls: type, function: Any, *args: Any, **kwargs: Any) -> Any:
    # An operator reaches this under its method's name. It then gives way to Stoker's own.
    caller = sys._getframe(1)
    is_operator = caller.f_code.co_code[caller.f_lasti] in _OPERATOR_CODES
    if is_operator or _OPERATORS.fullmatch(function.__name__):
        return NotImplemented
    raise _refusal(f"torch.{function.__name__}")


def _jax_array(self: Any) -> NoReturn:
    """JAX looks for this before it rejects an unknown type, and before its operators give way."""
    caller = sys._getframe(1)
    # In `bind` it is native code that looks, and Python 3.13 would print the refusal and not raise it.
    if not re.match("_operator_|deferring_|bind$", caller.f_code.co_name):
        _check_caller(caller)
    raise AttributeError("__jax_array__")


def _tf_id(self: Any) -> NoReturn:
    """TensorFlow's tape asks for this of its targets and sources."""
    if framework_of(module_of(sys._getframe(1))) == "tf":
        refuse_differentiation("tf.GradientTape")
    raise AttributeError("_id")


def explain_rejection(error: TypeError) -> None:
    """Some of JAX's functions reject a tensor by its type, and call none of its hooks."""
    if "JAX" in str(error) and "<class 'stoker." in str(error):
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        users = [frame for frame in frames if not is_library(module_of(frame))]
        raise _refusal("A jax.* function", place(users[-1] if users else None)) from error


def _is_constant(x: Any) -> bool:
    """Such as a shape. Whatever another framework makes of it holds for every step."""
    if not isinstance(x, _core.Array) or x.is_traced or _core.is_differentiated(x):
        return False
    return _core.is_tracing() or (x.ndim < 2 and x.dtype.kind == "i")


def refuse_foreign_calls(cls: Any) -> None:
    """Gives a class of tensors the hooks that TensorFlow, PyTorch and JAX call."""
    if hasattr(cls, "__torch_function__"):  # Keras has been imported afresh
        return
    to_numpy = cls.__array__

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        if not _is_constant(self):
            _check_caller(sys._getframe(1))
        return to_numpy(self, dtype, copy)

    cls.__array__ = __array__
    cls.__torch_function__ = classmethod(_torch_function)
    cls._id = property(_tf_id)
    cls.__jax_array__ = property(_jax_array)
