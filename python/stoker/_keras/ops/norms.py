"""Norms that have the subgradient 0 at zero, and that overflow or vanish only where their value does."""

import math
from typing import Any

from stoker._core import Array, ops

_SAFE_TO_SQUARE = 1e10


def root(squares: Array) -> Array:
    return ops.where(squares == 0, 0, ops.sqrt(squares))


def _as_unit(size: Array) -> Array:
    return ops.stop_gradient(ops.where((size > 0) & (size < math.inf), size, 1))


def unit_for_squares(x: Array, axis: Any) -> Array:
    """What to divide `x` by before squaring it. Ordinary numbers get 1, and so keep their rounding."""
    if x.size == 0:
        return ops.ones(ops.sum(x, axis, True).shape, x.dtype)
    largest = ops.max(abs(x), axis, True)
    return _as_unit(ops.where((largest > 1 / _SAFE_TO_SQUARE) & (largest < _SAFE_TO_SQUARE), 1, largest))


def vector_norm(x: Array, order: float, axis: Any) -> Array:
    """The reduced axes stay."""
    if order == 2 and x.dtype.kind != "c":
        unit = unit_for_squares(x, axis)
        return unit * root(ops.sum(ops.square(x / unit), axis, True))
    sizes = abs(x)
    if order == 0:
        return ops.sum((sizes != 0).astype(sizes.dtype), axis, True)
    if order == 1 or (order > 0 and x.size == 0):
        return ops.sum(sizes, axis, True)
    leading = (ops.max if order > 0 else ops.min)(sizes, axis, True)
    if math.isinf(order):
        return leading
    unit = _as_unit(leading)
    ratios = sizes / unit
    total = ops.sum(ops.where(ratios == 0, 0, ops.where(ratios == 0, 1, ratios) ** order), axis, True)
    return ops.where(leading == 0, 0, unit * ops.where(leading == 0, 1, total) ** (1 / order))
