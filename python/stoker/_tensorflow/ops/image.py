"""The geometry of images: sizes, crops, flips and samples. An image is [..., rows, columns, channels]."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from stoker._arrays import guard
from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import chosen
from stoker._tensorflow.ops.arguments import TensorLike, integers, tensor
from stoker._tensorflow.ops.indexing import block, gather

_resize = tf.image.resize


def images(value: TensorLike) -> Array:
    if (x := tensor(value)).ndim not in (3, 4):
        raise ValueError(f"An image has 3 axes and a batch has 4, but the shape is {x.shape}.")
    return x


@functools.lru_cache(maxsize=32)
def _weights(extent: int, wanted: int, method: str, antialias: bool) -> Any:
    """Resizing is linear in each axis, so TensorFlow's result for the identity is its matrix."""
    with guard.unwatched():
        return _resize(
            np.eye(extent, dtype="float32")[:, None], (wanted, 1), method, False, antialias
        ).numpy()[:, 0]


def resize(
    value: TensorLike, size: Any, method: str, keeps_ratio: bool = False, antialias: bool = False
) -> Array:
    x, size = images(value), integers(size)
    if len(size) != 2:
        raise ValueError(f"resize: the size must be a height and a width, but is {size}.")
    if keeps_ratio:
        space = np.array(x.shape[-3:-1], "float32")
        size = np.round(space * (np.array(size, "float32") / space).min()).astype(int).tolist()
    x = x if method == "nearest" else x.astype("float32")
    for axis, wanted in enumerate(size, x.ndim - 3):
        if method == "nearest":
            scale = np.float32(x.shape[axis]) / np.float32(wanted)  # its rounding decides the ties
            x = ops.take(x, ((np.arange(wanted, dtype="float32") + 0.5) * scale).astype("int32"), axis)
        elif method != "bilinear":
            x = ops.moveaxis(
                ops.tensordot(x, _weights(x.shape[axis], wanted, method, antialias), [axis, 1]), -1, axis
            )
        elif wanted != x.shape[axis]:
            x = parts.resample(x, axis, wanted, wanted / x.shape[axis], 0.0, parts.Filter.LINEAR, antialias)
    return x


def crop_to_bounding_box(value: TensorLike, top: Any, left: Any, height: Any, width: Any) -> Array:
    x = images(value)
    batch = x.ndim - 3
    return block(x, [0] * batch + [top, left, 0], [-1] * batch + [height, width, -1])


def pad_to_bounding_box(value: TensorLike, top: Any, left: Any, height: Any, width: Any) -> Array:
    """It is a crop of the image with all its spare room on both sides, so the offsets may be traced."""
    x = images(value)
    rows, columns = int(height) - x.shape[-3], int(width) - x.shape[-2]
    if min(rows, columns) < 0:
        raise ValueError(
            f"pad_to_bounding_box: an image of {x.shape[-3:-1]} does not fit in {height} by {width}."
        )
    padded = ops.pad(x, [(0, 0)] * (x.ndim - 3) + [(rows, rows), (columns, columns), (0, 0)])
    return crop_to_bounding_box(padded, rows - tensor(top), columns - tensor(left), height, width)


def central_crop(value: TensorLike, fraction: Any) -> Array:
    x = images(value)
    if not 0 < (fraction := float(fraction)) <= 1:
        raise ValueError(f"central_crop: the fraction is {fraction}, but must be in (0, 1].")
    top, left = (int((extent - extent * fraction) / 2) for extent in x.shape[-3:-1])
    return x[..., top : x.shape[-3] - top, left : x.shape[-2] - left, :]


def resize_with_crop_or_pad(value: TensorLike, height: Any, width: Any) -> Array:
    x, height, width = images(value), int(height), int(width)
    rows, columns = height - x.shape[-3], width - x.shape[-2]
    x = x[..., max(-rows // 2, 0) :, max(-columns // 2, 0) :, :][..., :height, :width, :]
    return pad_to_bounding_box(x, max(rows // 2, 0), max(columns // 2, 0), height, width)


def resize_with_pad(value: TensorLike, height: Any, width: Any, method: str, antialias: bool) -> Array:
    x, wanted = images(value), np.array([int(height), int(width)], "float32")
    space = np.array(x.shape[-3:-1], "float32")
    size = space / (space / wanted).max()
    top, left = np.maximum((wanted - size) // 2, 0).astype(int).tolist()
    return pad_to_bounding_box(
        resize(x, size.astype(int), method, False, antialias), top, left, height, width
    )


def rot90(value: TensorLike, k: Any) -> Array:
    x, k = images(value), tensor(k) % 4
    turns = [x]
    for _ in range(3):
        turns.append(ops.swapaxes(ops.flip(turns[-1], -2), -3, -2))
    return ops.stack(turns)[k] if k.is_traced and x.shape[-3] == x.shape[-2] else turns[int(k)]


def crop_and_resize(
    value: TensorLike, boxes: Any, indices: TensorLike, size: Any, method: str, outside: float
) -> Array:
    x, boxes = gather(tensor(value).astype("float32"), indices), tensor(boxes, "float32")
    interpolates = chosen("method", method, {"bilinear": True, "nearest": False})
    is_inside = Array(True)
    for axis, count in enumerate(integers(size), 1):
        last, start, end = x.shape[axis] - 1, boxes[:, axis - 1, None], boxes[:, axis + 1, None]
        places = (
            start * last + ops.arange(count) * ((end - start) * last / (count - 1))
            if count > 1
            else (start + end) / 2 * last
        )
        places = places[:, :, None, None] if axis == 1 else places[:, None, :, None]
        is_inside = is_inside & (places >= 0) & (places <= last)
        low = ops.floor(places if interpolates else places + 0.5)
        below, above = (
            ops.take_along_axis(x, ops.clip(at, 0, last).astype("int32"), axis)
            for at in (low, ops.ceil(places))
        )
        x = below + (above - below) * (places - low) if interpolates else below
    return ops.where(is_inside, x, outside)
