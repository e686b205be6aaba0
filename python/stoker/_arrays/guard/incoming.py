"""Other libraries' values, as they become Stoker's."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from stoker import _core
from stoker._arrays.guard.frames import ForeignCallError, framework_of, place


class _Thread(threading.local):
    watcher: Any = None  # of the trainable tf.Variables that have been read


_thread = _Thread()

# The TensorFlow front end says whether its own tf.GradientTape is on.
has_shared_tape: Callable[[], bool] = bool


def is_instance(value: Any, module: str, name: str) -> bool:
    """Imports nothing: a module that is not loaded has no instances."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def tf_tapes() -> Any:
    """TensorFlow's module for them, if one that Stoker has no part in is recording on this thread."""
    record = sys.modules.get("tensorflow.python.eager.record")
    return record if record is not None and record.could_possibly_record() and not has_shared_tape() else None


def is_on_a_tf_tape(tensor: Any) -> bool:
    return bool(sys.modules["tensorflow.python.eager.record"].should_record_backprop([tensor]))


@contextlib.contextmanager
def watching_tf_variables() -> Iterator[None]:
    """A TensorFlow tensor does not say whether a variable went into it."""
    record, outer = sys.modules.get("tensorflow.python.eager.record"), _thread.watcher
    with record.VariableWatcher() if record else contextlib.nullcontext() as _thread.watcher:
        try:
            yield
        finally:
            _thread.watcher = outer


def refuse_differentiation(by: str) -> NoReturn:
    raise ForeignCallError(
        f"{by} cannot follow Stoker's operations ({place()}), so it would give no gradient. Use "
        "sk.GradientTape or sk.grad in its place, with keras.ops. If no gradient is wanted, make this call "
        "outside it."
    )


def refuse_tf_variable() -> NoReturn:
    raise ForeignCallError(
        f"A tf.Variable is given to a function that Stoker does not run ({place()}), so the step could "
        "neither train it nor see it change. Write that with keras.ops."
    )


def refuse_variable(kind: str) -> NoReturn:
    raise ForeignCallError(
        f"A {kind} is read in a Stoker step ({place()}), which can neither train it nor see it change. "
        "Use a keras.Variable, or the layer's add_weight."
    )


def admit(value: Any) -> None:
    """Raises if converting `value` would lose its mask, its gradient or its later values."""
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise ValueError(
            "A masked array has masked elements, and a tensor has no such thing. Fill them, with "
            ".filled(value), or leave their rows out."
        )
    if is_instance(value, "jax.core", "Tracer"):
        refuse_differentiation("jax.grad, like JAX's other transforms,")
    is_in_step = _core.is_tracing() or _core.is_taping()
    if is_instance(value, "torch", "Tensor"):
        if is_in_step and (value.requires_grad or is_instance(value, "torch.nn", "Parameter")):
            refuse_variable("PyTorch parameter, or a tensor that needs PyTorch's gradient,")
        if value.requires_grad and sys.modules["torch"].is_grad_enabled():
            refuse_differentiation("PyTorch's autograd")
    elif framework_of(type(value).__module__) == "tf" and hasattr(value, "_id"):
        if (tapes := tf_tapes()) and tapes.should_record_backprop([value]):
            refuse_differentiation("tf.GradientTape")
        if _thread.watcher is not None and value.dtype.is_floating and _thread.watcher.watched_variables():
            refuse_tf_variable()
