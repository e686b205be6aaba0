"""New arrays."""

import math
from collections.abc import Sequence
from typing import Any

from keras.src.backend.common import standardize_dtype

from stoker._core import Array, ops
from stoker._keras.ops.arguments import as_float, is_float, require_one_of, widened
from stoker._keras.ops.core import cast, convert_to_tensor


def array(x: Any, dtype: Any = None) -> Array:
    return convert_to_tensor(x, dtype)


def copy(x: Any) -> Array:
    return Array(x)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    return ops.broadcast_to(Array(fill_value, standardize_dtype(dtype)), shape)


def zeros(shape: Any, dtype: Any = None) -> Array:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = None) -> Array:
    return full(shape, 1, dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Array:
    x = Array(x)
    return full(x.shape, fill_value, dtype or x.dtype)


def zeros_like(x: Any, dtype: Any = None) -> Array:
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Array:
    return full_like(x, 1, dtype)


empty = zeros
empty_like = zeros_like


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    step, dtype = 1 if step is None else step, dtype and standardize_dtype(dtype)
    bounds = (0, start, step) if stop is None else (start, stop, step)
    is_whole = all(type(bound) is int for bound in bounds) and "int" in (dtype or "int")
    if is_whole and step and (span := range(*bounds)):
        ends = Array([span[0], span[-1]], dtype)  # raises if they do not fit
        if ends.dtype.itemsize == 8:  # more digits than the engine's float64 holds
            return ops.add((ops.arange(len(span), dtype="int64") * step).astype(ends.dtype), span[0])
    return ops.arange(start, stop, step, dtype)


def _ends(start: Any, stop: Any, dtype: Any) -> tuple[Array, Array, str]:
    """Both in one shape and a wide float type, and the dtype of the result."""
    both = as_float(ops.add(start, stop))
    name = standardize_dtype(dtype or both.dtype)
    wide = "float64" if name == "float64" or "int" in name else widened(both).dtype
    first, last = (ops.broadcast_to(Array(end, wide), both.shape) for end in (start, stop))
    return first, last, name


def _spaced(first: Array, last: Array, num: int, endpoint: bool, axis: int) -> Array:
    if num < 0:
        raise ValueError(f"`num` must be a non-negative integer, but is {num}.")
    gaps = max(num - 1 if endpoint else num, 1)
    counts = ops.arange(num, dtype=first.dtype).reshape(num, *[1] * first.ndim)
    values = ops.where(counts == gaps, last, first + counts * ((last - first) / gaps))
    return ops.moveaxis(values, 0, axis)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Array | tuple[Array, Array]:
    first, last, dtype = _ends(start, stop, dtype)
    values = _spaced(first, last, int(num), endpoint, axis)
    values = cast(ops.floor(values) if "int" in dtype else values, dtype)
    gaps = num - 1 if endpoint else num
    return (values, (last - first) / (gaps if gaps > 0 else math.nan)) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    first, last, dtype = _ends(start, stop, dtype)
    return cast(ops.power(base, _spaced(first, last, int(num), endpoint, axis)), dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    first, last, dtype = _ends(start, stop, dtype)
    sign = ops.sign(first)
    exponents = _spaced(ops.log10(first * sign), ops.log10(last * sign), int(num), endpoint, 0)
    return cast(ops.moveaxis(sign * ops.power(10, exponents), 0, axis), dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    return ops.eye(N, M, k, standardize_dtype(dtype))


def identity(n: int, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    return ops.tril(ones((N, N if M is None else M), dtype), k)


def diag(x: Any, k: int = 0) -> Array:
    x = Array(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: needs a vector or a matrix, but got shape {x.shape}.")
    if x.ndim == 2:
        return ops.diagonal(x, k)
    by_column = ops.pad(x, [(max(k, 0), max(-k, 0))])
    return ops.where(ops.eye(by_column.size, k=k, dtype="bool"), by_column, False)


def diagflat(x: Any, k: int = 0) -> Array:
    return diag(Array(x).flatten(), k)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Array:
    x = Array(x)
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, but got shape {x.shape}.")
    base = x if is_float(x) or x.dtype.name != "bool" else x.astype("int32")
    powers = ops.power(base[:, None], ops.arange(x.size if N is None else N, dtype=base.dtype))
    return powers if increasing else ops.flip(powers, 1)


def meshgrid(*x: Any, indexing: str = "xy") -> list[Array]:
    require_one_of("indexing", indexing, ("xy", "ij"))
    vectors = [Array(vector).flatten() for vector in x]
    axes = list(range(len(x)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].size for axis in axes]
    return [
        ops.broadcast_to(vector.reshape(-1, *[1] * (len(x) - 1 - axis)), shape)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def _across_window(length: Any) -> Array:
    """From -1 to 1."""
    count = max(int(length), 0)
    return (2 * arange(count, dtype=standardize_dtype(None)) - (count - 1)) / max(count - 1, 1)


def _cosine_window(length: Any, weights: Sequence[float]) -> Array:
    angles = math.pi * _across_window(length)
    return ops.sum(ops.stack([weight * ops.cos(i * angles) for i, weight in enumerate(weights)]), 0)


def bartlett(x: Any) -> Array:
    return 1 - abs(_across_window(x))


def blackman(x: Any) -> Array:
    return _cosine_window(x, (0.42, 0.5, 0.08))


def hamming(x: Any) -> Array:
    return _cosine_window(x, (0.54, 0.46))


def hanning(x: Any) -> Array:
    return _cosine_window(x, (0.5, 0.5))


def kaiser(x: Any, beta: Any) -> Array:
    across = _across_window(x)
    return ops.i0(beta * ops.sqrt(1 - ops.square(across))) / ops.i0(Array(beta, across.dtype))
