"""Rearranging elements."""

import itertools
from collections.abc import Sequence
from typing import Any

from keras.src.backend.common.backend_utils import canonicalize_axis

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import chosen

_BORDERS = {
    "constant": None,
    "reflect": parts.Border.MIRROR,
    "symmetric": parts.Border.SYMMETRIC,
    "edge": parts.Border.NEAREST,
    "wrap": parts.Border.WRAP,
}


def ndim(x: Any) -> int:
    return Array(x).ndim


def size(x: Any) -> int:
    return Array(x).size


def ravel(x: Any) -> Array:
    return Array(x).flatten()


def concatenate(xs: Sequence[Any], axis: int | None = 0) -> Array:
    return ops.concatenate([ravel(x) for x in xs]) if axis is None else ops.concatenate(xs, axis)


def append(x1: Any, x2: Any, axis: int | None = None) -> Array:
    return concatenate([x1, x2], axis)


def _at_least(rank: int, x: Any) -> Array:
    array = Array(x)
    return array.reshape(*[1] * (rank - array.ndim), *array.shape)


def hstack(xs: Sequence[Any]) -> Array:
    arrays = [_at_least(1, x) for x in xs]
    return ops.concatenate(arrays, 1 if arrays and arrays[0].ndim > 1 else 0)


def vstack(xs: Sequence[Any]) -> Array:
    return ops.concatenate([_at_least(2, x) for x in xs])


def dstack(xs: Sequence[Any]) -> Array:
    arrays = [_at_least(2, x) for x in xs]
    return ops.concatenate([x[..., None] if x.ndim == 2 else x for x in arrays], 2)


def column_stack(xs: Sequence[Any]) -> Array:
    return ops.concatenate([x.reshape(x.size, 1) if x.ndim < 2 else x for x in map(Array, xs)], 1)


def hsplit(x: Any, indices_or_sections: Any) -> list[Array]:
    return ops.split(x, indices_or_sections, 1 if ndim(x) > 1 else 0)


def vsplit(x: Any, indices_or_sections: Any) -> list[Array]:
    return ops.split(x, indices_or_sections, 0)


def dsplit(x: Any, indices_or_sections: Any) -> list[Array]:
    return ops.split(x, indices_or_sections, 2)


def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x = Array(x)
    if ndim(indices_or_sections) > 0:
        return ops.split(x, indices_or_sections, axis)
    least, spare = divmod(x.shape[canonicalize_axis(axis, x.ndim)], indices_or_sections)
    cuts = [i * least + min(i, spare) for i in range(1, indices_or_sections)]
    return ops.split(x, cuts, axis)


def fliplr(x: Any) -> Array:
    return ops.flip(x, 1)


def flipud(x: Any) -> Array:
    return ops.flip(x, 0)


def rot90(array: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    x = Array(array)
    if x.ndim < 2:
        raise ValueError(f"rot90: the array must have at least 2 dimensions, but has shape {x.shape}.")
    if len({canonicalize_axis(axis, x.ndim) for axis in axes}) != 2 or len(axes) != 2:
        raise ValueError(f"Invalid axes for rot90: {axes}. Name two different dimensions.")
    for _ in range(k % 4):
        x = ops.swapaxes(ops.flip(x, axes[1]), axes[0], axes[1])
    return x


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Array:
    x = Array(x)
    border = chosen("mode", mode, _BORDERS)
    widths = ops.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    if border is None:
        return ops.pad(x, widths, 0 if constant_values is None else constant_values)
    if constant_values is not None:
        raise ValueError(
            f"Argument `constant_values` can only be provided when `mode == 'constant'`, not {mode!r}."
        )
    return parts.extend(x, widths, border)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Array:
    counts = Array(repeats)
    if counts.size == 1:
        return ops.repeat(x, int(counts), axis)
    extent = size(x) if axis is None else Array(x).shape[axis]
    if counts.shape != (extent,) or counts.min() < 0:
        raise ValueError(f"repeat: needs one count, or {extent} that are not negative, but got {counts}.")
    ends = ops.cumsum(counts)
    return ops.take(x, parts.searchsorted(ends, ops.arange(int(ends[-1])), True), axis)


def roll(x: Any, shift: Any, axis: Any = None) -> Array:
    result, shifts = Array(x), ravel(shift)
    if axis is None:
        return ops.roll(result, shifts.sum())
    axes = list(axis) if isinstance(axis, tuple | list) else [axis]
    count = (shifts + ravel(axes)).size
    for amount, along in zip(ops.broadcast_to(shifts, count), itertools.cycle(axes)):
        result = ops.roll(result, amount, along)
    return result


def unravel_index(indices: Any, shape: Sequence[int]) -> tuple[Array, ...]:
    if None in shape:
        raise ValueError(f"unravel_index: every dimension must be known, but the shape is {shape}.")
    rest = Array(indices)
    coordinates = []
    for extent in reversed(shape):
        coordinates.append(rest % extent)
        rest = rest // extent
    return tuple(reversed(coordinates))
