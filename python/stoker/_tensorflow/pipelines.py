"""While tf.data traces a function, keras.ops and layers add to its graph, as on the TensorFlow backend."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf
from keras.src.random.seed_generator import SeedGenerator, draw_seed
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper

from stoker._arrays.trees import flatten
from stoker._core import Array
from stoker._keras.ops import core, random
from stoker._keras.ops.core import Variable
from stoker._tensorflow import backends, context
from stoker._tensorflow.replacing import Replacer

_STAY_STOKERS = ("compute_output_spec", "convert_to_numpy", "device_scope", "seed_dtype", "random_seed_dtype")


class _Thread(threading.local):
    depth = 0


_thread = _Thread()


def _is_in_pipeline() -> bool:
    return _thread.depth > 0 and not context.executing_eagerly()


def _from_python(make: Callable[[], Any], shape: Any, dtype: str) -> Any:
    return tf.ensure_shape(tf.numpy_function(make, [], tf.as_dtype(dtype)), tuple(shape))


def _read(variable: Variable) -> Any:
    """For each element, since training may have changed it."""
    return _from_python(lambda: np.asarray(Array(variable)), variable.shape, variable._dtype)


def _to_graph(leaf: Any) -> Any:
    if isinstance(leaf, Variable):
        return _read(leaf)
    return tf.constant(leaf.numpy()) if isinstance(leaf, Array) else leaf


class _Seeds(SeedGenerator):
    """New for each element. It draws from Keras' generator once, so its thread cannot disturb the step's."""

    def __init__(self, seed: Any) -> None:
        with tf.init_scope():
            self._numbers = np.random.default_rng(np.asarray(draw_seed(seed)).astype(np.uint32))

    def next(self, ordered: bool = True) -> Any:
        return _from_python(lambda: self._numbers.integers(2**31, size=2, dtype=np.int32), [2], "int32")


def _routed(module: ModuleType, theirs: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if not _is_in_pipeline():
            return own(*args, **kwargs)
        if context.holds((args, kwargs), context.OWN_TYPES):
            leaves, structure = flatten((args, kwargs))
            given: Any = structure.unflatten(map(_to_graph, leaves))
            args, kwargs = given
        if module is not random:
            return theirs(*args, **kwargs)
        call = inspect.signature(theirs).bind(*args, **kwargs)
        if not isinstance(seed := call.arguments.get("seed"), int | np.integer):
            call.arguments["seed"] = _Seeds(seed)
        return theirs(*call.args, **call.kwargs)

    return function


def _outside_the_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def lifted(*args: Any, **kwargs: Any) -> Any:
        with tf.init_scope() if _is_in_pipeline() else contextlib.nullcontext():
            return function(*args, **kwargs)

    return lifted


def _route(replace: Replacer) -> None:
    for module in backends.MODULES:
        other = backends.on_tensorflow(module)
        for name, theirs in vars(other).items():
            is_op = inspect.isfunction(theirs) and theirs.__module__.startswith(
                "keras.src.backend.tensorflow"
            )
            if is_op and not name.startswith("_") and name not in _STAY_STOKERS and hasattr(module, name):
                backends.wrap(replace, module, name, functools.partial(_routed, module, theirs))
    backends.wrap(replace, core, "compute_output_spec", _outside_the_graph)
    for method in ("__init__", "assign", "numpy"):
        replace.attribute(Variable, method, _outside_the_graph(getattr(Variable, method)))


class _Routing:
    """In place only while some thread traces, so that no other call pays for it."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                _route(Replacer(self._undo))
            self._users += 1
        _thread.depth += 1
        try:
            yield
        finally:
            _thread.depth -= 1
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._undo.close()


def _as_operand(variable: Variable, dtype: Any = None, name: Any = None, as_ref: bool = False) -> Any:
    return tf.cast(_read(variable), dtype or variable._dtype) if _is_in_pipeline() else NotImplemented


def install(replace: Replacer) -> None:
    trace, routing = StructuredFunctionWrapper.__init__, _Routing()

    @functools.wraps(trace)
    def trace_with_keras(*args: Any, **kwargs: Any) -> None:
        with routing():
            trace(*args, **kwargs)

    replace.attribute(StructuredFunctionWrapper, "__init__", trace_with_keras)
    tf.register_tensor_conversion_function(Variable, _as_operand)
