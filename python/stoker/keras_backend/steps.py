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
    *(os.path.join(sysconfig.get_path("platlib"), name, "") for name in ("numpy", "optree", "tensorflow")),
)


def _who_looked(error: BaseException, model: Any) -> str:
    """The user's line that asked for a value. Keras hides its own lines, so its layers go by name."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_origins.plumbing + _LIBRARIES)]
    if own:
        return f"{own[-1].filename}:{own[-1].lineno} (`{own[-1].line}`)"
    suspects = [repr(layer.name) for layer in model._flatten_layers() if not layer.supports_jit]
    return f"The layer {' or '.join(suspects)}" if suspects else "One of Keras' layers"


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
