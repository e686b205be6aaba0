"""The gamma function's logarithm, and the incomplete one. Both have fixed work, so they have gradients."""

import math
from collections.abc import Sequence
from typing import Any

from stoker._core import Array, ops
from stoker._keras.ops.arguments import as_float, widened

_STIRLING_FROM = 10
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_SERIES_UP_TO = 2


def _zeta_minus_one(k: int, n: int = 100) -> float:
    """With Euler and Maclaurin's formula for the terms from the nth on."""
    tail = n / (k - 1) + 1 / 2 + k / (12 * n) - math.perm(k + 2, 3) / (720 * n**3)
    return math.fsum(i**-k for i in range(2, n)) + float(tail * n**-k)


# Of lgamma(2 + z) / z.
_TAYLOR = (1 - 0.5772156649015329, *((-1) ** k * _zeta_minus_one(k) / k for k in range(2, 28)))
# Takahasi and Mori's double exponential rule, for a function that falls as exp(-v) or faster from 0 on.
_STEPS = [i / 8 for i in range(-30, 34)]
_NODES = [math.exp(t - math.exp(-t)) for t in _STEPS]
_WEIGHTS = [v * (1 + math.exp(-t)) / 8 for t, v in zip(_STEPS, _NODES, strict=True)]


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _stirling_error(x: Array) -> Array:
    return _polynomial(_STIRLING, ops.square(1 / x)) / x


def _lgamma_above_minus_half(x: Array) -> Array:
    is_large = x >= _STIRLING_FROM
    large, small = ops.where(is_large, x, _STIRLING_FROM), ops.where(is_large, 2, x)
    of_large = (large - 0.5) * (ops.log(large) - 1) + (math.log(math.tau) - 1) / 2 + _stirling_error(large)
    # A small one is a whole number of steps from a point near 2.
    whole = ops.stop_gradient(ops.rint(small))
    z = small - whole
    steps_up = ops.ones(z.shape, z.dtype)
    for i in range(2, _STIRLING_FROM):
        steps_up = steps_up * ops.where(whole > i, z + i, 1)
    steps_down = ops.where(whole < 2, ops.log1p(z), 0) + ops.log(abs(ops.where(whole < 1, z, 1)))
    taylor = _TAYLOR if x.dtype.itemsize > 4 else _TAYLOR[:13]
    return ops.where(is_large, of_large, z * _polynomial(taylor, z) + ops.log(steps_up) - steps_down)


def lgamma(x: Any) -> Array:
    wide = widened(x)
    is_reflected = wide < -0.5
    direct = _lgamma_above_minus_half(ops.where(is_reflected, 1 - wide, wide))
    fraction = ops.where(is_reflected, wide - ops.stop_gradient(ops.rint(wide)), 0.5)
    reflected = math.log(math.pi) - ops.log(abs(ops.sin(math.pi * fraction))) - direct
    is_pole = ops.isinf(wide) | (is_reflected & (fraction == 0))
    return ops.where(is_pole, math.inf, ops.where(is_reflected, reflected, direct)).astype(as_float(x).dtype)


def _by_series(a: Array, x: Array) -> Array:
    total = ops.ones(x.shape, x.dtype)
    for i in range(24 if x.dtype.itemsize > 4 else 15, 0, -1):
        total = 1 + total * x / (a + i)
    # The power is split so that neither part overflows.
    rest = ops.exp(a * math.log(_SERIES_UP_TO) - x - _lgamma_above_minus_half(a + 1))
    return ops.power(x / _SERIES_UP_TO, a) * rest * total


def _log_peak(a: Array, x: Array) -> Array:
    """log(x^a exp(-x) / gamma(a)), whose terms for a large `a` would cancel."""
    is_large = a >= _STIRLING_FROM
    large, small = ops.where(is_large, a, _STIRLING_FROM), ops.where(is_large, 1, a)
    excess = (x - large) / large
    is_far_below = excess < -0.5
    log_ratio = ops.where(is_far_below, ops.log(x / large), ops.log1p(ops.where(is_far_below, 0, excess)))
    of_large = large * (log_ratio - excess) + ops.log(large / math.tau) / 2 - _stirling_error(large)
    return ops.where(is_large, of_large, small * ops.log(x) - x - _lgamma_above_minus_half(small))


def _by_quadrature(a: Array, x: Array) -> Array:
    """Integrates the tail that lacks the peak: over t = x exp(-s) below it, or t = x (1 + s) above it."""
    is_below, gap = x < a, ops.where(x < a, a - x, x - a)
    unit = ops.stop_gradient(1 / (gap + ops.sqrt(x)))
    s = unit[..., None] * Array(_NODES, x.dtype)
    below = x[..., None] * (ops.expm1(-s) + s)
    above = a[..., None] * (s - ops.log1p(s)) + ops.log1p(s)
    heights = ops.exp(-gap[..., None] * s - ops.where(is_below[..., None], below, above))
    tail = ops.exp(_log_peak(a, x)) * unit * ops.sum(heights * Array(_WEIGHTS, x.dtype), -1)
    return ops.where(is_below, tail, 1 - tail)


def gammainc(x1: Any, x2: Any) -> Array:
    like = as_float(ops.add(x1, x2))
    a, x = (ops.broadcast_to(Array(given, widened(like).dtype), like.shape) for given in (x1, x2))
    is_regular = (a > 0) & (a < math.inf) & (x >= 0) & (x < math.inf)
    is_small = x <= _SERIES_UP_TO
    shape = ops.where(is_regular, a, 1)
    series = _by_series(shape, ops.where(is_regular & is_small, x, 1))
    quadrature = _by_quadrature(shape, ops.where(is_regular & ~is_small, x, _SERIES_UP_TO))
    limit = ops.where((a >= 0) & (x >= 0) & (a != x), (x > a).astype(x.dtype), math.nan)
    return ops.where(is_regular, ops.where(is_small, series, quadrature), limit).astype(like.dtype)
