"""What a device can do at best."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stoker import _core
from stoker._arrays.devices import device as device_scope
from stoker._core import Array, ops

_LONG_ENOUGH = 0.005


class Peak(NamedTuple):
    flops: float  # a second, in float32
    bytes: float  # a second, from whichever of its memory and its caches reads faster


_best: dict[object, Peak] = {}


def _best_rate(operation: Callable[[Array], Array], cost: Callable[[int], int], largest: int) -> float:
    """Over square matrices that double until one takes long enough, or does not fit."""
    best, side, seconds = 0.0, 64, 0.0
    try:
        while side <= largest and seconds < _LONG_ENOUGH:
            x, seconds = ops.ones((side, side), "float32"), float("inf")
            for _ in range(3):
                _core.synchronize()
                start = time.perf_counter()
                operation(x)
                _core.synchronize()
                seconds = min(seconds, time.perf_counter() - start)
            best, side = cost(side) / seconds, 2 * side
    except _core.OutOfMemoryError:
        pass
    return best


def _fastest_square() -> Callable[[Array], Array]:
    """In the precision that Keras' steps have."""

    def square(arrays: Sequence[Array]) -> list[Array]:
        _core.prefer_tf32()
        return [arrays[0] @ arrays[0]]

    program = functools.cache(lambda shape: _core.Program(square, [_core.Spec(shape, "float32")]))
    return lambda x: program(x.shape)([x])[0]


def peak_of(device: str) -> Peak:
    """A busy or cold machine can only lower a measurement, so the best so far with these settings counts."""
    now = _core.settings()
    key = (device, now.threads, now.simd, now.tf32)
    known, is_cpu = _best.get(key, Peak(0, 0)), device == "cpu"
    with device_scope(device):
        flops = (
            _core.measure_cpu_peak() if is_cpu else _best_rate(_fastest_square(), lambda n: 2 * n**3, 8192)
        )
        traffic = _best_rate(lambda x: ops.sum(x, 1), lambda n: 4 * n * n, 2048 if is_cpu else 8192)
    _best[key] = Peak(max(flops, known.flops), max(traffic, known.bytes))
    return _best[key]
