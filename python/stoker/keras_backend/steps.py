"""A model's train, test or predict step: compiled, or else run through Python."""

import os
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from keras.src import __path__ as _keras_folders

from stoker import _core, _origins, _spans
from stoker._programs import Compiled, Programs
from stoker._states import carried_states
from stoker._tape import gradient_listener
from stoker._trees import Structure, flatten_arrays
from stoker._warnings import PerformanceWarning
from stoker.keras_backend import distribution_lib
from stoker.keras_backend.control_flow import is_stepping
from stoker.keras_backend.core import Variable, assigned_variables

Outputs = tuple[list[_core.Array], Structure]

_LIBRARIES = (
    _keras_folders[0] + os.sep,
    *(os.path.join(sysconfig.get_path("platlib"), name, "") for name in ("numpy", "optree", "tensorflow")),
)


class Resetting(NamedTuple):
    """A batch, and its rows whose recurrent state must be reset first."""

    lanes: Any
    data: Any


def _reset_lanes(model: Any, lanes: _core.Array) -> None:
    for state in carried_states(model):
        if state.shape[0] != len(lanes):
            raise ValueError(
                f"{state.path} has a state for {state.shape[0]} rows, but the stateful windows come in "
                f"batches of {len(lanes)}. Give Windows the model's batch_size."
            )
        state.assign(_core.ops.where(lanes.reshape(-1, *[1] * (state.ndim - 1)), 0, state))


def _who_looked(error: BaseException, model: Any) -> str:
    """The user's line that asked for a value. Keras hides its own lines, so its layers go by name."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_origins.plumbing + _LIBRARIES)]
    if own:
        return f"{own[-1].filename}:{own[-1].lineno} (`{own[-1].line}`)"
    suspects = [repr(layer.name) for layer in model._flatten_layers() if not layer.supports_jit]
    return f"The layer {' or '.join(suspects)}" if suspects else "One of Keras' layers"


class Step:
    def __init__(self, model: Any, function: Callable[[Any], Any], replicas: _core.Replicas | None) -> None:
        self._model = model
        self._function = function
        self.latest: _core.Program | None = None  # for the first batch of the latest loop
        self._programs = Programs(self._traced, replicas)
        self._is_replicated = replicas is not None
        self.is_eager = bool(model.run_eagerly)
        self.assigned: dict[int, Variable] = {}

    def _traced(self, data: Any) -> Any:
        token = assigned_variables.set(self.assigned)
        try:
            return self._function(data)
        finally:
            assigned_variables.reset(token)
            self._model._clear_losses()  # traced arrays, which must not outlive the trace

    def compiled(self, structure: Structure, specs: list[_core.Spec]) -> Compiled | None:
        """None if the step has to run eagerly."""
        if self.is_eager:
            return None
        try:
            return self._programs.get(structure, specs)
        except _core.TraceError as error:
            self.is_eager = True
            if not self._model._has_warned_of_eager_steps:
                self._model._has_warned_of_eager_steps = True
                warnings.warn(
                    f"{_who_looked(error, self._model)} needs a tensor's value, so each step runs through "
                    "Python, which is much slower, and no gradient flows through that value. To keep the "
                    "step compiled, use keras.ops.where or cond, and apply lookup layers to the data first.",
                    PerformanceWarning,
                    stacklevel=2,
                )
            return None

    def run(self, structure: Structure, arrays: list[_core.Array]) -> Outputs:
        if compiled := self.compiled(structure, _core.specs_of(arrays)):
            return compiled.program(arrays), compiled.outputs
        if self._is_replicated:
            raise NotImplementedError(
                "This step runs eagerly, op by op, and only a compiled step can be shared among devices. "
                "Debug it with keras.distribution.set_distribution(None)."
            )
        return self.run_eagerly(structure, arrays)

    def run_eagerly(self, structure: Structure, arrays: list[_core.Array]) -> Outputs:
        token = is_stepping.set(True)
        try:
            with _spans.span(_spans.EAGER_STEPS):
                return flatten_arrays(self._function(structure.unflatten(arrays)))
        finally:
            is_stepping.reset(token)


class StepFunction:
    """What Keras calls a model's `train_function`: the step for loops, and for single batches."""

    def __init__(self, model: Any, function: Callable[[Any], Any]) -> None:
        def after_resets(data: Any) -> Any:
            if not isinstance(data, Resetting):
                return function(data)
            _reset_lanes(model, data.lanes)
            return function(data.data)

        def from_fresh_metrics(data: Any) -> Any:
            model.reset_metrics()
            return function(data)

        def with_gradients(data: Any) -> Any:
            gradients = {}

            def note(variable: Any, gradient: _core.Array | None) -> None:
                if gradient is not None:
                    scale = model.optimizer.scale_loss(1.0) if getattr(model, "optimizer", None) else 1.0
                    gradients[variable.path] = gradient / scale

            token = gradient_listener.set(note)
            try:
                return after_resets(data), gradients
            finally:
                gradient_listener.reset(token)

        replicas = distribution_lib.replicas_for(distribution_lib.current(), function == model.predict_step)
        self.in_loop = Step(model, after_resets, replicas)
        self.alone = Step(model, from_fresh_metrics, replicas)
        self.with_gradients = Step(model, with_gradients, replicas)
        self.shortcuts: dict[Hashable, tuple[_core.Program, Callable[[list[Any]], Any]]] = {}
        self._model = model
        self._built_in = self._settings(), self._weights()
        self._checked_at = Variable.changes

    def _settings(self) -> tuple[int, bool, Any]:
        optimizer = getattr(self._model, "optimizer", None)
        return id(optimizer), bool(self._model.run_eagerly), distribution_lib.current()

    def _weights(self) -> list[list[int]]:
        return [
            list(map(id, weights))
            for weights in (self._model.trainable_weights, self._model.weights, self._model.metrics_variables)
        ]

    def is_current(self) -> bool:
        """Whether all that a trace builds in is unchanged. A user may change it without compiling."""
        if self._checked_at != Variable.changes:
            if self._weights() != self._built_in[1]:
                return False
            self._checked_at = Variable.changes
        return self._settings() == self._built_in[0]
