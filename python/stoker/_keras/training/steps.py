"""A model's train, test or predict step: compiled, or else run through Python."""

import contextlib
import functools
import os
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Hashable
from typing import Any, Literal, NoReturn

from keras.src import __path__ as _keras_folders
from keras.src.backend import config
from keras.src.backend.common import global_state
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight

from stoker import _core
from stoker._arrays import compiled as compiled_functions
from stoker._arrays import devices, guard, origins, spans
from stoker._arrays.assumptions import Assumptions, PythonStateError
from stoker._arrays.guard.frozen import FrozenDrawError
from stoker._arrays.programs import Compiled, Programs
from stoker._arrays.tape import gradient_listener
from stoker._arrays.trees import Structure, flatten_arrays, key_orders_in
from stoker._arrays.warnings import PerformanceWarning
from stoker._keras.feeding.source import Lanes
from stoker._keras.feeding.sparse_batches import WithSparse, unpacked, warn_if_made_dense
from stoker._keras.feeding.target_weights import WeightedTargets
from stoker._keras.ops import distribution_lib
from stoker._keras.ops.control_flow import is_stepping
from stoker._keras.ops.core import Variable, assigned_variables
from stoker._keras.patches import lanes
from stoker._keras.text.recipes import Recipe
from stoker._keras.text.tracing import knowing_text, rehearsed

Mode = Literal["train", "test", "predict"]
Outputs = tuple[list[_core.Array], Structure]

_LIBRARIES = (
    _keras_folders[0] + os.sep,
    *(os.path.join(sysconfig.get_path("platlib"), name, "") for name in ("numpy", "optree", "tensorflow")),
)

_KEPT_RECIPES = 32

# What Keras' own steps never read.
_UNUSED: dict[Mode, tuple[str, ...]] = {
    "train": (),
    "test": ("optimizer",),
    "predict": ("optimizer", "loss", "_compile_loss", "_compile_metrics", "_loss_tracker", "compiled"),
}


class _RehearsedError(Exception):
    """Ends a trace that is to give no program."""


def who_looked(error: BaseException) -> str | None:
    """The user's line that asked for a value."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(origins.plumbing + _LIBRARIES)]
    return f"{own[-1].filename}:{own[-1].lineno} (`{own[-1].line}`)" if own else None


def _suspected_layers(model: Any) -> str:
    """Keras hides its own lines, so its layers go by name."""
    suspects = [repr(layer.name) for layer in model._flatten_layers() if not layer.supports_jit]
    return f"The layer {' or '.join(suspects)}" if suspects else "One of Keras' layers"


def _global_seeds() -> Any:
    """Each thread has its own, and set_random_seed replaces it."""
    return global_state.get_global_attribute("global_seed_generator")


class Step:
    def __init__(self, owner: "StepFunction", function: Callable[[Any], Any]) -> None:
        self.owner, self._model = owner, owner.model
        self._function = function
        self.latest: _core.Program | None = None  # for the first batch of the latest loop
        self._programs = Programs(self._traced, owner.replicas, owner.context)
        self.is_eager = bool(self._model.run_eagerly)
        self.assigned: dict[int, Variable] = {}
        self._recipes: dict[Hashable, Recipe] = {}
        self._has_met_sparse_rows = False

    def _traced(self, data: Any) -> Any:
        _core.prefer_tf32()  # as on TensorFlow and JAX
        token = assigned_variables.set(self.assigned)
        try:
            with contextlib.nullcontext() if self.owner.assumptions.has_foreign_code else guard.unwatched():
                result = self._function(unpacked(data))
        finally:
            assigned_variables.reset(token)
            self._model._clear_losses()  # traced arrays, which must not outlive the trace
            self.owner.assumptions.after_trace()
        if (seeds := _global_seeds()) is not None and id(seeds.state) in self.assigned:
            self.owner.draws_global_seeds = True
        return result

    def compiled(self, structure: Structure, specs: list[_core.Spec]) -> Compiled | None:
        """None if the step has to run eagerly."""
        try:
            compiled = None if self.is_eager else self._programs.get(structure, specs)
        except _core.TraceError as error:
            self._turn_eager(error)
            compiled = None
        if structure.type is WithSparse and not self._has_met_sparse_rows:
            self._has_met_sparse_rows = True
            warn_if_made_dense(structure, specs, compiled.program if compiled else None)
        return compiled

    def recipe(self, structure: Structure, specs: list[_core.Spec]) -> Recipe:
        """What the step does to the strings of such a batch. An eager one reads them itself."""

        def rehearse(arrays: Any) -> NoReturn:
            self._traced(structure.unflatten(arrays))
            raise _RehearsedError

        key = structure, key_orders_in(structure), _core.specs_key(specs)
        if not self.is_eager and key not in self._recipes:
            token = rehearsed.set(recipe := Recipe())
            try:
                with contextlib.suppress(_RehearsedError):
                    _core.Program(rehearse, specs)
                if len(self._recipes) == _KEPT_RECIPES:
                    del self._recipes[next(iter(self._recipes))]
                self._recipes[key] = recipe
            except _core.TraceError as error:
                self._turn_eager(error)
            finally:
                rehearsed.reset(token)
        return Recipe() if self.is_eager else self._recipes[key]

    def _turn_eager(self, error: _core.TraceError) -> None:
        if isinstance(error, PythonStateError):
            self.owner.note_python_state()
        self.is_eager = True
        if not self._model._has_warned_of_eager_steps:
            self._model._has_warned_of_eager_steps = True
            warnings.warn(self._why_eager(error), PerformanceWarning, stacklevel=3)

    def _why_eager(self, error: _core.TraceError) -> str:
        if isinstance(error, PythonStateError | FrozenDrawError):
            return f"{error} Until then each step runs through Python, which is much slower."
        culprit = who_looked(error) or _suspected_layers(self._model)
        return (
            f"{culprit} needs a tensor's value, so each step runs through Python, which is much slower, and "
            "no gradient flows through that value. To keep the step compiled, use keras.ops.where or cond."
        )

    def run(self, structure: Structure, arrays: list[_core.Array]) -> Outputs:
        if compiled := self.compiled(structure, _core.specs_of(arrays)):
            return compiled.program(arrays), compiled.outputs
        return self.run_eagerly(structure, arrays)

    def run_eagerly(self, structure: Structure, arrays: list[_core.Array]) -> Outputs:
        if self.owner.replicas is not None and distribution_lib.current() is None:  # the model's own
            if len(self.owner.devices) > 1:
                warnings.warn(
                    f"This step runs eagerly, so it uses {self.owner.devices[0]} alone: only a compiled step "
                    "can be shared among devices.",
                    PerformanceWarning,
                    stacklevel=1,
                )
            with devices.device(self.owner.devices[0]):
                return self.run_on_one_device(structure, [x.to(_core.current_device()) for x in arrays])
        if self.owner.replicas is not None:
            raise NotImplementedError(
                "This step runs eagerly, op by op, and only a compiled step can be shared among devices. "
                "Debug it with keras.distribution.set_distribution(None)."
            )
        return self.run_on_one_device(structure, arrays)

    def run_on_one_device(self, structure: Structure, arrays: list[_core.Array]) -> Outputs:
        """Eagerly, whatever the distribution."""
        token = is_stepping.set(True)
        try:
            with spans.span(spans.EAGER_STEPS):
                return flatten_arrays(self._function(unpacked(structure.unflatten(arrays))))
        finally:
            is_stepping.reset(token)


class StepFunction:
    """What Keras calls a model's `train_function`: the step for loops, and for single batches."""

    def __init__(self, model: Any, mode: Mode, earlier: "StepFunction | None" = None) -> None:
        self._step = functools.partial(getattr, model, f"{mode}_step")
        self._function = self._step()
        function = knowing_text(self._function)

        def in_lanes(data: Any) -> Any:
            if not isinstance(data, Lanes):
                return function(data)
            lanes.reset(model, data.resets)
            is_weighted = isinstance(data.data, WeightedTargets)
            with lanes.only(data.in_use, None if is_weighted else unpack_x_y_sample_weight(data.data)[2]):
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
                return in_lanes(data), gradients
            finally:
                gradient_listener.reset(token)

        self.model = model
        self._settings = _settings()
        distribution = distribution_lib.current() or model._own_distribution
        self.replicas = distribution_lib.replicas_for(distribution, mode == "predict")
        self.devices = distribution_lib.device_names(distribution)
        self.assumptions = Assumptions([model, self._function], model._written_by_traces, _UNUSED[mode])
        self.draws_global_seeds = False
        self._has_python_state = False
        self._is_second_try = earlier is not None and earlier._has_python_state
        self._is_told_to_be_eager = bool(model.run_eagerly)
        self.in_loop = Step(self, in_lanes)
        self.alone = self.in_loop if mode == "predict" else Step(self, from_fresh_metrics)
        self.with_gradients = Step(self, with_gradients)
        self.shortcuts: dict[Hashable, tuple[_core.Program, Callable[[list[Any]], Any]]] = {}

    def context(self) -> Hashable:
        return _global_seeds() if self.draws_global_seeds else None

    def note_python_state(self) -> None:
        """It may be a flag that is set once. So its change leads to one more try, and no further."""
        self._has_python_state = True
        for step in (self.in_loop, self.alone, self.with_gradients):
            step.is_eager = True

    def changes(self) -> list[str]:
        """The names of what a trace has built in, and the user has changed since."""
        if _settings() != self._settings:
            return ["Keras' settings"]
        stays_eager = self._has_python_state and self._is_second_try
        stays_eager |= self._is_told_to_be_eager and bool(self.model.run_eagerly)
        if stays_eager and self._function == self._step():
            return []
        return [change.name for change in self.assumptions.changes()]


def _settings() -> tuple[Any, ...]:
    scope = global_state.get_global_attribute("stateless_scope")
    return distribution_lib.current(), scope, config.floatx(), config.epsilon(), config.image_data_format()


compiled_functions.front_end_settings = lambda: (_settings(), _global_seeds())
