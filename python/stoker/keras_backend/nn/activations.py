"""Activations."""

from typing import Any

from stoker._core import Array, ops
from stoker.keras_backend._arguments import as_float

celu = ops.celu
elu = ops.elu
gelu = ops.gelu
hard_sigmoid = ops.hard_sigmoid
hard_silu = ops.hard_silu
leaky_relu = ops.leaky_relu
log_sigmoid = ops.log_sigmoid
relu = ops.relu
relu6 = ops.relu6
selu = ops.selu
silu = ops.silu
softplus = ops.softplus
softsign = ops.softsign
sparsemax = ops.sparsemax
tanh = ops.tanh

# Probabilities remember their logits, so that a cross-entropy of them stays exact when they saturate.
_LOGITS = "_stoker_logits"


def _remember_logits(probabilities: Array, logits: Any, softmax_axis: int | None) -> Array:
    setattr(probabilities, _LOGITS, (softmax_axis, Array(logits)))
    return probabilities


def remembered_logits(probabilities: Array, softmax_axis: int | None) -> Array | None:
    axis, logits = getattr(probabilities, _LOGITS, (None, None))
    return logits if axis == softmax_axis else None


def sigmoid(x: Any) -> Array:
    return _remember_logits(ops.sigmoid(x), x, None)


def softmax(x: Any, axis: int | None = -1) -> Array:
    if axis is None:
        return ops.softmax(Array(x).flatten()).reshape(Array(x).shape)
    probabilities = ops.softmax(x, axis)
    return _remember_logits(probabilities, x, axis % probabilities.ndim)


def log_softmax(x: Any, axis: int | None = -1) -> Array:
    if axis is None:
        return ops.log_softmax(Array(x).flatten()).reshape(Array(x).shape)
    return ops.log_softmax(x, axis)


def glu(x: Any, axis: int = -1) -> Array:
    x = Array(x)
    if x.shape[axis] % 2:
        raise ValueError(f"glu: axis size must be divisible by 2, but axis {axis} of {x.shape} is not.")
    values, gates = ops.split(x, 2, axis)
    return values * ops.sigmoid(gates)


def hard_tanh(x: Any) -> Array:
    return ops.where(ops.abs(x) > 1, ops.sign(x), x)


def hard_shrink(x: Any, threshold: float = 0.5) -> Array:
    return ops.where(ops.abs(x) > threshold, x, 0.0)


def soft_shrink(x: Any, threshold: float = 0.5) -> Array:
    x = as_float(x)
    return ops.where(abs(x) > threshold, x - ops.sign(x) * threshold, 0)


def tanh_shrink(x: Any) -> Array:
    return ops.subtract(x, ops.tanh(x))


def sparse_plus(x: Any) -> Array:
    x = as_float(x)
    return ops.where(x >= 1, x, ops.square(ops.relu(x + 1)) / 4)


def sparse_sigmoid(x: Any) -> Array:
    return ops.clip(as_float(x) + 1, 0, 2) / 2


def squareplus(x: Any, b: float = 4) -> Array:
    values = as_float(x)
    return (values + ops.sqrt(ops.square(values) + b)) / 2


def threshold(x: Any, threshold: float, default_value: float) -> Array:
    return ops.where(ops.greater(x, threshold), x, default_value)
