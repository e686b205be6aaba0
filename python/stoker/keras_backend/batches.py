"""Runs a step over an epoch's batches, some steps at a time."""

import abc
import time
from typing import Any

import numpy as np

from stoker.keras_backend.steps import Outputs, Step


class Batches(abc.ABC):
    steps_per_epoch: int | None
    _kept: list[list[np.ndarray]] | None = None

    @abc.abstractmethod
    def example(self) -> Any:
        """A batch, or symbolic tensors like one, to build the model from."""

    @abc.abstractmethod
    def start_epoch(self, step: Step, order: int = 0) -> None:
        """`order` picks the shuffle."""

    @abc.abstractmethod
    def compile(self, step: Step) -> None:
        """Makes `step.latest` the program for these batches, and runs nothing."""

    @abc.abstractmethod
    def has_more(self) -> bool:
        """Whether the epoch has another step."""

    @abc.abstractmethod
    def rewind(self) -> None:
        """Makes the next epoch start at the first batch, even if this one stopped short."""

    @abc.abstractmethod
    def _run_one(self) -> Outputs:
        """Hands the next batch to the step, from Python."""

    def run(self, steps: int, seconds: float) -> int:
        """Runs at least one step and at most `steps`, until `seconds` have passed. Returns how many."""
        deadline = time.perf_counter() + seconds
        done = 0
        while done < steps and self.has_more():
            self._latest = self._run_one()
            if self._kept is not None:
                self._kept.append([np.atleast_1d(output.numpy()) for output in self._latest[0]])
            done += 1
            if time.perf_counter() >= deadline:
                break
        return done

    def end_training_epoch(self) -> None:  # noqa: B027
        """For data that changes from one to the next."""

    def outputs(self) -> Outputs:
        """Those of the latest step."""
        return self._latest

    def keep_outputs(self) -> None:
        """Starts collecting for `joined_outputs`."""
        self._kept = []

    def joined_outputs(self) -> Any:
        """The outputs of all steps, as NumPy arrays joined along their first axis."""
        if not self._kept:
            raise ValueError("The data has no batches. Give at least one.")
        return self._latest[1].unflatten([np.concatenate(parts) for parts in zip(*self._kept, strict=True)])
