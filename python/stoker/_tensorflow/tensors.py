"""Stoker's tensors answer as TensorFlow's do, and mix with them."""

import dis
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np
import tensorflow as tf

from stoker._arrays import guard
from stoker._arrays.guard.round_trips import StandIn
from stoker._core import Array
from stoker._keras.ops.core import Variable
from stoker._tensorflow import context
from stoker._tensorflow.replacing import Replacer

_convert_to_tensor = tf.convert_to_tensor
_REFLECTED = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: function(y, x)


# Each special method, with what it does on Stoker's arrays.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": getattr(operator, f"__{name}__") for name in (*_REFLECTED, *_COMPARISONS, "getitem")},
    **{f"__r{name}__": _reflected(getattr(operator, f"__{name}__")) for name in _REFLECTED},
}


class Shape(tuple[int, ...]):
    """A tuple with the members of a tf.TensorShape."""

    __slots__ = ()
    rank = ndims = property(len)

    def as_list(self) -> list[int]:
        return list(self)

    def num_elements(self) -> int:
        return math.prod(self)

    def is_fully_defined(self) -> bool:
        return True

    def concatenate(self, other: Any) -> "Shape":
        return Shape((*self, *other))

    def __radd__(self, other: Any) -> Any:
        return other + list(self) if isinstance(other, list) else Shape((*other, *self))

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Shape(item) if type(key) is slice else item

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("assert_", "with_rank", "is_compatible", "merge_with", "dims")):
            raise AttributeError(name)
        return getattr(tf.TensorShape(tuple(self)), name)

    __add__ = concatenate
    __hash__ = tuple.__hash__


def _set_shape(x: Any, shape: Any) -> None:
    tf.TensorShape(tuple(x.shape)).assert_is_compatible_with(shape)


@functools.lru_cache(maxsize=1024)
def _before_dtype_members(code: CodeType) -> frozenset[int]:
    """The places in `code` whose value is then asked for a member that only a tf.DType has."""
    members = {name for name in code.co_names if name in dir(tf.DType) and not hasattr(np.dtype, name)}
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"] if members else []
    return frozenset(
        offset
        for step, following in itertools.pairwise(steps)
        if following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in members
        for offset in range(step.offset, following.offset)
    )


def _either_dtype(own: Callable[[Array], Any]) -> property:
    """NumPy's dtypes take no new members, and NumPy takes no other. So x.dtype.is_floating looks ahead."""

    def dtype(x: Array) -> Any:
        caller = sys._getframe(1)
        return tf.as_dtype(own(x)) if caller.f_lasti in _before_dtype_members(caller.f_code) else own(x)

    return property(dtype)


def to_array(tensor: Any) -> Array:
    """Of one of TensorFlow's tensors. The tapes that are on are told, so that its gradient can go back."""
    if not hasattr(tensor, "_numpy"):
        context.thread.has_refused_a_graph = True
        raise NotImplementedError(
            "A tensor of a TensorFlow graph was given to the engine, as by a recurrent layer or an "
            "assignment inside a tf.data function. Do that in the model, or through tf.py_function."
        )
    if context.is_beyond_arrays(tensor):
        raise TypeError(f"A tensor of {tensor.dtype.name} holds no numbers. Give it to a lookup layer first.")
    if not context.thread.tapes:
        guard.admit(tensor)
    array = Array(StandIn(tensor), tensor.dtype.name)
    for tape in context.thread.tapes if tensor.dtype.is_floating else ():
        tape._note_arrival(tensor, array)
    return array


def _giving_way(original: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    def method(tensor: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
        if context.holds(other, context.OWN_TYPES) and context.executing_eagerly():
            if not context.is_beyond_arrays(tensor):
                return own(Array(tensor), other)
        elif isinstance(other, tf.Variable) and context.is_recording():
            return own(Array(tensor), Array(other))
        return original(tensor, other, *args, **kwargs)

    return method


def to_numpy(nest: Any) -> Any:
    return tf.nest.map_structure(lambda x: np.asarray(x) if isinstance(x, context.OWN_TYPES) else x, nest)


def _convert_list(items: Any, dtype: Any = None, name: Any = None, as_ref: bool = False) -> Any:
    """TensorFlow would take a scalar of Stoker's, as in [tf.shape(x)[0], 2], for a further list."""
    if not context.holds(items, context.OWN_TYPES):
        return NotImplemented
    return _convert_to_tensor(to_numpy(items), dtype, name=name)


def _add_members(replace: Replacer, kind: Any) -> None:
    shape, values = kind.shape.fget, kind.numpy
    replace.attribute(kind, "shape", property(lambda x: Shape(shape(x))))
    replace.attribute(kind, "numpy", lambda x: _scalar_or_array(values(x)))
    replace.attribute(kind, "get_shape", lambda x: x.shape)
    replace.attribute(kind, "set_shape", _set_shape)


def install(replace: Replacer) -> None:
    for kind in context.OWN_TYPES:
        _add_members(replace, kind)
    replace.attribute(Array, "dtype", _either_dtype(vars(Array)["dtype"].fget))
    replace.attribute(Variable, "read_value", lambda variable: variable.value)
    tf.register_tensor_conversion_function((list, tuple), _convert_list, priority=90)
    replace.attribute(tf.Tensor, "__stoker_array__", to_array)
    for name, own in OPERATORS.items():
        replace.attribute(tf.Tensor, name, _giving_way(getattr(tf.Tensor, name), own))


def _scalar_or_array(values: Any) -> Any:
    return values if values.ndim else values[()]
