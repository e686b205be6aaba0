"""keras.ops.normalize, which Keras writes once for all backends."""

from typing import Any

from keras.src.backend import config
from keras.src.ops import nn

from stoker._core import Array, ops
from stoker._keras.ops.arguments import as_float, widened
from stoker._keras.ops.core import convert_to_tensor
from stoker._keras.ops.norms import unit_for_squares

_keras_normalize = nn._normalize
_SMALLEST_NORMAL_FLOAT16 = 2.0**-14


def normalize_without_overflow(x: Any, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Array:
    """Keras' own gives zeros where the squares overflow, and in float16 NaN for a row of zeros."""
    given = as_float(convert_to_tensor(x))
    if given.dtype.name == "float16":
        epsilon = max(config.epsilon() if epsilon is None else epsilon, _SMALLEST_NORMAL_FLOAT16)
    wide = widened(given if given.ndim else given[None])
    unit = ops.maximum(unit_for_squares(wide, axis), 1)
    return Array(_keras_normalize(wide / unit, axis, order, epsilon), given.dtype)


def install() -> None:
    nn._normalize = normalize_without_overflow
