"""Sample weights that belong to the rows of a window's target."""

from typing import Any, NamedTuple

from keras.src.backend.common.keras_tensor import KerasTensor

from stoker._arrays.trees import flatten


class WeightedTargets(NamedTuple):
    """A batch of windows with the user's weights, of which there is one for each row of a target."""

    x: Any
    y: Any
    sample_weight: Any


def for_building(batch: Any) -> Any:
    """Keras builds a model without `with_steps_apart`, so it gets weights of a shape that suits any loss."""
    if not isinstance(batch, WeightedTargets):
        return batch
    weights, structure = flatten(batch.sample_weight)
    specs = [KerasTensor((w.shape[0], 1)[: len(w.shape)], w.dtype) for w in weights]
    return batch.x, batch.y, structure.unflatten(specs)


def with_steps_apart(batch: Any, y: Any, prediction: Any) -> tuple[Any, Any]:
    """A loss averages over the last axis. If that is the axis of time, its weights need another after it."""
    if not isinstance(batch, WeightedTargets):
        return y, prediction
    steps = next((w.shape for w in flatten(batch.sample_weight)[0] if w.ndim == 2), None)
    if steps is None or not any(leaf.shape in (steps, (*steps, 1)) for leaf in flatten(prediction)[0]):
        return y, prediction
    leaves, structure = flatten((y, prediction))
    both: Any = structure.unflatten(leaf[..., None] if leaf.shape == steps else leaf for leaf in leaves)
    return both[0], both[1]
