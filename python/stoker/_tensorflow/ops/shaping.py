"""Rearranging elements."""

import itertools
from typing import Any

import tensorflow as tf

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import chosen
from stoker._keras.ops.numpy import shaping
from stoker._tensorflow.ops.arguments import TensorLike, axes, dtype_name, integers, same_dtype, tensor

_BORDERS = {"CONSTANT": None, "REFLECT": parts.Border.MIRROR, "SYMMETRIC": parts.Border.SYMMETRIC}


def shape(x: TensorLike, dtype: Any) -> Array:
    return Array(tuple(tensor(x).shape), dtype_name(dtype or "int32"))


def ensure_shape(x: TensorLike, expected: Any) -> Array:
    x = tensor(x)
    tf.TensorShape(tuple(x.shape)).assert_is_compatible_with([n if n is None else int(n) for n in expected])
    return x


def transpose(x: TensorLike, order: Any, conjugate: bool) -> Array:
    return ops.transpose(ops.conjugate(tensor(x)) if conjugate else tensor(x), axes(order))


def concat(values: Any, axis: Any) -> Array:
    if not isinstance(values, list | tuple):
        return tensor(values)
    arrays = same_dtype(*values)
    return arrays[0] if len(arrays) == 1 else ops.concatenate(arrays, int(axis))


def stack(values: Any, axis: Any) -> Array:
    return ops.moveaxis(tensor(values), 0, int(axis))


def unstack(x: TensorLike, count: Any, axis: Any) -> list[Array]:
    pieces = ops.unstack(tensor(x), int(axis))
    if count is not None and count != len(pieces):
        raise ValueError(f"unstack: axis {axis} has {len(pieces)} elements, and not {count}.")
    return pieces


def split(x: TensorLike, sizes: Any, axis: Any, count: Any) -> list[Array]:
    x, axis = tensor(x), int(axis)
    if tensor(sizes).ndim == 0:
        return ops.split(x, int(sizes), axis)
    sizes = integers(sizes)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"split: the sizes {sizes} do not make up axis {axis} of {x.shape}.")
    return ops.split(x, list(itertools.accumulate(sizes[:-1])), axis) if len(sizes) > 1 else [x]


def tile(x: TensorLike, multiples: Any) -> Array:
    x, multiples = tensor(x), integers(multiples)
    if len(multiples) != x.ndim:
        raise ValueError(f"tile: a tensor of shape {x.shape} needs {x.ndim} multiples, but got {multiples}.")
    return ops.tile(x, multiples)


def repeat(x: TensorLike, counts: Any, axis: Any) -> Array:
    return shaping.repeat(tensor(x), tensor(counts), None if axis is None else int(axis))


def roll(x: TensorLike, shift: Any, axis: Any) -> Array:
    return shaping.roll(tensor(x), tensor(shift), integers(axis))


def pad(x: TensorLike, paddings: Any, mode: str = "CONSTANT", value: TensorLike = 0) -> Array:
    x, widths = tensor(x), tensor(paddings).tolist()
    if (border := chosen("mode", mode.upper(), _BORDERS)) is None:
        return ops.pad(x, widths, tensor(value, x.dtype))
    spare = border is parts.Border.MIRROR
    if any(max(pair) > extent - spare for pair, extent in zip(widths, x.shape, strict=True) if max(pair)):
        raise ValueError(f"pad: a tensor of shape {x.shape} is too small to mirror by {widths}.")
    return parts.extend(x, widths, border)


def reverse_sequence(x: TensorLike, lengths: Any, axis: Any, batch_axis: Any) -> Array:
    order = [batch_axis or 0, axis]
    x, lengths = ops.moveaxis(tensor(x), order, [0, 1]), tensor(lengths)[:, None]
    places = ops.arange(x.shape[1])
    sources = ops.where(places < lengths, lengths - 1 - places, places)
    return ops.moveaxis(x[ops.arange(len(x))[:, None], sources], [0, 1], order)
