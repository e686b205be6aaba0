"""keras.ops.normalize, which Keras writes once for all backends."""

from collections.abc import Callable
from typing import Any

from keras.src.backend import config

from stoker._core import Array, ops
from stoker._keras.ops.arguments import as_float, widened
from stoker._keras.ops.core import convert_to_tensor
from stoker._keras.ops.norms import unit_for_squares

_SMALLEST_NORMAL_FLOAT16 = 2.0**-14


def without_overflow(usual: Callable[..., Any]) -> Callable[..., Array]:
    def normalize(x: Any, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Array:
        given = as_float(convert_to_tensor(x))
        if given.dtype.name == "float16":
            epsilon = max(config.epsilon() if epsilon is None else epsilon, _SMALLEST_NORMAL_FLOAT16)
        wide = widened(given if given.ndim else given[None])
        unit = ops.maximum(unit_for_squares(wide, axis), 1)
        return Array(usual(wide / unit, axis, order, epsilon), given.dtype)

    return normalize
