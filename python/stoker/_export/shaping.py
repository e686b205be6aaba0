"""Moving elements about. A reshape or a transposition is put off where it can be, so that most cancel out.

That is how a network of channels-last layers comes to stay in ONNX's channels-first order throughout.
"""

from collections.abc import Callable, Sequence

import numpy as np

from stoker._export.sizes import Extent, Shape, fixed, least, most, product, with_extent
from stoker._export.values import SMALL, Builder, Value, apply, cast, joint_shape

_FARTHEST = 2**63 - 1


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _moves_nothing(shape: Shape, order: Sequence[int]) -> bool:
    long = [axis for axis in order if shape[axis] != 1]
    return long == sorted(long)


def untransposed(x: Value) -> tuple[Value, list[int]]:
    """What `x` is a transposition of, and where each of its axes lies there."""
    return (x.inputs[0], x.attributes["perm"]) if x.op == "Transpose" else (x, list(range(x.rank)))


def unreshaped(x: Value) -> Value:
    return x.inputs[0] if x.op == "Reshape" else x


def transpose(x: Value, order: Sequence[int]) -> Value:
    x, earlier = untransposed(x)
    order = [earlier[axis] for axis in order]
    shape = tuple(x.shape[axis] for axis in order)
    if order == sorted(order):
        return x
    if x.array is not None:
        return x.builder.constant(x.array.transpose(order), name=x.name)
    if x.op == "Reshape" and _moves_nothing(x.shape, order):
        return reshape(x, shape)
    return x.builder.add("Transpose", [x], x.dtype, shape, perm=order)


def reshape(x: Value, shape: Shape) -> Value:
    while x.shape != shape:
        if x.op != "Reshape" and not (
            x.op == "Transpose" and _moves_nothing(x.inputs[0].shape, x.attributes["perm"])
        ):
            break
        x = x.inputs[0]
    if x.shape == shape:
        return x
    builder, numbers = x.builder, fixed(shape)
    if x.array is not None and numbers is not None:
        return builder.constant(x.array.reshape(numbers), name=x.name)
    if any(least(n) == 0 for n in shape):
        return builder.add("Reshape", [x, builder.vector(shape)], x.dtype, shape, allowzero=1)
    # A 0 keeps the input's extent, and a -1 takes the rest.
    free = [axis for axis, n in enumerate(shape) if not isinstance(n, int)]
    kept = [axis for axis in free if axis < x.rank and x.shape[axis] == shape[axis]]
    others = [axis for axis in free if axis not in kept]
    target = [0 if i in kept else -1 if i in others[-1:] else n for i, n in enumerate(shape)]
    return builder.add("Reshape", [x, builder.vector(target)], x.dtype, shape)


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def broadcast(x: Value, shape: Shape) -> Value:
    if (1,) * (len(shape) - x.rank) + x.shape == shape:
        return reshape(x, shape)
    if x.array is not None and (numbers := fixed(shape)) is not None:
        return x.builder.constant(np.broadcast_to(x.array, numbers))
    return x.builder.add("Expand", [x, x.builder.vector(shape)], x.dtype, shape)


def full(builder: Builder, shape: Shape, number: float, dtype: str) -> Value:
    return broadcast(builder.constant(number, dtype), shape)


def arange(builder: Builder, count: Extent, dtype: str = "int64") -> Value:
    if isinstance(count, int) and count <= SMALL:
        return cast(builder.constant(np.arange(count), "int64"), dtype)
    bounds = [builder.scalar(n, "int64") for n in (0, count, 1)]
    return cast(builder.add("Range", bounds, "int64", (count,)), dtype)


def _shared_order(operands: Sequence[Value]) -> list[int] | None:
    """A transposition that can be taken off all of them at no cost."""
    rank = max(x.rank for x in operands)
    orders = [x.attributes["perm"] for x in operands if x.op == "Transpose" and x.rank == rank]
    for order in orders:
        if all(
            x.array is not None
            or untransposed(x)[1] == order
            or _moves_nothing((1,) * (rank - x.rank) + x.shape, _inverse(order))
            for x in operands
        ):
            return list(order)
    return None


def _in_order(x: Value, order: Sequence[int]) -> Value:
    return transpose(with_rank(x, len(order)), _inverse(order))


def before_transposing(function: Callable[..., Value], *operands: Value) -> Value:
    """An elementwise `function` of the operands."""
    if (order := _shared_order(operands)) is None:
        return function(*operands)
    inner = function(*(_in_order(x, order) if x.rank else x for x in operands))
    return transpose(with_rank(inner, len(order)), order)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    first = parts[0]
    if len(parts) == 1:
        return first
    if len(arrays := [part.array for part in parts if part.array is not None]) == len(parts):
        return first.builder.constant(np.concatenate(arrays, axis))
    if (order := _shared_order(parts)) is not None:
        return transpose(_joined([_in_order(part, order) for part in parts], order[axis]), order)
    return _joined(parts, axis)


def _joined(parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    extent = sum((part.shape[axis] for part in parts[1:]), first.shape[axis])
    return first.builder.add("Concat", parts, first.dtype, with_extent(first.shape, axis, extent), axis=axis)


def take(x: Value, indices: Value, axis: int) -> Value:
    inner, order = untransposed(x)
    if inner is not x and indices.rank == 1:
        return transpose(take(inner, indices, order[axis]), order)
    return x.builder.add(
        "Gather", [x, indices], x.dtype, with_extent(x.shape, axis, *indices.shape), axis=axis
    )


def _position(place: Extent, extent: Extent) -> Extent:
    """Counted from the far end, if that makes it a plain number."""
    from_end = place - extent
    if isinstance(place, int) or not isinstance(from_end, int):
        return place
    return from_end if from_end < 0 else _FARTHEST


def slice_axis(x: Value, axis: int, start: Extent, count: Extent, step: Extent = 1) -> Value:
    builder, extent = x.builder, x.shape[axis]
    if count == extent and step == 1:
        return x
    if x.op == "Transpose":
        inner, order = untransposed(x)
        return transpose(slice_axis(inner, order[axis], start, count, step), order)
    if x.op == "Concat" and x.attributes["axis"] == axis and step == 1:
        within = start
        for part in x.inputs:
            if least(within) >= 0 and most(within + count - part.shape[axis]) <= 0:
                return slice_axis(part, axis, within, count)
            within = within - part.shape[axis]
    if not isinstance(step, int) or (step < 0 and least(count) == 0):
        return take(x, arange(builder, count) * step + start, axis)
    if x.array is not None and isinstance(start, int) and isinstance(count, int):
        return builder.constant(x.array.take(start + step * np.arange(count), axis))
    end = start + count * step
    if step > 0:
        end = _FARTHEST if least(end - extent) >= 0 else _position(end, extent)
    else:
        end = -_FARTHEST if most(end) < 0 else end - extent
    bounds = [builder.vector([n]) for n in (_position(start, extent), end, axis, step)]
    return builder.add("Slice", [x, *bounds], x.dtype, with_extent(x.shape, axis, count))


def flip(x: Value, axis: int) -> Value:
    return slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def pad(x: Value, shape: Shape, before: Sequence[Extent], fill: Value | float = 0) -> Value:
    """What falls outside `shape` is dropped."""
    builder = x.builder
    if x.shape == shape and all(n == 0 for n in before):
        return x
    if x.op == "Transpose":
        inner, order = untransposed(x)
        back = _inverse(order)
        return transpose(pad(inner, tuple(shape[i] for i in back), [before[i] for i in back], fill), order)
    after = [whole - n - first for whole, n, first in zip(shape, x.shape, before, strict=True)]
    fill = reshape(fill, ()) if isinstance(fill, Value) else builder.constant(fill, x.dtype)
    return builder.add("Pad", [x, builder.vector([*before, *after]), fill], x.dtype, shape)


def axes_behind(x: Value, axis: int) -> tuple[Value, list[int]]:
    """What `x` is a reshape of, with the axes that make up `axis`. Or else `x` and that axis."""
    source, outer = unreshaped(x), product(x.shape[:axis])
    for first in reversed(range(source.rank)):
        if product(source.shape[:first]) == outer:
            for last in range(first + 1, source.rank + 1):
                if product(source.shape[first:last]) == x.shape[axis]:
                    return source, list(range(first, last))
    return x, [axis]


def reduce(op: str, x: Value, axes: Sequence[int]) -> Value:
    """The axes stay, with extent 1."""
    x, order = untransposed(x)
    builder, axes = x.builder, sorted(order[axis] for axis in axes)
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    if op == "ReduceMean" and x.dtype == "float32" and x.rank > 3 and axes == list(range(2, x.rank)):
        result = builder.add("GlobalAveragePool", [x], x.dtype, shape)
    elif op == "ReduceSum" or builder.opset >= 18:
        result = builder.add(op, [x, builder.vector(axes)], x.dtype, shape)
    else:
        result = builder.add(op, [x], x.dtype, shape, axes=axes)
    return transpose(result, order)


def along(op: str, x: Value, axis: int) -> Value:
    """An op with an axis, which keeps the shape."""
    x, order = untransposed(x)
    return transpose(apply(op, x, axis=order[axis]), order)


def matmul(a: Value, b: Value, op: str = "MatMul") -> Value:
    shape = (*joint_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return a.builder.add(op, [a, b], a.dtype if op == "MatMul" else "int32", shape)
