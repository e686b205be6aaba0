"""tf.random. Its seeds are variables, so a compiled step draws anew each time and a checkpoint holds them."""

import sys

import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.random import seed_generator

from stoker._arrays.guard.frames import is_library, module_of, outwards
from stoker._core import Array

_set_seed = tf.random.set_seed


def key(seed: int | None) -> Array:
    """For one draw. As in a graph, each call in the source that has a `seed` has a sequence of its own."""
    shared = seed_generator.global_seed_generator()
    if seed is None:
        return Array(shared.next())
    frame = next(f for f in outwards(sys._getframe()) if not is_library(module_of(f)) or f.f_back is None)
    sequences, site = vars(shared).setdefault("_of_tf_ops", {}), (seed, frame.f_code, frame.f_lasti)
    if site not in sequences:
        sequences[site] = seed_generator.SeedGenerator(_mixed(seed, vars(shared).get("_tf_seed", 0)))
    return Array(sequences[site].next())


def _mixed(seed: int, global_seed: int) -> int:
    return (seed * 1_000_003 + global_seed) % 2**31


def set_seed(seed: int | None) -> None:
    _set_seed(seed)
    # keras.utils.set_random_seed has replaced the generator already.
    if seed is None or module_of(sys._getframe(1)).startswith("keras."):
        return
    seeded = seed_generator.SeedGenerator(seed % 2**31)
    seeded._tf_seed = seed
    global_state.set_global_attribute(seed_generator.GLOBAL_SEED_GENERATOR, seeded)
