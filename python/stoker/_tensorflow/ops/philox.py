"""Stateless draws and tf.random.Generator, whose numbers are TensorFlow's own.

Philox4x32-10 is from Salmon and others (2011). Its 32-bit words are held in uint64 here.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stoker._core import Array, ops
from stoker._tensorflow import context
from stoker._tensorflow.ops.arguments import TensorLike, dtype_name, integers, same_dtype, tensor
from stoker._tensorflow.replacing import Replacer

_WORD = 2**32 - 1
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_SEEDING_KEY = 0x02461E293EC8F720
_RESERVED = 256  # counts that a generator sets aside for each element


def _times(x: Array, factor: int) -> Array:
    return x * Array(factor, "uint64")


def _philox(low: Array, high: Array, key: Array) -> list[Array]:
    """Four words for each counter, whose halves are `low` and `high`."""
    word = Array(_WORD, "uint64")
    a, b, c, d, keys = low & word, low >> 32, high & word, high >> 32, [key & word, key >> 32]
    for _ in range(10):
        first, second = _times(a, _MULTIPLIERS[0]), _times(c, _MULTIPLIERS[1])
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & word, (first >> 32) ^ d ^ keys[1], first & word
        keys = [(k + Array(step, "uint64")) & word for k, step in zip(keys, _KEY_STEPS, strict=True)]
    return [a, b, c, d]


def _state_of(seed: TensorLike) -> Array:
    """A counter's two halves and a key, as a generator holds them."""
    if (seed := tensor(seed)).shape != (2,) or seed.dtype.kind != "i":
        raise ValueError(f"A stateless seed is two integers, but this is {seed.dtype.name} of {seed.shape}.")
    low, high = seed.astype("int64").astype("uint64")
    a, b, c, d = _philox(low, high, Array(_SEEDING_KEY, "uint64"))
    return ops.stack([ops.zeros((), "uint64"), c | d << 32, a | b << 32])


def _words(state: Array, count: int) -> Array:
    """At least `count`, in rows of four."""
    low = state[0] + ops.arange(-(-count // 4), dtype="uint64")
    return ops.stack(_philox(low, state[1] + (low < state[0]).astype("uint64"), state[2]), 1)


def _fractions(words: Array) -> Array:
    return (words & (2**23 - 1)).astype("float32") / 2**23


def _shaped(values: Array, shape: list[int]) -> Array:
    return values.flatten()[: math.prod(shape)].reshape(shape)


def _require(dtype: Any, *known: str) -> str:
    if (name := dtype_name(dtype)) not in known:
        raise NotImplementedError(f"Stoker draws only {' and '.join(known)} here. Cast the result.")
    return name


def _normal(state: Array, shape: Any, mean: TensorLike, deviation: TensorLike, dtype: Any) -> Array:
    """By Box and Muller's method."""
    _require(dtype, "float32")
    pairs = _fractions(_words(state, math.prod(shape := integers(shape)))).reshape(-1, 2)
    radii, angles = ops.sqrt(-2 * ops.log(ops.maximum(pairs[:, :1], 1e-7))), 2 * math.pi * pairs[:, 1]
    x = _shaped(radii * ops.stack([ops.sin(angles), ops.cos(angles)], 1), shape)
    x, mean, deviation = same_dtype(x, mean, deviation)
    return x * deviation + mean


def _uniform(state: Array, shape: Any, low: TensorLike, high: TensorLike, dtype: Any) -> Array:
    words = _shaped(_words(state, math.prod(shape := integers(shape))), shape)
    if _require(dtype, "float32", "int32") == "float32":
        x, low, high = same_dtype(_fractions(words), low, 1 if high is None else high)
        return x * (high - low) + low
    if low is None and high is None:
        return words.astype("int32")
    if high is None:
        raise ValueError("Integers need a maxval.")
    low, high = (tensor(end, "int32").astype("int64") for end in (low, high))
    if not (is_empty := low >= high).is_traced and is_empty:
        raise ValueError(f"minval must be below maxval, but they are {low} and {high}.")
    return (low + words.astype("int64") % (high - low)).astype("int32")


def stateless_normal(shape: Any, seed: TensorLike, mean: Any, deviation: Any, dtype: Any) -> Array:
    return _normal(_state_of(seed), shape, mean, deviation, dtype)


def stateless_uniform(shape: Any, seed: TensorLike, low: Any, high: Any, dtype: Any) -> Array:
    return _uniform(_state_of(seed), shape, low, high, dtype)


def _advanced(generator: Any, shape: Any) -> Array:
    """Gives the state as it was."""
    state = Array(generator.state).astype("uint64")
    low = state[0] + Array(_RESERVED * math.prod(integers(shape)), "uint64")
    generator.state.assign(
        ops.stack([low, state[1] + (low < state[0]).astype("uint64"), state[2]]).astype("int64")
    )
    return state


def _generator_normal(
    self: Any, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", name: Any = None
) -> Array:
    return _normal(_advanced(self, shape), shape, mean, stddev, dtype)


def _generator_uniform(
    self: Any, shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", name: Any = None
) -> Array:
    return _uniform(_advanced(self, shape), shape, minval, maxval, dtype)


def _either(original: Callable[..., Any], own: Callable[..., Array]) -> Callable[..., Any]:
    @functools.wraps(original)
    def draw(generator: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = context.holds((args, kwargs), context.OWN_TYPES) or (
            context.is_recording() and not context.runs_once()
        )
        is_philox = generator.algorithm == tf.random.Algorithm.PHILOX.value
        return (own if is_ours and is_philox and context.executing_eagerly() else original)(
            generator, *args, **kwargs
        )

    return draw


def install(replace: Replacer) -> None:
    for name, own in {"normal": _generator_normal, "uniform": _generator_uniform}.items():
        replace.attribute(tf.random.Generator, name, _either(getattr(tf.random.Generator, name), own))
