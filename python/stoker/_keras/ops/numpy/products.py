"""Products and differences."""

from typing import Any

from keras.src.backend.common.backend_utils import canonicalize_axis

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, chosen, widened
from stoker._keras.ops.norms import vector_norm


def einsum(subscripts: str, *operands: Any, **hints: Any) -> Array:
    return ops.einsum(subscripts, *operands)


def inner(x1: Any, x2: Any) -> Array:
    a, b = Array(x1), Array(x2)
    return ops.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vdot(x1: Any, x2: Any) -> Array:
    return ops.dot(ops.conjugate(x1).flatten(), Array(x2).flatten())


def kron(x1: Any, x2: Any) -> Array:
    a, b = Array(x1), Array(x2)
    rank = max(a.ndim, b.ndim)
    outer, within = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    product = a.reshape([n for m in outer for n in (m, 1)]) * b.reshape([n for m in within for n in (1, m)])
    return product.reshape([m * n for m, n in zip(outer, within, strict=True)])


def cross(
    x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = ops.unstack(x1, axisa), ops.unstack(x2, axisb)
    if not {len(a), len(b)} <= {2, 3}:
        raise ValueError(f"cross: the vectors have {len(a)} and {len(b)} elements, but need 2 or 3.")
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    a, b = ([*v, ops.zeros((), v[0].dtype)][:3] for v in (a, b))
    return ops.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axisc)


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return ops.sum(ops.diagonal(x, offset, axis1, axis2), -1)


def correlate(x1: Any, x2: Any, mode: str = "valid") -> Array:
    a, v = Array(x1), Array(x2)
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"correlate: needs two vectors with elements, but got {a.shape} and {v.shape}.")
    if a.size < v.size:
        return ops.flip(ops.conjugate(correlate(v, a, mode)))
    reach = v.size - 1
    widths = {"valid": (0, 0), "same": (v.size // 2, reach // 2), "full": (reach, reach)}
    dtype = as_float(a[:0] + v[:0]).dtype
    padded = ops.pad(a.astype(dtype), [chosen("mode", mode, widths)])
    return parts.sliding_windows(padded, 0, v.size, 1) @ ops.conjugate(v.astype(dtype))


def corrcoef(x: Any) -> Array:
    rows = widened(x)
    centred = rows - rows.mean(-1, keepdims=True)
    unit = centred / vector_norm(centred, 2, -1)
    return ops.clip(unit @ unit.T, -1, 1).squeeze().astype(as_float(x).dtype)


def diff(a: Any, n: int = 1, axis: int = -1) -> Array:
    x = Array(a)
    if n < 0:
        raise ValueError(f"diff: the order must be non-negative, but is {n}.")
    before = (slice(None),) * canonicalize_axis(axis, x.ndim)
    subtract = ops.not_equal if x.dtype.name == "bool" else ops.subtract
    for _ in range(n):
        x = subtract(x[(*before, slice(1, None))], x[(*before, slice(-1))])
    return x


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    heights = ops.moveaxis(as_float(y), axis, -1)
    if x is not None:
        places = as_float(x)
        dx = diff(places if places.ndim == 1 else ops.moveaxis(places, axis, -1))
    return ops.sum((heights[..., 1:] + heights[..., :-1]) * dx, -1) / 2
