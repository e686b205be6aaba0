"""tf.random. It draws from Keras' global seed generator, which steps advance and checkpoints hold."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random import seed_generator

from stoker._arrays.guard.frames import module_of, outwards
from stoker._core import Array, ops, random
from stoker._keras.ops import random as keras_random
from stoker._tensorflow.ops.arguments import TensorLike, dtype_name, floats, integers, same_dtype, tensor
from stoker._tensorflow.ops.image import images

_set_seed = tf.random.set_seed
# These call what TensorFlow would make a graph of: a step, or the body of a loop.
_GRAPH_CALLERS = (
    "stoker._arrays.compiled",
    "stoker._keras.training",
    "stoker._keras.ops",
    "stoker._tensorflow.ops.control_flow",
)


class _Global:
    is_seeded = False
    draws = 0


def _keys_of_this_graph() -> dict[int, Array]:
    """They hang on its frame, and so end with it."""
    for inner, outer in itertools.pairwise(outwards(sys._getframe())):
        if module_of(outer).startswith(_GRAPH_CALLERS):
            keys: dict[int, Array] = inner.f_locals.setdefault("__stoker_keys__", {})
            return keys
    return {}


def key(seed: int | None) -> Array:
    """For one draw. As in a graph, the draws of one step that have the same `seed` are alike."""
    _Global.draws += 1
    shared = seed_generator.global_seed_generator()
    if seed is None:
        return Array(shared.next())
    if seed not in (keys := _keys_of_this_graph()):
        kept = Array([_Global.is_seeded, 1], "uint32")
        keys[seed] = Array(shared.next()) * kept + Array([(seed + 1) * 1_000_003 % 2**32, 0], "uint32")
    return keys[seed]


def draws_so_far() -> int:
    return _Global.draws


def set_seed(seed: int | None) -> None:
    _set_seed(seed)
    _Global.is_seeded = seed is not None
    # keras.utils.set_random_seed has replaced the generator already.
    if seed is not None and not module_of(sys._getframe(1)).startswith("keras."):
        seeded = seed_generator.SeedGenerator(seed % 2**31)
        global_state.set_global_attribute(seed_generator.GLOBAL_SEED_GENERATOR, seeded)


def _spread(draw: Callable[..., Array]) -> Callable[..., Array]:
    def scaled(shape: Any, mean: TensorLike, deviation: TensorLike, dtype: Any, seed: Any) -> Array:
        x = draw(key(seed), integers(shape), dtype_name(dtype))
        x, mean, deviation = same_dtype(x, mean, deviation)
        return x * deviation + mean

    return scaled


normal, truncated_normal = _spread(random.normal), _spread(random.truncated_normal)


def uniform(shape: Any, low: TensorLike, high: TensorLike, dtype: Any, seed: Any) -> Array:
    shape, dtype = integers(shape), dtype_name(dtype)
    if "int" not in dtype:
        x, low, high = same_dtype(random.uniform(key(seed), shape, dtype), low, 1 if high is None else high)
        return x * (high - low) + low
    if high is None:
        raise ValueError(f"random.uniform: {dtype} needs a maxval.")
    low, high = tensor(low, dtype), tensor(high, dtype)
    if not (is_empty := low >= high).is_traced and is_empty:
        raise ValueError(f"random.uniform: minval must be below maxval, but they are {low} and {high}.")
    return random.randint(key(seed), shape, low, high, dtype)


def gamma(shape: Any, alpha: Any, rate: Any, dtype: Any, seed: Any) -> Array:
    alpha, rate = tensor(alpha, dtype), tensor(1 if rate is None else rate, dtype)
    shape = (*integers(shape), *(alpha + rate).shape)
    return ops.maximum(
        random.gamma(key(seed), shape, alpha, dtype_name(dtype)) / rate, np.finfo(alpha.dtype).tiny
    )


def categorical(logits: TensorLike, count: Any, dtype: Any, seed: Any) -> Array:
    return random.categorical(key(seed), floats(logits), int(count)).astype(dtype_name(dtype or "int64"))


def shuffle(x: TensorLike, seed: Any) -> Array:
    return random.shuffle(key(seed), x, 0) if (x := tensor(x)).ndim else x


def dropout(x: TensorLike, rate: Any, noise_shape: Any, seed: Any) -> Array:
    x = floats(x)
    if isinstance(rate, int | float) and not 0 <= rate < 1:
        raise ValueError(f"dropout: the rate is {rate}, but must be in [0, 1).")
    if noise_shape is not None:
        noise_shape = [n if n is None else int(n) for n in noise_shape]
    return keras_random.dropout(
        x, rate if isinstance(rate, float) else tensor(rate, x.dtype), noise_shape, key(seed)
    )


def crop(x: TensorLike, size: Any, seed: Any) -> Array:
    x, size = tensor(x), integers(size)
    room = [extent - wanted for extent, wanted in zip(x.shape, size, strict=True)]
    if min(room) < 0:
        raise ValueError(f"random_crop: a tensor of shape {x.shape} has no part of {size}.")
    return ops.dynamic_slice(x, random.randint(key(seed), [x.ndim], 0, Array(room) + 1, "int32"), size)


def flip(axis: int) -> Callable[[Any, Any], Array]:
    def flipped(value: TensorLike, seed: Any) -> Array:
        x = images(value)
        return ops.where(uniform((*x.shape[:-3], 1, 1, 1), 0, 1, "float32", seed) < 0.5, ops.flip(x, axis), x)

    return flipped


def by_a_factor(adjust: Callable[[Any, Array], Array]) -> Callable[..., Array]:
    return lambda x, low, high, seed: adjust(x, uniform((), low, high, "float32", seed))


def by_a_shift(adjust: Callable[[Any, Array], Array]) -> Callable[..., Array]:
    return lambda x, most, seed: by_a_factor(adjust)(x, -most, most, seed)
