"""Before 3.16, Keras has no place for a backend's own layer normalisation."""

from collections.abc import Callable
from typing import Any

from keras.src.backend import config

from stoker._core import Array, parts


def from_the_engine(original: Callable[..., Any]) -> Callable[..., Any]:
    def normalize(
        x: Any,
        gamma: Any = None,
        beta: Any = None,
        axis: Any = -1,
        epsilon: Any = None,
        rms_scaling: bool = False,
    ) -> Any:
        if rms_scaling:
            return original(x, gamma, beta, axis, epsilon, rms_scaling)
        given = Array(x)
        wide = given if given.dtype == "float64" else given.astype("float32")
        epsilon = config.epsilon() if epsilon is None else epsilon
        return parts.layer_norm(wide, axis, gamma, beta, epsilon).astype(given.dtype)

    return normalize
