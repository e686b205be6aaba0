"""keras.ops.numpy. Most names are the engine's own; these adapt the rest."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from keras.src.backend.common import standardize_dtype

from stoker._core import Array, ops
from stoker.keras_backend._unsupported import refuse, unsupported
from stoker.keras_backend.core import convert_to_tensor


def __getattr__(name: str) -> Any:
    return getattr(ops, name) if hasattr(ops, name) and not name.startswith("_") else unsupported(name)


absolute = ops.abs
true_divide = ops.divide
bitwise_invert = bitwise_not = ops.invert
bitwise_left_shift = ops.left_shift
bitwise_right_shift = ops.right_shift
amax = ops.max
amin = ops.min


def array(x: Any, dtype: Any = None) -> Array:
    return convert_to_tensor(x, dtype)


def copy(x: Any) -> Array:
    return Array(x)


def ndim(x: Any) -> int:
    return Array(x).ndim


def size(x: Any) -> int:
    return Array(x).size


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
    return ops.arange(start, stop, 1 if step is None else step, dtype and standardize_dtype(dtype))


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if retstep or Array(start).ndim > 0 or Array(stop).ndim > 0:
        refuse("`linspace` with `retstep` or with arrays as its ends")
    return ops.linspace(float(start), float(stop), num, endpoint, standardize_dtype(dtype))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    return ops.eye(N, M, k, standardize_dtype(dtype))


def identity(n: int, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    return ops.tril(ones((N, N if M is None else M), dtype), k)


def _extreme(reduce: Any, combine: Any, x: Any, axis: Any, keepdims: bool, initial: Any) -> Array:
    x = Array(x)
    if initial is not None and x.size == 0:
        return full_like(ops.sum(x, axis, keepdims), initial, x.dtype)
    result: Array = reduce(x, axis, keepdims)
    return result if initial is None else Array(combine(result, initial), x.dtype)


def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Array:
    return _extreme(ops.max, ops.maximum, x, axis, keepdims, initial)


def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Array:
    return _extreme(ops.min, ops.minimum, x, axis, keepdims, initial)


def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Array:
    return convert_to_tensor(ops.prod(convert_to_tensor(x, dtype), axis, keepdims), dtype)


def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return ops.cumsum(convert_to_tensor(x, dtype), axis)


def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return ops.cumprod(convert_to_tensor(x, dtype), axis)


def std(x: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return ops.sqrt(ops.var(x, axis, keepdims))


def count_nonzero(x: Any, axis: Any = None) -> Array:
    return ops.sum(ops.not_equal(x, 0), axis)


def where(condition: Any, x1: Any = None, x2: Any = None) -> Array:
    if x1 is None or x2 is None:
        refuse("`where` with only a condition")
    return ops.where(condition, x1, x2)


def nan_to_num(x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Array:
    x = Array(x)
    if "float" not in x.dtype.name:
        return Array(x)
    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    x = ops.where(x == np.inf, largest if posinf is None else posinf, x)
    x = ops.where(x == -np.inf, -largest if neginf is None else neginf, x)
    return ops.where(ops.isnan(x), nan, x)


def ravel(x: Any) -> Array:
    return Array(x).flatten()


def concatenate(xs: Sequence[Any], axis: int | None = 0) -> Array:
    return ops.concatenate([ravel(x) for x in xs]) if axis is None else ops.concatenate(xs, axis)


def append(x1: Any, x2: Any, axis: int | None = None) -> Array:
    return concatenate([x1, x2], axis)


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Array:
    if mode != "constant":
        refuse(f"`pad` with mode={mode!r}")
    widths = np.broadcast_to(pad_width, (Array(x).ndim, 2)).tolist()
    return ops.pad(x, widths, 0 if constant_values is None else constant_values)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Array:
    counts = np.asarray(repeats)
    if counts.size == 1:
        return ops.repeat(x, int(counts.item()), axis)
    return ops.take(x, np.repeat(np.arange(len(counts)), counts), axis)


def roll(x: Any, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return ops.roll(x, int(np.sum(shift)))
    result = Array(x)
    for amount, along in np.broadcast(shift, axis):
        result = ops.roll(result, int(amount), int(along))
    return result
