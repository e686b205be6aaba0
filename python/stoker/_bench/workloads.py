"""The reference workloads. Only KERAS_BACKEND and the options of `compile` differ between runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker import _fashion_mnist

BATCH_SIZE = 32


@dataclass(frozen=True)
class Workload:
    model: Any
    x: np.ndarray
    y: np.ndarray
    learned_loss: float  # four epochs end below this

    @property
    def steps(self) -> int:
        return -(-len(self.x) // BATCH_SIZE)

    def fit(self, **options: Any) -> float:
        """Runs an epoch, and returns its loss."""
        history = self.model.fit(self.x, self.y, batch_size=BATCH_SIZE, **{"verbose": 0, **options})
        return float(history.history["loss"][-1])


def mlp(**options: Any) -> Workload:
    """784-128-10 on Fashion-MNIST."""
    from keras import Input, Sequential, layers

    images, labels = _fashion_mnist.load()[0]
    model = Sequential(
        [Input((28, 28)), layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return Workload(model, images / np.float32(255), labels.astype("int32"), 0.35)


def tabular(**options: Any) -> Workload:
    """20-64-64-1 regression."""
    from keras import Input, Sequential, layers

    x = np.random.default_rng(0).normal(size=(64000, 20)).astype("float32")
    model = Sequential([Input((20,)), layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"], **options)
    return Workload(model, x, np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3], 0.02)


WORKLOADS: dict[str, Callable[..., Workload]] = {"mlp": mlp, "tabular": tabular}
