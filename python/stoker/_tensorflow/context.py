"""Which of the two frameworks is at work on this thread."""

import sys
import threading
from typing import Any

import tensorflow as tf
from keras.src.backend.common.keras_tensor import KerasTensor

from stoker import _core
from stoker._arrays import origins
from stoker._arrays.guard.frames import module_of, outwards
from stoker._arrays.guard.frozen import is_building
from stoker._core import Array
from stoker._keras.ops.control_flow import is_stepping
from stoker._keras.ops.core import Variable

OWN_TYPES = (Array, Variable)
_BUILDING = ("__init__", "build", "build_wrapper", "compute_output_spec")

executing_eagerly = tf.executing_eagerly


class _Thread(threading.local):
    def __init__(self) -> None:
        self.tapes: list[Any] = []  # the tf.GradientTapes that are recording
        self.has_refused_a_graph = False  # set when Keras is given a graph's tensor
        self.listeners: list[Any] = []  # others that are told when a variable is read


thread = _Thread()


def note_read(variable: Any) -> None:
    for listener in (*thread.tapes, *thread.listeners):
        listener._note_read(variable)


def is_recording() -> bool:
    """Whether Stoker alone follows what is computed: in a trace, or under an sk.GradientTape."""
    is_on = _core.is_tracing() or (_core.is_taping() and not thread.tapes)
    return is_on and executing_eagerly()


def is_in_step() -> bool:
    """Whether a step or a layer is running, compiled or not."""
    return is_recording() or bool(origins.layer_path()) or is_stepping.get()


def runs_once() -> bool:
    """Whether a layer is being built. What is made there outlives the trace."""
    if _core.is_tracing():
        return is_building(sys._getframe(1))
    for frame in outwards(sys._getframe(1)):
        if frame.f_code.co_name in _BUILDING:
            return True
        if (module_of(frame), frame.f_code.co_name) == ("keras.src.layers.layer", "__call__"):
            break
        if module_of(frame).startswith("stoker._keras.training"):
            break
    return False


def holds(nest: Any, kinds: type | tuple[type, ...]) -> bool:
    if isinstance(nest, kinds):
        return True
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, slice):
        nest = nest.start, nest.stop, nest.step
    return isinstance(nest, list | tuple) and any(holds(item, kinds) for item in nest)


def is_symbolic(nest: Any) -> bool:
    return holds(nest, KerasTensor)


def is_beyond_arrays(nest: Any) -> bool:
    """Whether it holds what only TensorFlow has, such as strings."""
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, list | tuple):
        return any(map(is_beyond_arrays, nest))
    dtype = nest if isinstance(nest, tf.DType) else getattr(nest, "dtype", None)
    if isinstance(dtype, tf.DType) and not (dtype.is_numeric or dtype.is_bool):
        return True
    is_text = isinstance(nest, bytes) or getattr(dtype, "kind", "f") in "OSU"
    return is_text or isinstance(nest, tf.RaggedTensor | tf.SparseTensor)
