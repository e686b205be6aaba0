"""Moments, and normalising by them."""

from collections.abc import Sequence
from typing import Any

from keras.src.backend import config

from stoker._core import Array, ops, parts

_LARGEST_FLOAT16 = 65504.0


def moments(
    x: Any, axes: Sequence[int], keepdims: bool = False, synchronized: bool = False
) -> tuple[Array, Array]:
    mean, variance = ops.mean(x, axes, keepdims), ops.var(x, axes, keepdims)
    return mean, ops.minimum(variance, _LARGEST_FLOAT16) if variance.dtype.name == "float16" else variance


def layer_normalization(
    x: Any, gamma: Any = None, beta: Any = None, axis: int | Sequence[int] = -1, epsilon: float | None = None
) -> Array:
    """Keras calls this from 3.16 on. Earlier versions write the formula out themselves."""
    return parts.layer_norm(x, axis, gamma, beta, config.epsilon() if epsilon is None else epsilon)


def batch_normalization(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: float = 1e-3
) -> Array:
    inputs = Array(x)
    per_channel = [1] * inputs.ndim
    per_channel[axis] = inputs.shape[axis]
    gain = ops.rsqrt(ops.add(variance, epsilon))
    if scale is not None:
        gain = gain * scale
    normalised = (inputs - ops.reshape(mean, per_channel)) * gain.reshape(per_channel)
    return normalised if offset is None else normalised + ops.reshape(offset, per_channel)
