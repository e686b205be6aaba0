"""keras.random. A drawn seed is the engine's key."""

import contextlib
from collections.abc import Iterator
from typing import Any

from keras.src.backend.common import global_state, standardize_dtype
from keras.src.random.seed_generator import SeedGenerator as SeedGenerator
from keras.src.random.seed_generator import draw_seed as draw_seed
from keras.src.random.seed_generator import make_default_seed as make_default_seed

from stoker._core import Array, ops, random


@contextlib.contextmanager
def using_global_seeds(seeds: Any) -> Iterator[None]:
    """In this thread, draws that have no seed of their own take theirs from the SeedGenerator `seeds`."""
    usual = global_state.get_global_attribute("global_seed_generator")
    global_state.set_global_attribute("global_seed_generator", seeds)
    try:
        yield
    finally:
        global_state.set_global_attribute("global_seed_generator", usual)


def seed_dtype() -> str:
    return "uint32"


def _key(seed: Any) -> Any:
    return seed if isinstance(seed, Array) else draw_seed(seed)


def _scaled(values: Array, factor: Any, offset: Any) -> Array:
    return Array(values * factor + offset, values.dtype)


def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None) -> Array:
    x = _scaled(random.uniform(_key(seed), shape, standardize_dtype(dtype)), maxval - minval, minval)
    # Rounding may reach the end that is excluded. The other end lacks just that share.
    return ops.where(x == Array(maxval, x.dtype), Array(minval, x.dtype), x)


def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Array:
    return _scaled(random.normal(_key(seed), shape, standardize_dtype(dtype)), stddev, mean)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Array:
    return _scaled(random.truncated_normal(_key(seed), shape, standardize_dtype(dtype)), stddev, mean)


def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Array:
    if type(minval) is type(maxval) is int and minval < maxval:
        Array([minval, maxval - 1], standardize_dtype(dtype))  # raises if they do not fit
    return random.randint(_key(seed), shape, minval, maxval, standardize_dtype(dtype))


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Any = None) -> Array:
    return random.categorical(_key(seed), logits, num_samples).astype(standardize_dtype(dtype))


def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Array:
    return random.shuffle(_key(seed), x, axis)


def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Array:
    x = Array(inputs)
    if noise_shape is not None:
        first = x.ndim - len(noise_shape)
        noise_shape = [
            x.shape[first + i] if extent is None else extent for i, extent in enumerate(noise_shape)
        ]
    return random.dropout(_key(seed), x, rate, noise_shape)


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Array:
    return random.gamma(_key(seed), shape, alpha, standardize_dtype(dtype))


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Array:
    return random.beta(_key(seed), shape, alpha, beta, standardize_dtype(dtype))


def binomial(shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None) -> Array:
    return random.binomial(_key(seed), shape, counts, probabilities, standardize_dtype(dtype))
