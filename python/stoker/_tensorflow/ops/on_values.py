"""Functions that TensorFlow itself runs, on the tensors' values. A step that uses them runs op by op."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stoker import _core
from stoker._arrays import guard
from stoker._core import Array, ops
from stoker._tensorflow import context
from stoker._tensorflow.ops.arguments import tensor
from stoker._tensorflow.ops.elementwise import cast

_constant = tf.constant


def _as_tensor(x: Any) -> Any:
    return _constant(ops.stop_gradient(Array(x)).numpy()) if isinstance(x, context.OWN_TYPES) else x


def _as_array(x: Any) -> Any:
    return tensor(x.numpy()) if isinstance(x, tf.Tensor) and not context.is_beyond_arrays(x) else x


def looking(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Values that a trace knows, such as shapes, keep the step compiled."""
    with guard.unwatched():
        args, kwargs = tf.nest.map_structure(_as_tensor, (args, kwargs))
        return tf.nest.map_structure(_as_array, original(*args, **kwargs))


def of_shapes(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def blank(x: Any) -> Any:
        return np.zeros(x.shape, x.dtype) if isinstance(x, Array) and x.is_traced else x

    return looking(original, *tf.nest.map_structure(blank, args), **kwargs)


def acting(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For what must happen at every step, whatever its arguments."""
    if _core.is_tracing():
        raise _core.TraceError(f"{original.__name__} needs Python at each step.")
    return looking(original, *args, **kwargs)


def summarizing(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A step must be int64, as an optimizer's `iterations` are on TensorFlow alone."""
    call = inspect.signature(original).bind(*args, **kwargs)
    if isinstance(step := call.arguments.get("step"), context.OWN_TYPES):
        call.arguments["step"] = Array(step).astype("int64")
    return acting(original, *call.args, **call.kwargs)


def checking(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Array:
    """For a check that hands on its tensor, and so its gradient."""
    looking(original, *args, **kwargs)
    return tensor(args[0] if args else kwargs.get("tensor", kwargs.get("x")))


def py_function(
    original: Callable[..., Any], func: Any = None, inp: Any = None, Tout: Any = None, name: Any = None
) -> Any:
    """It has a gradient, so under a tape the function gets Stoker's tensors."""
    if _core.is_tracing() or not _core.is_taping() or func is None:
        return acting(original, func, inp, Tout, name)
    results = func(*map(tensor, inp))
    if not isinstance(Tout, list | tuple):
        return cast(results, Tout)
    results = results if isinstance(results, list | tuple) else [results]
    return [cast(x, dtype) for x, dtype in zip(results, Tout, strict=False)]


def static_value(x: Any, is_partial: bool) -> Any:
    return None if tensor(x).is_traced else ops.stop_gradient(tensor(x)).numpy()
