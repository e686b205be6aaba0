"""Runs a compiled step over an epoch's batches, some steps at a time."""

import abc
import functools
import itertools
import operator
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras.src.backend import config
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.trainers.epoch_iterator import EpochIterator

from stoker import _core
from stoker._programs import Programs
from stoker._trees import Structure, flatten_arrays
from stoker.keras_backend.array_data import ArrayData

_DEFAULT_BATCH_SIZE = 32


class Batches(abc.ABC):
    steps_per_epoch: int | None

    @abc.abstractmethod
    def example(self) -> Any:
        """A batch, or symbolic tensors like one, to build the model from."""

    @abc.abstractmethod
    def start_epoch(self, step: Programs, order: int = 0) -> None:
        """`order` picks the shuffle."""

    @abc.abstractmethod
    def has_more(self) -> bool:
        """Whether the epoch has another step."""

    @abc.abstractmethod
    def run(self, steps: int, seconds: float) -> int:
        """Runs at least one step and at most `steps`, until `seconds` have passed. Returns how many."""

    @abc.abstractmethod
    def outputs(self) -> tuple[list[_core.Array], Structure]:
        """Those of the latest step."""

    @abc.abstractmethod
    def rewind(self) -> None:
        """Makes the next epoch start at the first batch, even if this one stopped short."""

    @abc.abstractmethod
    def keep_outputs(self) -> None:
        """Starts collecting for `joined_outputs`."""

    @abc.abstractmethod
    def joined_outputs(self) -> Any:
        """The outputs of all steps, as NumPy arrays joined along their first axis."""


def _positive(value: Any, name: str) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} is {value!r}, but must be a whole number of at least 1.")
    return operator.index(value)


class ArrayBatches(Batches):
    """The engine shuffles, gathers and steps, with no Python in between."""

    steps_per_epoch: int

    def __init__(
        self, data: ArrayData, batch_size: Any, steps: Any, shuffle: Any = False, seed: int = 0
    ) -> None:
        steps = None if steps is None else _positive(steps, "The number of steps")
        if batch_size is None:
            batch_size = -(-data.rows // steps) if steps else _DEFAULT_BATCH_SIZE
        self._batch_size = min(_positive(batch_size, "batch_size"), data.rows)
        self._batches = -(-data.rows // self._batch_size)
        if (most := config.max_steps_per_epoch()) and most < (steps or self._batches):
            warnings.warn(f"KERAS_MAX_STEPS_PER_EPOCH limits each epoch to {most} steps.", stacklevel=2)
            steps = most
        self.steps_per_epoch = steps or self._batches
        self._carries_on = steps is not None  # from where the last epoch stopped
        self._shuffle = (
            _core.Shuffle.WITHIN_BATCHES
            if shuffle == "batch"
            else _core.Shuffle.ROWS
            if shuffle
            else _core.Shuffle.NONE
        )
        self._data = data.ready_for_shuffling() if self._shuffle is _core.Shuffle.ROWS else data
        self._seed = seed
        self._step: Programs | None = None
        self._steps_left = 0

    def example(self) -> Any:
        tensors = [KerasTensor((self._batch_size, *c.shape[1:]), c.dtype) for c in self._data.columns]
        return self._data.structure.unflatten(tensors)

    def _compile(self, step: Programs, specs: Any) -> _core.Program:
        compiled = step.get(self._data.structure, specs)
        self._outputs = compiled.outputs
        return compiled.program

    def start_epoch(self, step: Programs, order: int = 0) -> None:
        if step is not self._step:
            columns = [(column.parts, column.dtype) for column in self._data.columns]
            compiler = functools.partial(self._compile, step)
            self._loop = _core.StepLoop(
                columns, self._batch_size, self._shuffle, self._seed, self._data.first_row, compiler
            )
            self._step = step
        if not (self._carries_on and 0 < self._loop.position < self._batches):
            self._loop.start_epoch(order)
        self._steps_left = self.steps_per_epoch

    def has_more(self) -> bool:
        if self._steps_left > 0 and self._loop.position == self._batches:
            warnings.warn(
                f"The data ran out {self._steps_left} steps early: it has {self._batches} batches, "
                f"and an epoch has {self.steps_per_epoch} steps. Leave out the number of steps.",
                stacklevel=2,
            )
            self._steps_left = 0
        return self._steps_left > 0

    def run(self, steps: int, seconds: float) -> int:
        done = self._loop.run(min(steps, self._steps_left), seconds)
        self._steps_left -= done
        return done

    def outputs(self) -> tuple[list[_core.Array], Structure]:
        return self._loop.outputs(), self._outputs

    def rewind(self) -> None:
        if self._step is not None:
            self._loop.start_epoch(0)

    def keep_outputs(self) -> None:
        self._joined = self._loop.join_outputs()

    def joined_outputs(self) -> Any:
        filled = self._loop.joined_specs(self._loop.position)
        return self._outputs.unflatten(
            [
                a if a.shape == spec.shape else a[: spec.shape[0]]
                for a, spec in zip(self._joined, filled, strict=True)
            ]
        )


class StreamedBatches(Batches):
    """Batches that Python makes: generators, PyDatasets and the like. Each step is one program."""

    def __init__(self, **arguments: Any) -> None:
        self._iterator = EpochIterator(**arguments)
        self._kept: list[list[np.ndarray]] | None = None

    @property
    def steps_per_epoch(self) -> int | None:  # type: ignore[override]
        count: int | None = self._iterator.num_batches
        return count

    def example(self) -> Any:
        first = next(iter(self._iterator), None)
        self._iterator.reset()
        if first is None:
            raise ValueError("The data has no batches. Give at least one.")
        arrays, structure = flatten_arrays(first[2][0])
        return structure.unflatten(arrays)

    def start_epoch(self, step: Programs, order: int = 0) -> None:
        self._step = step
        self._batches: Iterator[Any] = (batch for _, _, (batch,) in self._iterator)
        self._next: list[Any] = []

    def has_more(self) -> bool:
        self._next = self._next or list(itertools.islice(self._batches, 1))
        return bool(self._next)

    def run(self, steps: int, seconds: float) -> int:
        deadline = time.perf_counter() + seconds
        done = 0
        while done < steps and self.has_more():
            arrays, structure = flatten_arrays(self._next.pop())
            self._outputs = self._step.run(structure, arrays)
            if self._kept is not None:
                self._kept.append([np.atleast_1d(output.numpy()) for output in self._outputs[0]])
            done += 1
            if time.perf_counter() >= deadline:
                break
        return done

    def outputs(self) -> tuple[list[_core.Array], Structure]:
        return self._outputs

    def rewind(self) -> None:
        self._iterator.reset()

    def keep_outputs(self) -> None:
        self._kept = []

    def joined_outputs(self) -> Any:
        if not self._kept:
            raise ValueError("The data has no batches. Give at least one.")
        return self._outputs[1].unflatten([np.concatenate(parts) for parts in zip(*self._kept, strict=True)])
