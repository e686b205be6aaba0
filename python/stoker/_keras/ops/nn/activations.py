"""Activations."""

from typing import Any

from stoker._core import Array, ops
from stoker._keras.ops.arguments import as_float, widened
from stoker._keras.ops.norms import root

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


def sparsemax(x: Any, axis: int = -1) -> Array:
    logits = as_float(x)
    if logits.size == 0:
        return logits
    # Beside large logits, the total of 1 would be lost in rounding.
    wide = widened(logits)
    return ops.sparsemax(wide - ops.stop_gradient(ops.max(wide, axis, True)), axis).astype(logits.dtype)


def glu(x: Any, axis: int = -1) -> Array:
    x = Array(x)
    if x.shape[axis] % 2:
        raise ValueError(f"glu: axis size must be divisible by 2, but axis {axis} of {x.shape} is not.")
    values, gates = ops.split(x, 2, axis)
    return values * ops.sigmoid(gates)


def hard_tanh(x: Any) -> Array:
    return ops.where(abs(as_float(x)) > 1, ops.sign(x), x)


def hard_shrink(x: Any, threshold: float = 0.5) -> Array:
    return ops.where(ops.abs(x) > threshold, x, 0.0)


def soft_shrink(x: Any, threshold: float = 0.5) -> Array:
    x = as_float(x)
    return ops.where(abs(x) > threshold, x - ops.sign(x) * threshold, 0)


def tanh_shrink(x: Any) -> Array:
    return ops.subtract(x, ops.tanh(x))


def sparse_plus(x: Any) -> Array:
    x = as_float(x)
    return ops.where(x >= 1, x, ops.square(ops.relu(ops.where(x >= 1, 1, x) + 1)) / 4)


def sparse_sigmoid(x: Any) -> Array:
    return ops.clip(as_float(x) + 1, 0, 2) / 2


def squareplus(x: Any, b: float = 4) -> Array:
    values = widened(x)
    # This is (x + sqrt(x^2 + b)) / 2, which as written overflows on one side and cancels on the other.
    is_negative = values < 0
    size = ops.where(is_negative, -values, values)
    is_huge = size > 1e18
    modest = ops.where(is_huge, 1, size)
    of_size = ops.where(is_huge, size, (modest + root(ops.square(modest) + b)) / 2)
    return ops.where(is_negative, b / 4 / ops.where(is_negative, of_size, 1), of_size).astype(
        as_float(x).dtype
    )


def threshold(x: Any, threshold: float, default_value: float) -> Array:
    return ops.where(ops.greater(x, threshold), x, default_value)
