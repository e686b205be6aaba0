"""Builds a model, its loss, its metrics and its optimizer before their step is traced."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from keras.src import backend
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight

from stoker import _core
from stoker._arrays.assumptions import Assumptions, PythonStateError
from stoker._arrays.assumptions.source_code import is_users_class
from stoker._arrays.trees import flatten
from stoker._keras.feeding.target_weights import for_building
from stoker._keras.text.strings import WrongKindError
from stoker._keras.training.steps import Mode


def build(model: Any, mode: Mode, example: Callable[[], Any]) -> None:
    """`example` gives a batch. It is called only if something is left to build from one."""
    if mode == "predict":
        if not model.built:
            leaves, structure = flatten(example())
            symbolic = structure.unflatten([KerasTensor(leaf.shape, leaf.dtype) for leaf in leaves])
            backend.compute_output_spec(model.predict_step, symbolic)
    elif model._overrides(step := f"{mode}_step"):
        # Only a step of the user's own knows what its data is for, so its trace builds what it calls.
        if "state" in inspect.signature(getattr(model, step)).parameters:
            raise TypeError(
                f"{step}(self, state, data) is the form for JAX. Under Stoker it is {step}(self, data), "
                "and takes gradients with sk.GradientTape."
            )
    else:
        parts = (*model._flatten_layers(), model._compile_metrics, model._compile_loss)
        if all(part.built for part in parts if part is not None):
            model._symbolic_build()  # the optimizer, at most
        else:
            with _leaving_python_state(model):
                _build_from(model, for_building(example()))


@contextlib.contextmanager
def _leaving_python_state(model: Any) -> Iterator[None]:
    """Keras calls a built model to learn its shapes. That is no step, to a layer that counts its calls."""
    layers = model._flatten_layers()
    is_watched = all(layer.built for layer in layers) and any(is_users_class(type(layer)) for layer in layers)
    assumptions = Assumptions([model], {}) if is_watched else None
    yield
    if assumptions:
        with contextlib.suppress(PythonStateError):
            assumptions.after_trace()


def _build_from(model: Any, batch: Any) -> None:
    x, y, _ = unpack_x_y_sample_weight(batch)
    try:
        model._symbolic_build(data_batch=batch)
    except (AttributeError, TypeError) as error:
        if y is None and model.loss is not None and "None" in str(error):
            raise ValueError("y is None, but the compiled loss and metrics need targets. Pass y.") from error
        raise
    except ValueError as error:
        given = [[tuple(leaf.shape) for leaf in flatten(nest)[0]] for nest in (x, y)]
        error.add_note(f"A batch of x has shapes {given[0]}, and of y {given[1]}. They must fit the model.")
        raise
    except RuntimeError as error:
        # Keras reports these as a failure to build, which hides the remedy.
        if isinstance(error.__context__, NotImplementedError | _core.TraceError | WrongKindError):
            raise error.__context__ from None
        raise
