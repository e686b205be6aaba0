"""Layers of Stoker's own. They use only keras.ops, so they work under any backend."""

from typing import Any

from keras.src import ops, random
from keras.src.layers import Layer
from keras.src.saving import register_keras_serializable

__all__ = ["RandomRoll"]


@register_keras_serializable("stoker")
class RandomRoll(Layer):
    """Shifts its input circularly by a random amount in training, and does nothing in inference.

    To load a model with this layer under another backend, import `stoker.layers` first.

    Args:
        axis: The axis to shift along. It cannot be the batch's.
        max_shift: The largest shift in either direction. By default any shift is equally likely.
        per_sample: Whether each sample gets a shift of its own, or the whole batch gets one.
        seed: An integer that makes the shifts repeatable.
        **kwargs: What every Keras layer takes, such as `name`.

    Example:
        >>> roll = sk.layers.RandomRoll(axis=1, max_shift=1)
        >>> rolled = roll(np.array([[1, 2, 3, 4]]), training=True)
        >>> rolled.tolist()[0] in ([2, 3, 4, 1], [1, 2, 3, 4], [4, 1, 2, 3])
        True
    """

    def __init__(
        self,
        axis: int,
        max_shift: int | None = None,
        per_sample: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if max_shift is not None and (not isinstance(max_shift, int) or max_shift < 0):
            raise ValueError(
                f"RandomRoll: max_shift is {max_shift!r}, but must be None or a whole number of at least 0."
            )
        self.axis, self.max_shift, self.per_sample, self.seed = axis, max_shift, per_sample, seed
        self.seed_generator = random.SeedGenerator(seed)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not 0 < abs(self.axis) < len(input_shape):
            raise ValueError(
                f"RandomRoll: axis {self.axis} is not one of a sample's, in inputs of shape {input_shape}."
            )

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training:
            return inputs
        shape = ops.shape(inputs)
        axis = self.axis % len(shape)
        low, high = (0, shape[axis]) if self.max_shift is None else (-self.max_shift, self.max_shift + 1)
        shifts = random.randint((shape[0] if self.per_sample else 1, 1), low, high, seed=self.seed_generator)
        sources = ops.mod(ops.arange(shape[axis]) - shifts, shape[axis])
        spread = [-1, *[1] * (axis - 1), shape[axis], *[1] * (len(shape) - axis - 1)]
        return ops.take_along_axis(inputs, ops.reshape(sources, spread), axis)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {
            "axis": self.axis,
            "max_shift": self.max_shift,
            "per_sample": self.per_sample,
            "seed": self.seed,
        }
        return {**super().get_config(), **own}
