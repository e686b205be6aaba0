"""Slices, gathers and scatters."""

import math
from collections.abc import Callable
from typing import Any

from stoker._core import Array, ops, parts
from stoker._tensorflow.ops.arguments import TensorLike, along, integers, normalized_axis, same_dtype, tensor


def _checked(indices: Array, extent: int, function: str) -> Array:
    """A negative index does not count from the end."""
    if indices.dtype.kind not in "iu":
        raise TypeError(
            f"{function}: the indices are {indices.dtype.name}, but must be integers. Use tf.cast."
        )
    return parts.checked_choices(indices, extent, f"{function}: index", "Clip the indices, or mask them.")


def _coordinates(indices: Array, extents: Any, function: str) -> list[Array]:
    if indices.shape[-1] > len(extents):
        raise ValueError(f"{function}: indices of shape {indices.shape} have too many axes for {extents}.")
    return [_checked(indices[..., i], extents[i], function) for i in range(indices.shape[-1])]


def _batch_places(shape: Any, rank: int) -> list[Array]:
    """An index for each axis of `shape`, to broadcast over the first of `rank` axes."""
    return [ops.arange(n).reshape(n, *[1] * (rank - 1 - i)) for i, n in enumerate(shape)]


def gather(
    x: TensorLike, indices: TensorLike, validates: Any = None, axis: Any = None, batch: int = 0
) -> Array:
    x, indices = tensor(x), tensor(indices, None if tensor(indices).size else "int32")
    axis = normalized_axis(batch if axis is None else axis, x.ndim)
    batch += indices.ndim if batch < 0 else 0
    indices = _checked(indices, x.shape[axis], "gather")
    if batch == 0:
        return ops.take(x, indices, axis)
    if axis < batch or x.shape[:batch] != indices.shape[:batch]:
        raise ValueError(
            f"gather: {x.shape} and {indices.shape} do not share {batch} axes before axis {axis}."
        )
    found = ops.moveaxis(x, axis, batch)[(*_batch_places(x.shape[:batch], indices.ndim), indices)]
    return ops.moveaxis(found, range(batch, indices.ndim), range(axis, axis + indices.ndim - batch))


def gather_nd(x: TensorLike, indices: TensorLike, batch: int) -> Array:
    x, indices = tensor(x), tensor(indices)
    places = _batch_places(x.shape[:batch], indices.ndim - 1)
    return x[(*places, *_coordinates(indices, x.shape[batch:], "gather_nd"))]


def scatter(how: str | None) -> Callable[[Any, Any, Any], Array]:
    def update(x: TensorLike, indices: TensorLike, updates: TensorLike) -> Array:
        x, updates = same_dtype(x, updates)
        return ops.scatter_update(
            x, ops.stack(_coordinates(tensor(indices), x.shape, "scatter"), -1), updates, how
        )

    return update


def scatter_nd(indices: TensorLike, updates: TensorLike, shape: Any) -> Array:
    return scatter("add")(ops.zeros(integers(shape), tensor(updates).dtype), indices, updates)


def boolean_mask(x: TensorLike, mask: TensorLike, axis: Any) -> Array:
    x, mask = tensor(x), tensor(mask)
    axis = normalized_axis(0 if axis is None else axis, x.ndim)
    if not mask.ndim or x.shape[axis : axis + mask.ndim] != mask.shape:
        raise ValueError(f"boolean_mask: a mask of shape {mask.shape} does not fit {x.shape} at axis {axis}.")
    rows = x.reshape(*x.shape[:axis], math.prod(mask.shape), *x.shape[axis + mask.ndim :])
    return ops.take(rows, ops.nonzero(mask.flatten())[0], axis)


def dynamic_partition(x: TensorLike, partitions: Any, count: int) -> list[Array]:
    partitions = _checked(tensor(partitions), count, "dynamic_partition")
    return [boolean_mask(x, partitions == i, 0) for i in range(count)]


def dynamic_stitch(indices: Any, pieces: Any) -> Array:
    indices, pieces = [tensor(x) for x in indices], same_dtype(*pieces)
    places = ops.concatenate([x.flatten() for x in indices])
    rows = ops.concatenate(
        [x.reshape(i.size, *x.shape[i.ndim :]) for i, x in zip(indices, pieces, strict=True)]
    )
    return scatter(None)(
        ops.zeros((int(places.max()) + 1, *rows.shape[1:]), rows.dtype), places[:, None], rows
    )


def block(x: TensorLike, begin: Any, size: Any) -> Array:
    """tf.slice. Only the size has to be known in a trace."""
    x, size = tensor(x), integers(size)
    corner = list(begin) if isinstance(begin, list | tuple) else ops.unstack(tensor(begin))
    if not len(corner) == len(size) == x.ndim:
        raise ValueError(f"slice: a tensor of shape {x.shape} needs {x.ndim} starts and as many sizes.")
    for axis, (start, extent) in enumerate(zip(map(tensor, corner), size, strict=True)):
        extent = x.shape[axis] - int(start) if extent == -1 else extent
        start = _checked(start, x.shape[axis] - extent + 1, "slice")
        if start.is_traced:
            x = ops.take(x, start + ops.arange(extent), axis)
        else:
            x = x[along(axis, slice(int(start), int(start) + extent))]
    return x


def strided_slice(
    x: TensorLike,
    begin: Any,
    end: Any,
    strides: Any,
    no_begin: int,
    no_end: int,
    ellipsis: int,
    new: int,
    shrink: int,
) -> Array:
    begin, end, key = integers(begin), integers(end), list[Any]()
    for i, step in enumerate([1] * len(begin) if strides is None else integers(strides)):
        bit = 1 << i
        whole = slice(None if no_begin & bit else begin[i], None if no_end & bit else end[i], step)
        key.append(... if ellipsis & bit else None if new & bit else begin[i] if shrink & bit else whole)
    return tensor(x)[tuple(key)]
