"""Runs a step over a source's batches, some steps at a time."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.trees import Structure, flatten
from stoker._keras.feeding.arrays import ArraySource
from stoker._keras.feeding.source import NO_BATCHES, Source
from stoker._keras.training.steps import Mode, Outputs, Step


def _numbers_by_name(structure: Structure, series: list[np.ndarray | None]) -> dict[str, np.ndarray]:
    """The logs that are single numbers. None stands for one that is not."""
    names = ("/".join(map(str, path)) or "loss" for path in structure.paths())
    return {name: values for name, values in zip(names, series, strict=True) if values is not None}


def _conditions(source: ArraySource, step: Step) -> Any:
    return step, step.owner.context(), source.version, _core.current_device()


class _TurnedEagerError(Exception):
    pass


class _NativeLoop:
    """The engine's loop for one step over one state of an ArraySource."""

    def __init__(self, source: ArraySource, step: Step) -> None:
        self._source, self._step = source, step
        self._joined: list[np.ndarray] = []
        self._loop = source.native_loop(self._compile)
        self.serves = _conditions(source, step)

    def _compile(self, specs: Sequence[_core.Spec]) -> _core.Program:
        if (compiled := self._step.compiled(self._source.structure, list(specs))) is None:
            raise _TurnedEagerError
        self.structure, self._output_specs = compiled.outputs, compiled.program.output_specs
        if specs[0].shape[0] == self._source.batch_size:
            self._step.latest = compiled.program
        return compiled.program

    def run(self, steps: int, seconds: float, keeps_outputs: bool) -> int:
        if keeps_outputs and not self._joined:
            self._joined = self._loop.join_outputs()
        done = self._source.run_natively(self._loop, steps, seconds)
        if facts := spans.facts:
            facts.steps[_core.current_device(), self._source.batch_size] += done
        return done

    def outputs(self) -> Outputs:
        return self._loop.outputs(), self.structure

    def recent_logs(self, steps: int) -> dict[str, np.ndarray]:
        taken = slice(self._loop.position - steps, self._loop.position)
        kept = zip(self._joined, self._output_specs, strict=True)
        return _numbers_by_name(self.structure, [None if spec.shape else x[taken] for x, spec in kept])

    def outputs_so_far(self) -> list[np.ndarray]:
        filled = zip(self._joined, self._loop.joined_specs(self._loop.position), strict=True)
        return [x if x.shape == spec.shape else x[: spec.shape[0]] for x, spec in filled]


class Loop:
    """Inside the engine where the source and the step allow it, and else a batch at a time from Python."""

    step: Step
    # Takes the next step in place of the usual one. It gives the usual outputs, and `extras`.
    substitute: Step | None = None
    extras: dict[str, _core.Array]

    def __init__(self, model: Any, mode: Mode, source: Source) -> None:
        self.model, self.mode, self.source = model, mode, source
        self._native: _NativeLoop | None = None
        self._is_native = self._ran_natively = self._keeps_logs = False
        self._kept: list[list[np.ndarray]] | None = None
        self._recent: list[list[_core.Array]] = []

    def start_epoch(self, order: int = 0) -> None:
        self.source.start_epoch(order)
        self.step, self._ran_natively = self.model._function(self.mode).in_loop, False
        # A GPU would keep a copy of data that the user's code may change between steps.
        self._is_native = not self.source.is_watched or _core.current_device() == "cpu"

    def heed_changes(self) -> None:
        """The user's code has run since the last step, and may have changed the model."""
        step = self.model._function(self.mode).in_loop
        is_outdated = self._native and self._native.serves[:2] != (step, step.owner.context())
        if step is not self.step or (is_outdated and self._ran_natively):
            self.step, self._is_native = step, False
            if self._ran_natively and self._native and self._kept == []:
                self._keep(self._native.outputs_so_far(), self._native.structure)

    def _native_loop(self) -> _NativeLoop | None:
        source, step = self.source, self.step
        if not self._is_native or step.is_eager or not isinstance(source, ArraySource):
            return None
        if not source.allows_native_loop():
            return None
        if self._native is None or self._native.serves != _conditions(source, step):
            self._native = None  # its copy on a GPU goes first
            try:
                self._native = _NativeLoop(source, step)
            except _TurnedEagerError:
                return None
        return self._native

    def compile(self) -> None:
        """Traces the step, so that the variables that it makes or assigns are known."""
        if not self._native_loop():
            self.step.compiled(*self.source.typical_specs())

    def run(self, steps: int, seconds: float) -> int:
        """Runs at least one step and at most `steps`, until `seconds` have passed. Returns how many."""
        native = self._native_loop() if self.substitute is None else None
        self._ran_natively = native is not None
        if native:
            return native.run(steps, seconds, self._keeps_logs or self._kept is not None)
        deadline = time.perf_counter() + seconds
        self._recent.clear()
        done = 0
        while done < steps and self.source.has_more():
            if self.source.runs_users_code and self.step.owner.changes():
                self.heed_changes()
            substitute, self.substitute = self.substitute, None
            self._latest = self._run_one(substitute or self.step)
            if substitute is not None:
                both: Any = self._latest[1].unflatten(self._latest[0])
                usual, self.extras = both
                self._latest = flatten(usual)
            if self._kept is not None:
                self._keep([np.atleast_1d(output.numpy()) for output in self._latest[0]], self._latest[1])
            if self._keeps_logs:
                self._recent.append(self._latest[0])
            done += 1
            if substitute is not None or time.perf_counter() >= deadline:
                break
        return done

    def _keep(self, outputs: list[np.ndarray], structure: Structure) -> None:
        assert self._kept is not None
        leaves, self._kept_structure = flatten(structure.unflatten(outputs))  # which spells out strings
        self._kept.append(leaves)

    def _run_one(self, step: Step) -> Outputs:
        source = self.source
        structure, specs = source.next_specs()
        if facts := spans.facts:
            facts.steps[_core.current_device(), (*specs[0].shape, 1)[0]] += 1
        if (compiled := (self.step if self.step.is_eager else step).compiled(structure, specs)) is None:
            return step.run_eagerly(structure, source.take()[0])
        if source.steps_taken == 0 and step is self.step:
            step.latest = compiled.program
        return source.feed(compiled.program), compiled.outputs

    def outputs(self) -> Outputs:
        """Those of the latest step."""
        return self._native.outputs() if self._ran_natively and self._native else self._latest

    def keep_logs(self) -> None:
        """Starts collecting for `recent_logs`."""
        self._keeps_logs = True

    def recent_logs(self, steps: int) -> dict[str, np.ndarray]:
        """For each of the `steps` that the latest `run` took."""
        if self._ran_natively and self._native:
            return self._native.recent_logs(steps)
        by_output = zip(*self._recent, strict=True)
        series = [np.array(_core.to_log_values(xs)) if xs[0].ndim == 0 else None for xs in by_output]
        return _numbers_by_name(self._latest[1], series)

    def keep_outputs(self) -> None:
        """Starts collecting for `joined_outputs`."""
        self._kept = []

    def joined_outputs(self) -> Any:
        """The outputs of all steps, as NumPy arrays joined along their first axis."""
        if self._ran_natively and self._native:
            return self._native.structure.unflatten(self._native.outputs_so_far())
        if not self._kept:
            raise ValueError(NO_BATCHES)
        return self._kept_structure.unflatten(
            [np.concatenate(parts) for parts in zip(*self._kept, strict=True)]
        )
