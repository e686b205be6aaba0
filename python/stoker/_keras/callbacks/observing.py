"""Lets an observer run a model, and read data, in the middle of fit without changing its course."""

import contextlib
import copy
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDataset

from stoker._keras.callbacks.training_state import Undo, variables_of
from stoker._keras.feeding.random_state import random_state, set_random_state
from stoker._keras.ops.random import using_global_seeds
from stoker._keras.training.steps import Step

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


@contextlib.contextmanager
def leaving_the_run_as_it_was(model: Any, step: Step, seeds: Any) -> Iterator[None]:
    """Evaluating resets the epoch's metrics, and any call may move recurrent states and random numbers on.

    Meanwhile `seeds` is Keras' global seed generator.
    """
    groups = variables_of(model, step)
    del groups["optimizers"]
    undo = Undo([variable for group in groups.values() for variable in group if not variable.trainable])
    of_run, drawn = set(undo), random_state()
    torch = sys.modules.get("torch")  # a DataLoader draws at each pass
    try:
        with undo.watching(), using_global_seeds(seeds), contextlib.ExitStack() as stack:
            if torch:
                stack.enter_context(torch.random.fork_rng(devices=[]))
            yield
    finally:
        # What else was assigned is the observer's own.
        undo.restore(lambda variable: id(variable) in of_run or variable.name == "seed_generator_state")
        set_random_state(drawn)


def without_effects(dataset: PyDataset) -> PyDataset:
    """A view of one that fit is reading. Its hooks are not called, and its random generators are copies."""
    view = copy.copy(dataset)
    own = vars(view)
    own.update({name: copy.deepcopy(value) for name, value in own.items() if isinstance(value, _GENERATORS)})
    own.update(on_epoch_begin=lambda: None, on_epoch_end=lambda: None)
    return view


def shuffles_itself(data: Any) -> bool:
    """Whether a pass over this tf.data.Dataset or DataLoader changes the next one."""
    if hasattr(data, "_inputs"):
        return hasattr(data, "_reshuffle_each_iteration") or any(map(shuffles_itself, data._inputs()))
    return bool(getattr(data, "generator", None) or getattr(data, "persistent_workers", False))
