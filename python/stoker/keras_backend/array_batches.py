"""Batches of arrays, which the engine makes itself."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend import config
from keras.src.backend.common.keras_tensor import KerasTensor

from stoker import _core, _spans
from stoker.keras_backend.array_data import ArrayData
from stoker.keras_backend.batches import Batches, numbers_by_name, require_same_data
from stoker.keras_backend.steps import Outputs, Step

DEFAULT_BATCH_SIZE = 32


def _positive(value: Any, name: str) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} is {value!r}, but must be a whole number of at least 1.")
    return operator.index(value)


class ArrayBatches(Batches):
    """The engine shuffles, gathers and steps, with no Python in between, unless the step is eager."""

    steps_per_epoch: int

    def __init__(
        self, data: ArrayData, batch_size: Any, steps: Any, shuffle: Any = False, seed: int = 0
    ) -> None:
        data = data.on_host()
        steps = None if steps is None else _positive(steps, "The number of steps")
        if batch_size is None:
            batch_size = -(-data.rows // steps) if steps else DEFAULT_BATCH_SIZE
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
        self._looped: Step | None = None  # the step that there is a loop for
        self._steps_left = 0

    def example(self) -> Any:
        tensors = [KerasTensor((self._batch_size, *c.sample_shape), c.dtype) for c in self._data.columns]
        return self._data.structure.unflatten(tensors)

    def _compile(self, step: Step, specs: Any) -> _core.Program:
        compiled = step.compiled(self._data.structure, specs)
        if compiled is None:
            return _core.Program(list, specs)
        self._outputs, self._output_specs = compiled.outputs, compiled.program.output_specs
        if specs[0].shape[0] == self._batch_size:
            step.latest = compiled.program
        return compiled.program

    def _make_loop(self, step: Step) -> None:
        columns = [
            (column.parts, column.dtype, column.window, column.copies) for column in self._data.columns
        ]
        compiler = functools.partial(self._compile, step)
        self.step, self._looped, self._is_eager = step, None, step.is_eager
        self._joined: list[np.ndarray] = []
        self._loop = _core.StepLoop(
            columns,
            self._batch_size,
            self._shuffle,
            self._seed,
            self._data.first_row,
            self._data.starts,
            compiler,
        )
        self._looped = step

    def compile(self, step: Step) -> None:
        self._compile(
            step, [_core.Spec((self._batch_size, *c.sample_shape), c.dtype) for c in self._data.columns]
        )

    def start_epoch(self, step: Step, order: int = 0) -> None:
        # A step may turn eager while the loop is made, and then it is made again.
        while step is not self._looped or step.is_eager != self._is_eager:
            self._make_loop(step)
        if not (self._carries_on and 0 < self._loop.position < self._batches):
            self._order = order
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

    def steps_taken(self) -> int:
        return self.steps_per_epoch - self._steps_left

    def peek(self) -> Outputs:
        return self._loop.next_batch(), self._data.structure

    def next_rows(self) -> list[int]:
        samples, starts = np.array(self._loop.next_samples()), self._data.starts
        return list(map(int, self._data.first_row + (samples if starts is None else starts[samples])))

    def _go_to(self, position: int, steps_left: int) -> None:
        self._loop.start_epoch(self._order, position)
        self._steps_left = steps_left

    def mark(self) -> Callable[[], None]:
        return functools.partial(self._go_to, self._loop.position, self._steps_left)

    def _description(self) -> dict[str, Any]:
        return {
            "samples": self._data.rows,
            "batch_size": self._batch_size,
            "steps_per_epoch": self.steps_per_epoch,
            "shuffle": self._shuffle.name.lower(),
        }

    def place(self) -> dict[str, Any]:
        return {
            "data": self._description(),
            "seed": self._seed,
            "order": self._order,
            "position": self._loop.position,
            "steps_left": self._steps_left,
        }

    def resume(self, place: dict[str, Any]) -> None:
        require_same_data(place["data"], self._description())
        self._seed, self._order = place["seed"], place["order"]
        self._make_loop(self.step)
        self._go_to(place["position"], place["steps_left"])

    def _run_one(self, substitute: Step | None) -> Outputs:
        step, structure = substitute or self.step, self._data.structure
        if self._is_eager:
            self._steps_left -= self._loop.run(1, 0)
            return step.run(structure, self._loop.outputs())
        compiled = step.compiled(structure, self._loop.next_specs())
        assert compiled is not None  # it traces what the usual step does
        outputs = self._loop.run_instead(compiled.program)
        self._steps_left -= 1
        return outputs, compiled.outputs

    def run(self, steps: int, seconds: float) -> int:
        self._ran_natively = not self._is_eager and self.substitute is None
        if not self._ran_natively:
            return super().run(steps, seconds)
        done = self._loop.run(min(steps, self._steps_left), seconds)
        self._steps_left -= done
        if facts := _spans.facts:
            facts.steps[_core.current_device(), self._batch_size] += done
        return done

    def outputs(self) -> Outputs:
        return (self._loop.outputs(), self._outputs) if self._ran_natively else super().outputs()

    def keep_logs(self) -> None:
        super().keep_logs()
        if not self._is_eager and not self._joined:
            self._joined = self._loop.join_outputs()

    def recent_logs(self, steps: int) -> dict[str, np.ndarray]:
        if not self._ran_natively:
            return super().recent_logs(steps)
        taken = slice(self._loop.position - steps, self._loop.position)
        series = [
            None if spec.shape else kept[taken]
            for kept, spec in zip(self._joined, self._output_specs, strict=True)
        ]
        return numbers_by_name(self._outputs, series)

    def rewind(self) -> None:
        if self._looped is not None:
            self._loop.start_epoch(0)

    def keep_outputs(self) -> None:
        super().keep_outputs()
        self._joined = [] if self._is_eager else self._loop.join_outputs()

    def joined_outputs(self) -> Any:
        if self._is_eager:
            return super().joined_outputs()
        filled = self._loop.joined_specs(self._loop.position)
        return self._outputs.unflatten(
            [
                a if a.shape == spec.shape else a[: spec.shape[0]]
                for a, spec in zip(self._joined, filled, strict=True)
            ]
        )
