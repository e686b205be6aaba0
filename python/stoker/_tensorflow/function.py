"""tf.function. One that uses Keras becomes a program of the engine, and any other stays TensorFlow's."""

import functools
import types
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from stoker import _core
from stoker._arrays.assumptions.snapshot import Snapshot
from stoker._arrays.guard.frames import ForeignCallError, users_line
from stoker._arrays.transforms import compile
from stoker._arrays.trees import flatten, key_orders_in
from stoker._arrays.warnings import PerformanceWarning
from stoker._core import Array
from stoker._keras.ops.control_flow import is_stepping
from stoker._keras.training.steps import who_looked
from stoker._tensorflow import context, tensors, variables
from stoker._tensorflow.replacing import Replacer

_tf_function = tf.function
_KEPT_VARIANTS = 32
_BY_VALUE = (bool, int, float, str, bytes, tf.DType, np.generic)
_INPUT = object()


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, Array | tf.Tensor | np.ndarray)


def _as_array(leaf: Any) -> Array:
    return Array(leaf, leaf.dtype.name) if isinstance(leaf, np.ndarray) else Array(leaf)


def _fitted(value: Any, spec: Any) -> Any:
    if not isinstance(spec, tf.TensorSpec) or context.is_beyond_arrays(spec):
        return value
    array = Array(value, spec.dtype.name)
    spec.shape.assert_is_compatible_with(tuple(array.shape))
    return array


class _Variant:
    """For one set of the arguments that are not tensors."""

    def __init__(self, function: Callable[..., Any], leaves: list[Any], structure: Any) -> None:
        constants = [_INPUT if _is_input(leaf) else leaf for leaf in leaves]
        self.is_eager = False

        def traced(arrays: list[Array], function: Any, constants: Any) -> Any:
            given = iter(arrays)
            args, kwargs = structure.unflatten([next(given) if x is _INPUT else x for x in constants])
            results, nesting = flatten(function(*args, **kwargs))
            return nesting.unflatten([x if isinstance(x, str) else Array(x) for x in results])

        # Through the partial, a change to the function's or the constants' values is noticed.
        self.run = compile(functools.partial(traced, function=function, constants=constants))


class Function:
    """It has the other members of TensorFlow's own, which it hands on."""

    def __init__(self, function: Callable[..., Any], original: Any, signature: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self.python_function, self._original, self._signature = function, original, signature
        self._variants: dict[Hashable, _Variant] = {}
        self._uses_keras: bool | None = None
        self._has_warned = self._needs_tensorflow = False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_original":
            raise AttributeError(name)
        return getattr(self._original, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Each instance has its own programs, which go with it."""
        if instance is None:
            return self
        bound = vars(instance).get(slot := f"_stoker_function_{id(self)}")
        if bound is None or bound.python_function.__self__ is not instance:  # it may be a copy
            method = types.MethodType(self.python_function, instance)
            bound = vars(instance)[slot] = Function(
                method, self._original.__get__(instance, owner), self._signature
            )
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of an instance binds its methods again."""
        return type(None), ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not context.executing_eagerly():
            return self._original(*args, **kwargs)
        if context.is_in_step() or context.is_symbolic((args, kwargs)):
            return self.python_function(*args, **kwargs)
        if not self._uses_keras:
            self._uses_keras = context.holds((args, kwargs), context.OWN_TYPES) or self._look(args, kwargs)
        if not self._uses_keras:
            context.thread.has_refused_a_graph = False
            try:
                return variables.run_tf_graph(lambda: self._original(*args, **kwargs))
            except Exception:
                if not context.thread.has_refused_a_graph:
                    raise
                self._uses_keras = True  # by a way that the look at its names missed
        if _core.is_taping() or tf.config.functions_run_eagerly():
            return self.python_function(*args, **kwargs)
        if not self._needs_tensorflow:
            try:
                return self._on_stoker(args, kwargs)
            except ForeignCallError:
                if self._look(args, kwargs):
                    raise
                self._needs_tensorflow = True  # it is only given Stoker's tensors
        args, kwargs = tensors.to_numpy((args, kwargs))
        return variables.run_tf_graph(lambda: self._original(*args, **kwargs))

    def _look(self, args: Any, kwargs: Any) -> bool:
        objects = [x for x in flatten((args, kwargs))[0] if not _is_input(x) and not isinstance(x, _BY_VALUE)]
        if self._uses_keras is False and not objects:
            return False
        return Snapshot([self.python_function, *objects], (), frozenset()).reaches_a_framework

    def _on_stoker(self, args: Any, kwargs: Any) -> Any:
        if self._signature is not None:  # which makes tensors of numbers and lists too
            pairs = zip(args, self._signature, strict=False)
            args = (*(_fitted(x, spec) for x, spec in pairs), *args[len(self._signature) :])
        leaves, structure = flatten((args, kwargs))
        if context.is_beyond_arrays(leaves):
            return self._eagerly(args, kwargs, "It is given strings, or ragged or sparse tensors")
        kinds = (
            None if _is_input(x) else (type(x), x if isinstance(x, _BY_VALUE) else id(x)) for x in leaves
        )
        key: Any = structure, key_orders_in(structure), *kinds
        if (variant := self._variants.pop(key, None)) is None:
            variant = _Variant(self.python_function, leaves, structure)
            if len(self._variants) == _KEPT_VARIANTS:
                del self._variants[next(iter(self._variants))]
                self._warn("is compiled for each new value of its Python arguments. Pass tensors instead.")
        self._variants[key] = variant
        if variant.is_eager:
            return self._eagerly(args, kwargs, "")
        try:
            return variant.run([_as_array(x) for x in leaves if _is_input(x)])
        except _core.TraceError as error:
            variant.is_eager = True
            reason = f"{who_looked(error) or users_line()} needs Python at each call"
        return self._eagerly(args, kwargs, reason)

    def _eagerly(self, args: Any, kwargs: Any, reason: str) -> Any:
        self._warn(
            f"runs op by op, which is much slower. {reason}. To keep it compiled, branch with tf.cond or "
            "tf.where, and loop over a data set outside it."
        )
        token = is_stepping.set(True)
        try:
            return self.python_function(*args, **kwargs)
        finally:
            is_stepping.reset(token)

    def _warn(self, words: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            name = getattr(self.python_function, "__name__", type(self.python_function).__name__)
            warnings.warn(f"The tf.function {name!r} {words}", PerformanceWarning, stacklevel=5)


@functools.wraps(_tf_function)
def function(func: Any = None, input_signature: Any = None, *args: Any, **options: Any) -> Any:
    if func is None:
        return lambda func: function(func, input_signature, *args, **options)
    return Function(func, _tf_function(func, input_signature, *args, **options), input_signature)


def install(replace: Replacer) -> None:
    replace.everywhere(_tf_function, function)
