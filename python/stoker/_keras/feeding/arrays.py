"""Batches of arrays, which the engine gathers itself."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays.devices import device
from stoker._arrays.trees import Structure
from stoker._keras.feeding.array_data import ArrayData
from stoker._keras.feeding.source import (
    Batch,
    Options,
    Source,
    limited_steps,
    positive,
    require_same_data,
)

DEFAULT_BATCH_SIZE = 32

Compiler = Callable[[Sequence[_core.Spec]], _core.Program]


class ArraySource(Source):
    """`read` gives the user's arrays as they are now, and `data` is what it gave first."""

    steps_per_epoch: int

    def __init__(self, data: ArrayData, read: Callable[[], ArrayData], options: Options) -> None:
        self._read, self._options = read, options
        self._seed = options.seed
        self._shuffle = (
            _core.Shuffle.WITHIN_BATCHES
            if options.shuffle == "batch"
            else _core.Shuffle.ROWS
            if options.shuffle
            else _core.Shuffle.NONE
        )
        self._order = self.position = self.steps_taken = 0  # the position counts the batches of this order
        self.version = 0  # a native loop serves one
        self._load(data.on_host())

    def _load(self, data: ArrayData) -> None:
        batch_size, steps = self._options.batch_size, self._options.steps
        if batch_size is None:
            batch_size = (
                -(-data.rows // positive(steps, "The number of steps")) if steps else DEFAULT_BATCH_SIZE
            )
        self.batch_size = min(positive(batch_size, "batch_size"), data.rows)
        self._batches = -(-data.rows // self.batch_size)
        steps = limited_steps(steps, self._batches)
        self.steps_per_epoch = steps or self._batches
        self._carries_on = steps is not None  # from where the last epoch stopped
        self._data, self.structure = data, data.structure  # the structure of a native loop's batches
        self._outdate_loops()

    def _outdate_loops(self) -> None:
        self.version += 1
        self._rows_together: ArrayData | None = None
        self._host_loop: _core.StepLoop | None = None

    def refresh(self) -> None:
        data = self._read().on_host()
        is_read_in_place = _core.current_device() == "cpu" and self._rows_together in (None, self._data)
        if not (is_read_in_place and data.views_same_memory_as(self._data)):
            self._load(data)

    def allows_native_loop(self) -> bool:
        return True

    def native_loop(self, compiler: Compiler) -> _core.StepLoop:
        """Shuffles, gathers and steps, with no Python in between."""
        return self._loop_over(self._readable(), compiler)

    def _readable(self) -> ArrayData:
        data = self._data
        if self._shuffle is _core.Shuffle.ROWS and data.starts is None and not self.is_watched:
            data = self._rows_together = self._rows_together or data.ready_for_shuffling()
        return data

    def _loop_over(self, data: ArrayData, compiler: Compiler) -> _core.StepLoop:
        columns = [(column.parts, column.dtype, column.window, column.copies) for column in data.columns]
        return _core.StepLoop(
            columns, self.batch_size, self._shuffle, self._seed, data.first_row, data.starts, compiler
        )

    def run_natively(self, loop: _core.StepLoop, steps: int, seconds: float) -> int:
        loop.start_epoch(self._order, self.position)
        done = loop.run(min(steps, self.steps_per_epoch - self.steps_taken), seconds)
        self._move_on(done)
        return done

    def _move_on(self, steps: int) -> None:
        self.position += steps
        self.steps_taken += steps

    def _gatherer(self) -> _core.StepLoop:
        """At the next batch, for steps that Python drives. On the host, so that no GPU keeps a copy."""
        if self._host_loop is None:
            with device("cpu"):
                self._host_loop = self._loop_over(
                    self._readable(), lambda specs: _core.Program(lambda batch: [], specs)
                )
        self._host_loop.start_epoch(self._order, self.position)
        return self._host_loop

    def typical_specs(self) -> tuple[Structure, list[_core.Spec]]:
        shapes = [((self.batch_size, *column.sample_shape), column.dtype) for column in self._data.columns]
        return self._data.structure, [_core.Spec(*shape) for shape in shapes]

    def example(self) -> Any:
        return self._data.example(self.batch_size)

    def start_epoch(self, order: int = 0) -> None:
        if not (self._carries_on and 0 < self.position < self._batches):
            self._order, self.position = order, 0
        self.steps_taken, self._has_run_out = 0, False

    def rewind(self) -> None:
        self.position = 0

    def has_more(self) -> bool:
        left = self.steps_per_epoch - self.steps_taken
        if left > 0 and self.position == self._batches and not self._has_run_out:
            self._has_run_out = True
            warnings.warn(
                f"The data ran out {left} steps early: it has {self._batches} batches, "
                f"and an epoch has {self.steps_per_epoch} steps. Leave out the number of steps.",
                stacklevel=2,
            )
        return left > 0 and self.position < self._batches

    def peek(self) -> Batch:
        return [x.to(_core.current_device()) for x in self._gatherer().next_batch()], self._data.structure

    def next_specs(self) -> tuple[Structure, list[_core.Spec]]:
        return self.structure, self._gatherer().next_specs()

    def next_rows(self) -> list[int]:
        samples, starts = np.array(self._gatherer().next_samples()), self._data.starts
        return list(map(int, self._data.first_row + (samples if starts is None else starts[samples])))

    def take(self) -> Batch:
        batch = self.peek()
        self._move_on(1)
        return batch

    def feed(self, program: _core.Program) -> list[_core.Array]:
        outputs = self._gatherer().run_instead(program)
        self._move_on(1)
        return outputs

    def _go_to(self, position: int, steps_taken: int) -> None:
        self.position, self.steps_taken = position, steps_taken

    def mark(self) -> Callable[[], None]:
        return functools.partial(self._go_to, self.position, self.steps_taken)

    def _description(self) -> dict[str, Any]:
        return {
            "samples": self._data.rows,
            "batch_size": self.batch_size,
            "steps_per_epoch": self.steps_per_epoch,
            "shuffle": self._shuffle.name.lower(),
        }

    def place(self) -> dict[str, Any]:
        return {
            "data": self._description(),
            "seed": self._seed,
            "order": self._order,
            "position": self.position,
            "steps_left": 0 if self._has_run_out else self.steps_per_epoch - self.steps_taken,
        }

    def resume(self, place: dict[str, Any]) -> None:
        require_same_data(place["data"], self._description())
        if self._seed != place["seed"]:
            self._seed = place["seed"]
            self._outdate_loops()
        self._order = place["order"]
        self._go_to(place["position"], self.steps_per_epoch - place["steps_left"])

    def identity(self) -> Any:
        return {**self._description(), "arrays": self._data.digests()}
