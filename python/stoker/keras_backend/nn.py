"""keras.ops.nn."""

from collections.abc import Sequence
from typing import Any

from keras.src.backend.common import standardize_dtype
from keras.src.backend.config import epsilon

from stoker._core import Array, ops
from stoker.keras_backend._unsupported import refuse, unsupported
from stoker.keras_backend.core import convert_to_tensor

__getattr__ = unsupported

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


def _remembered_logits(probabilities: Array, softmax_axis: int | None) -> Array | None:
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


def _clipped(probabilities: Array) -> Array:
    return ops.clip(probabilities, epsilon(), 1 - epsilon())


def _class_logits(output: Array, from_logits: bool, axis: int) -> Array | None:
    if output.ndim == 0:
        raise ValueError(
            "A categorical cross-entropy needs predictions with an axis of classes, but got a scalar."
        )
    return output if from_logits else _remembered_logits(output, axis % output.ndim)


def _log_probabilities(output: Array, axis: int) -> Array:
    return ops.log(_clipped(output / ops.sum(output, axis, keepdims=True)))


def categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Array:
    output = convert_to_tensor(output)
    target = convert_to_tensor(target, output.dtype)
    logits = _class_logits(output, from_logits, axis)
    if logits is None and target.shape == output.shape:
        return -ops.sum(target * _log_probabilities(output, axis), axis)
    return ops.cross_entropy(output if logits is None else logits, target, axis)


def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Array:
    output, target = convert_to_tensor(output), convert_to_tensor(target)
    logits = _class_logits(output, from_logits, axis)
    if target.ndim == output.ndim and target.shape[axis] == 1:
        target = target.squeeze(axis)
    return ops.sparse_cross_entropy(
        _log_probabilities(output, axis) if logits is None else logits, target, axis
    )


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Array:
    output = convert_to_tensor(output)
    logits = output if from_logits else _remembered_logits(output, None)
    if logits is None:
        clipped = _clipped(output)
        logits = ops.log(clipped) - ops.log1p(-clipped)
    return ops.binary_cross_entropy(logits, target)


def one_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Array:
    if sparse:
        refuse("sparse tensors")
    return ops.one_hot(x, num_classes, axis, standardize_dtype(dtype))


def multi_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Array:
    return ops.max(one_hot(x, num_classes, axis, dtype, sparse), 1 if Array(x).ndim > 1 else 0)


def moments(
    x: Any, axes: Sequence[int], keepdims: bool = False, synchronized: bool = False
) -> tuple[Array, Array]:
    return ops.mean(x, axes, keepdims), ops.var(x, axes, keepdims)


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
