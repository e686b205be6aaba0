"""What the epoch loop needs from any kind of data."""

import abc
import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from keras.src.backend import config

from stoker import _core
from stoker._arrays.trees import Structure

Batch = tuple[list[_core.Array], Structure]

NO_BATCHES = (
    "The data has no batches. If it is a generator, it may have been used up: make it repeat and pass the "
    "number of steps, or use a PyDataset."
)


class Lanes(NamedTuple):
    """A batch of stateful windows, in which each row follows a series of its own."""

    resets: Any  # for each row, whether its recurrent state must be reset first
    in_use: Any  # for each row, whether it holds a real window. None if all rows always do.
    data: Any


@dataclass(frozen=True)
class Options:
    """The arguments of fit, evaluate or predict that say how to batch."""

    batch_size: Any = None
    steps: Any = None
    shuffle: Any = False
    class_weight: Any = None
    seed: int = 0
    mode: str = "test"  # of the step that takes the batches

    @property
    def is_training(self) -> bool:
        return self.mode == "train"


def positive(value: Any, name: str) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} is {value!r}, but must be a whole number of at least 1.")
    return operator.index(value)


def limited_steps(steps: Any, batches: int | None) -> int | None:
    """The steps that an epoch is cut to, if any."""
    wanted = None if steps is None else positive(steps, "The number of steps")
    if (most := config.max_steps_per_epoch()) and most < (wanted or batches or most + 1):
        warnings.warn(f"KERAS_MAX_STEPS_PER_EPOCH limits each epoch to {most} steps.", stacklevel=2)
        return int(most)
    return wanted


def require_same_data(saved: dict[str, Any], given: dict[str, Any]) -> None:
    if saved != given:
        before, now = (", ".join(f"{name}={value}" for name, value in d.items()) for d in (saved, given))
        raise ValueError(f"it was trained with {before}, but fit was given {now}")


class Source(abc.ABC):
    """Batches, epoch after epoch."""

    steps_per_epoch: int | None
    steps_taken: int  # in this epoch
    given: Any = None  # the user's object that makes the batches, if there is one
    is_stateful = False  # whether it gives Lanes
    runs_users_code = False  # to make a batch
    # Whether the user's code runs between steps. It may change the data, so nothing is copied or read ahead.
    is_watched = False

    @abc.abstractmethod
    def example(self) -> Any:
        """A batch, or symbolic tensors like one, to build the model from."""

    @abc.abstractmethod
    def typical_specs(self) -> tuple[Structure, list[_core.Spec]]:
        """Of one of the batches. It moves nothing on."""

    def refresh(self) -> None:  # noqa: B027
        """The user's code has run, so a copy of the data may be out of date."""

    @abc.abstractmethod
    def start_epoch(self, order: int = 0) -> None:
        """`order` picks the shuffle."""

    def end_epoch(self) -> None:  # noqa: B027
        """For data that changes from one epoch to the next."""

    @abc.abstractmethod
    def rewind(self) -> None:
        """Makes the next epoch start at the first batch, even if this one stopped short."""

    def close(self) -> None:  # noqa: B027
        """Stops any workers."""

    @abc.abstractmethod
    def has_more(self) -> bool:
        """Whether the epoch has another step."""

    @abc.abstractmethod
    def peek(self) -> Batch:
        """The next step's batch."""

    def next_specs(self) -> tuple[Structure, list[_core.Spec]]:
        arrays, structure = self.peek()
        return structure, _core.specs_of(arrays)

    def next_rows(self) -> list[int] | None:
        """Where that batch's rows are in the user's data, if that is known."""
        return None

    @abc.abstractmethod
    def take(self) -> Batch:
        """That batch, and moves on."""

    @abc.abstractmethod
    def feed(self, program: _core.Program) -> list[_core.Array]:
        """Runs `program` on that batch, and moves on."""

    @abc.abstractmethod
    def mark(self) -> Callable[[], None]:
        """A function that comes back here, until the next mark."""

    @abc.abstractmethod
    def place(self) -> dict[str, Any]:
        """What another process needs to `resume` here."""

    @abc.abstractmethod
    def resume(self, place: dict[str, Any]) -> None:
        """Goes on to `place` from the start of the first epoch."""

    @abc.abstractmethod
    def identity(self) -> Any:
        """What to know the data by, at a bounded cost. It reads no batch."""
