"""A model's train, test or predict step: compiled, or else run through Python."""

import os
import sysconfig
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from keras.src import __path__ as _keras_folders

from stoker import _core, _origins
from stoker._programs import Compiled, Programs
from stoker._trees import Structure, flatten_arrays
from stoker._warnings import PerformanceWarning
from stoker.keras_backend.control_flow import is_stepping

Outputs = tuple[list[_core.Array], Structure]

_LIBRARIES = (
    _keras_folders[0] + os.sep,
    *(os.path.join(sysconfig.get_path("platlib"), name, "") for name in ("numpy", "optree")),
)


def _line_that_looked(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_origins.plumbing + _LIBRARIES)]
    frame = (own or frames)[-1]
    return f"{frame.filename}:{frame.lineno} (`{frame.line}`)"


class Step:
    def __init__(self, model: Any, function: Callable[[Any], Any]) -> None:
        self._model = model
        self._function = function
        self._programs = Programs(self._traced)
        self.is_eager = bool(model.run_eagerly)

    def _traced(self, data: Any) -> Any:
        try:
            return self._function(data)
        finally:
            self._model._clear_losses()  # traced arrays, which must not outlive the trace

    def compiled(self, structure: Structure, specs: list[_core.Spec]) -> Compiled | None:
        """None if the step has to run eagerly."""
        if self.is_eager:
            return None
        try:
            return self._programs.get(structure, specs)
        except (TypeError, ValueError) as error:
            # Keras' lookup layers hand their input to TensorFlow, which rewords the error.
            untraceable = [x.name for x in self._model._flatten_layers() if not x.supports_jit]
            if untraceable:
                self._fall_back(
                    f"The layers {untraceable} cannot be compiled", "Apply them to the data beforehand."
                )
            elif isinstance(error, _core.TraceError):
                self._fall_back(
                    f"{_line_that_looked(error)} needs a tensor's value",
                    "No gradient flows through a value that is taken out of its tensor. "
                    "Use keras.ops.where, cond or while_loop to keep the step compiled.",
                )
            else:
                raise
        return None

    def _fall_back(self, cause: str, remedy: str) -> None:
        self.is_eager = True
        if not self._model._has_warned_of_eager_steps:
            self._model._has_warned_of_eager_steps = True
            message = f"{cause}, so each step runs through Python, which is much slower. {remedy}"
            warnings.warn(message, PerformanceWarning, stacklevel=2)

    def run(self, structure: Structure, arrays: list[_core.Array]) -> Outputs:
        if compiled := self.compiled(structure, _core.specs_of(arrays)):
            return compiled.program(arrays), compiled.outputs
        token = is_stepping.set(True)
        try:
            return flatten_arrays(self._function(structure.unflatten(arrays)))
        finally:
            is_stepping.reset(token)


class StepFunction:
    """What Keras calls a model's `train_function`: the step for loops, and for single batches."""

    def __init__(self, model: Any, function: Callable[[Any], Any]) -> None:
        def from_fresh_metrics(data: Any) -> Any:
            model.reset_metrics()
            return function(data)

        self.in_loop = Step(model, function)
        self.alone = Step(model, from_fresh_metrics)
        self.depends_on = dependencies(model)


def dependencies(model: Any) -> list[int]:
    """What a traced step has built in, and a user may change between calls without compiling."""
    return [
        id(getattr(model, "optimizer", None)),
        bool(model.run_eagerly),
        *map(id, model.trainable_weights),
        0,
        *map(id, model.weights),
    ]
