"""The parts of tensorflow.keras.backend that cannot run as Keras wrote them."""

from collections.abc import Callable
from typing import Any

from keras.src.backend.config import epsilon, floatx

from stoker._core import Array, ops, parts
from stoker._tensorflow.ops import random
from stoker._tensorflow.ops.arguments import TensorLike, dtype_name, floats, tensor


def drawing(draw: Callable[..., Array]) -> Callable[..., Array]:
    """Keras would take a seed from NumPy, which a compiled step does only once."""
    return lambda shape, first, second, dtype, seed: draw(shape, first, second, dtype or floatx(), seed)


def random_bernoulli(shape: Any, chance: Any, dtype: Any, seed: Any) -> Array:
    dtype = dtype_name(dtype or floatx())
    return ops.less_equal(random.uniform(shape, 0, 1, dtype, seed), chance).astype(dtype)


def ctc_batch_cost(labels: TensorLike, chances: TensorLike, lengths: Any, label_lengths: Any) -> Array:
    """Keras would go by way of a sparse tensor. The blank is the last class."""
    logits = ops.log(floats(chances) + epsilon())
    lengths, label_lengths = (ops.squeeze(tensor(x), -1).astype("int32") for x in (lengths, label_lengths))
    return parts.ctc_loss(
        logits, lengths, tensor(labels).astype("int32"), label_lengths, logits.shape[-1] - 1
    )[:, None]
