"""A model with its data."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Workload:
    model: Any
    x: np.ndarray
    y: np.ndarray
    learned_loss: float  # four epochs end below this
    batch_size: int = 32

    @property
    def steps(self) -> int:
        return -(-len(self.x) // self.batch_size)

    def first(self, steps: int) -> Self:
        rows = slice(steps * self.batch_size)
        return dataclasses.replace(self, x=self.x[rows], y=self.y[rows])

    def predict(self) -> None:
        self.model.predict(self.x, self.batch_size, verbose=0)

    def fit(self, **options: Any) -> float:
        """Runs an epoch, and returns its loss."""
        history = self.model.fit(self.x, self.y, batch_size=self.batch_size, **{"verbose": 0, **options})
        return float(history.history["loss"][-1])


@dataclass(frozen=True)
class OneAtATime(Workload):
    """A Python loop around train_on_batch."""

    batch_size: int = 1

    def fit(self, **options: Any) -> float:
        for x, y in zip(self.x, self.y, strict=True):
            loss = self.model.train_on_batch(x[None], y[None])
        return float(loss)
