"""Lets keras.utils.set_random_seed reach a model that exists already, such as one that was loaded.

Keras draws a layer's seeds as it is made. A later call counts for a model too, unless other models' layers
have been made since: it was then meant for those.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class SeedCall:
    seed: int
    has_new_layers: bool = False


latest: SeedCall | None = None


def noting_the_call(set_random_seed: Callable[[int], None]) -> Callable[[int], None]:
    def set_and_note(seed: int) -> None:
        global latest
        set_random_seed(seed)
        latest = SeedCall(seed)

    return set_and_note


def note_new_layer(layer: Any) -> SeedCall | None:
    # A model may be no more than a view of another's layers.
    if latest and not hasattr(type(layer), "fit"):
        latest.has_new_layers = True
    return latest


def apply_latest(model: Any) -> None:
    """Gives the model's order of rows, and its layers that have no seed of their own, new seeds."""
    if (call := latest) is None or model._seed_call_heeded is call:
        return
    model._seed_call_heeded = call
    layers = model._flatten_layers()
    if call.has_new_layers and not any(layer._seed_call is call for layer in layers):
        return
    seeds = random.Random(f"stoker {call.seed}")
    if model._seed_call is not call:
        model._shuffle_seed, model._epochs_begun = seeds.getrandbits(30), 0
    for layer in layers:
        for generator in layer._seed_generators if layer._seed_call is not call else ():
            if generator._initial_seed is None:
                generator.state.assign([seeds.getrandbits(30), 0])
        layer._seed_call = call
