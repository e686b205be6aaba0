"""New tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stoker._core import Array, ops
from stoker._tensorflow.ops.arguments import TensorLike, dtype_name, has_dtype, integers, same_dtype, tensor

_RANGE_DTYPES = ("int32", "int64", "float16", "bfloat16", "float32", "float64")


def convert_to_tensor(value: TensorLike, dtype: Any, hint: Any = None) -> Array:
    if dtype is None and hint is not None:
        try:
            return tensor(value, hint)
        except TypeError:
            pass
    x = tensor(value, dtype)
    if dtype is not None and x.dtype.name != dtype_name(dtype):
        raise ValueError(f"The tensor is {x.dtype.name}, and not {dtype_name(dtype)}. Use tf.cast.")
    return x


def constant(value: TensorLike, dtype: Any, shape: Any) -> Array:
    x = convert_to_tensor(value, dtype)
    if shape is None:
        return x
    return fill(shape, x.reshape(())) if x.size == 1 else x.reshape(integers(shape))


def fill(shape: Any, value: TensorLike) -> Array:
    return ops.broadcast_to(tensor(value), integers(shape))


def filled(value: int) -> Callable[[Any, Any], Array]:
    return lambda shape, dtype: ops.full(integers(shape), value, dtype_name(dtype))


def filled_like(value: int) -> Callable[[Any, Any], Array]:
    return lambda x, dtype: filled(value)(tensor(x).shape, tensor(x).dtype if dtype is None else dtype)


def eye(rows: Any, columns: Any, batch_shape: Any, dtype: Any) -> Array:
    matrix = ops.eye(int(rows), None if columns is None else int(columns), dtype=dtype_name(dtype))
    return (
        matrix if batch_shape is None else ops.broadcast_to(matrix, (*integers(batch_shape), *matrix.shape))
    )


def arange(start: Any, limit: TensorLike, delta: Any, dtype: Any) -> Array:
    ends = [
        tensor(x, None if has_dtype(x) else dtype) for x in ((0, start) if limit is None else (start, limit))
    ]
    ends.append(tensor(delta, None if has_dtype(delta) else dtype))
    name = dtype_name(dtype or max((x.dtype.name for x in ends), key=_RANGE_DTYPES.index))
    first, last, step = (x.astype(name).numpy() for x in ends)
    if step == 0 or (first > last if step > 0 else first < last):
        raise ValueError(f"range: steps of {step} do not lead from {first} to {last}.")
    count = int(np.ceil((last - first) / step))
    return ops.arange(count, dtype=name) * Array(step, name) + Array(first, name)


def linspace(start: Any, stop: Any, count: Any, axis: Any) -> Array:
    start, stop = same_dtype(start, stop)
    if start.dtype.kind in "iu":
        start, stop = start.astype("float64"), stop.astype("float64")
    count, step = int(count), (stop - start) / max(int(count) - 1, 1)
    places = ops.arange(count, dtype=start.dtype).reshape(count, *[1] * step.ndim)
    return ops.moveaxis(
        ops.where((places == count - 1) & (count > 1), stop, start + step * places), 0, int(axis)
    )


def meshgrid(vectors: Any, options: dict[str, Any]) -> list[Array]:
    if (indexing := options.get("indexing", "xy")) not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing is {indexing!r}, but must be 'xy' or 'ij'.")
    arrays = [tensor(x).flatten() for x in vectors]
    order = list(range(len(arrays)))
    if indexing == "xy":
        order[:2] = reversed(order[:2])
    shape = [arrays[i].size for i in order]
    return [
        ops.broadcast_to(x.reshape([x.size if i == own else 1 for i in order]), shape)
        for own, x in enumerate(arrays)
    ]


def one_hot(indices: TensorLike, depth: Any, on: Any, off: Any, axis: Any, dtype: Any) -> Array:
    indices, depth, axis = tensor(indices), int(depth), -1 if axis is None else int(axis)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"one_hot: the indices are {indices.dtype.name}, but must be integers. Use tf.cast.")
    if on is None and off is None:
        return ops.one_hot(indices, depth, axis, dtype_name(dtype or "float32"))
    dtype = tensor(off if on is None else on, dtype).dtype
    values = same_dtype(tensor(1 if on is None else on, dtype), 0 if off is None else off)
    return ops.where(ops.one_hot(indices, depth, axis, "bool"), *values)


def sequence_mask(lengths: TensorLike, width: Any, dtype: Any) -> Array:
    lengths = tensor(lengths)
    width = max(int(lengths.max()), 0) if width is None else int(width)
    return (ops.arange(width) < lengths[..., None].astype("int32")).astype(dtype_name(dtype))
