"""Runs a step over an epoch's batches, some steps at a time."""

import abc
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker import _core
from stoker._trees import Structure, flatten
from stoker.keras_backend.steps import Outputs, Step


def numbers_by_name(structure: Structure, series: list[np.ndarray | None]) -> dict[str, np.ndarray]:
    """The logs that are single numbers. None stands for one that is not."""
    names = ("/".join(map(str, path)) or "loss" for path in structure.paths())
    return {name: values for name, values in zip(names, series, strict=True) if values is not None}


def require_same_data(saved: dict[str, Any], given: dict[str, Any]) -> None:
    if saved != given:
        before, now = (", ".join(f"{name}={value}" for name, value in d.items()) for d in (saved, given))
        raise ValueError(f"it was trained with {before}, but fit was given {now}")


class Batches(abc.ABC):
    steps_per_epoch: int | None
    step: Step  # of the epoch under way
    # Takes the next step in place of the usual one. It gives the usual outputs, and `extras`.
    substitute: Step | None = None
    extras: dict[str, _core.Array]
    _kept: list[list[np.ndarray]] | None = None
    _recent: deque[list[_core.Array]] | None = None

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
    def steps_taken(self) -> int:
        """In this epoch."""

    @abc.abstractmethod
    def peek(self) -> Outputs:
        """The next step's batch."""

    @abc.abstractmethod
    def next_rows(self) -> list[int] | None:
        """Where that batch's rows are in the user's data, if that is known."""

    @abc.abstractmethod
    def mark(self) -> Callable[[], None]:
        """Compiles the next step. Returns a function that comes back here, until the next mark."""

    @abc.abstractmethod
    def place(self) -> dict[str, Any]:
        """What another process needs to `resume` here."""

    @abc.abstractmethod
    def resume(self, place: dict[str, Any]) -> None:
        """Goes on to `place` from the start of the first epoch, and compiles the step."""

    @abc.abstractmethod
    def _run_one(self, substitute: Step | None) -> Outputs:
        """Hands the next batch to the step, from Python."""

    def run(self, steps: int, seconds: float) -> int:
        """Runs at least one step and at most `steps`, until `seconds` have passed. Returns how many."""
        deadline = time.perf_counter() + seconds
        done = 0
        if self._recent is not None:
            self._recent.clear()
        while done < steps and self.has_more():
            substitute, self.substitute = self.substitute, None
            self._latest = self._run_one(substitute)
            if substitute is not None:
                both: Any = self._latest[1].unflatten(self._latest[0])
                usual, self.extras = both
                self._latest = flatten(usual)
            if self._kept is not None:
                self._kept.append([np.atleast_1d(output.numpy()) for output in self._latest[0]])
            if self._recent is not None:
                self._recent.append(self._latest[0])
            done += 1
            if substitute is not None or time.perf_counter() >= deadline:
                break
        return done

    def resumes_exactly(self) -> bool:
        return True

    def end_training_epoch(self) -> None:  # noqa: B027
        """For data that changes from one to the next."""

    def outputs(self) -> Outputs:
        """Those of the latest step."""
        return self._latest

    def keep_logs(self) -> None:
        """Starts collecting for `recent_logs`."""
        self._recent = deque()

    def recent_logs(self, steps: int) -> dict[str, np.ndarray]:
        """For each of the `steps` that the latest `run` took."""
        by_output = zip(*(self._recent or ()), strict=True)
        series = [
            np.array(_core.to_log_values(outputs)) if outputs[0].ndim == 0 else None for outputs in by_output
        ]
        return numbers_by_name(self._latest[1], series)

    def keep_outputs(self) -> None:
        """Starts collecting for `joined_outputs`."""
        self._kept = []

    def joined_outputs(self) -> Any:
        """The outputs of all steps, as NumPy arrays joined along their first axis."""
        if not self._kept:
            raise ValueError("The data has no batches. Give at least one.")
        return self._latest[1].unflatten([np.concatenate(parts) for parts in zip(*self._kept, strict=True)])
