"""A tf.Variable that a compiled step uses gets a twin in the engine. Each side sees the other's writes."""

import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, cast

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import (
    BaseResourceVariable,
    ResourceVariable,
)

from stoker import _core
from stoker._arrays import guard
from stoker._arrays.guard.frames import ForeignCallError, module_of, place
from stoker._core import Array, ops
from stoker._keras.ops.core import assigned_variables
from stoker._tensorflow import context, tensors
from stoker._tensorflow.replacing import Replacer

_UNARY: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": getattr(operator, name) for name in ("neg", "abs", "invert")},
    **{f"__{kind.__name__}__": kind for kind in (bool, int, float, iter)},
    "numpy": lambda x: x.numpy(),
    "read_value": lambda x: x,
    "value": lambda x: x,
}
_UPDATES: dict[str, Callable[[Array, Array], Array]] = {
    "assign": lambda _, new: new,
    "assign_add": ops.add,
    "assign_sub": ops.subtract,
}
_GENERATED_OPS = "tensorflow.python.ops.gen_"
_UNSET = object()
_OTHER_WRITES = ("scatter_", "batch_scatter_", "_strided_slice_assign", "_restore_from_tensors")


class Twin:
    """It hangs on the variable's handle, which the results of `assign` share."""

    def __init__(self, variable: Any) -> None:
        self._handle, self._dtype = weakref.ref(variable._handle), variable.dtype
        self.path, self.trainable = variable.name, variable.trainable
        self.cell = _core.Variable(self._read())
        self._version = self.cell.version
        _twins.add(self)

    def is_in_use(self) -> bool:
        return self._handle() is not None

    def _read(self) -> Array:
        with guard.unwatched():
            values = tf.raw_ops.ReadVariableOp(resource=self._handle(), dtype=self._dtype).numpy()
        return _core.compute_constant(lambda: Array(values, self._dtype.name))

    def pull(self) -> None:
        """After TensorFlow has written."""
        self.cell.assign(self._read())
        self._version = self.cell.version

    def push(self) -> None:
        """Before TensorFlow reads."""
        if self._version != self.cell.version and not _core.is_tracing():
            self._version = self.cell.version
            with tf.init_scope():
                tf.raw_ops.AssignVariableOp(resource=self._handle(), value=self.cell.read().numpy())


_twins: weakref.WeakSet[Twin] = weakref.WeakSet()


def _twin_of(variable: Any) -> Twin | None:
    return getattr(variable._handle, "_stoker_twin", None)


def _adopted(variable: Any) -> Twin:
    if (twin := _twin_of(variable)) is None:
        twin = variable._handle._stoker_twin = Twin(variable)
    return twin


def _push_all() -> list[Twin]:
    for twin in (twins := [twin for twin in _twins if twin.is_in_use()]):
        twin.push()
    return twins


def run_tf_graph(function: Callable[[], Any]) -> Any:
    """A graph reads and writes variables by itself."""
    twins = _push_all()
    try:
        return function()
    finally:
        for twin in filter(Twin.is_in_use, twins):
            twin.pull()


def _is_ours(variable: Any) -> bool:
    return context.is_recording() and not context.is_beyond_arrays(variable)


def _value(variable: Any) -> Array:
    if not _is_ours(variable):
        return tensors.to_array(variable.read_value())
    context.note_read(variable)
    return _adopted(variable).cell.read()


def _reading(original: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    def method(variable: Any, *args: Any, **kwargs: Any) -> Any:
        is_beside_own = context.holds(args, context.OWN_TYPES) and context.executing_eagerly()
        is_users = not module_of(sys._getframe(1)).startswith("tensorflow.")
        if is_beside_own or (is_users and _is_ours(variable) and not context.runs_once()):
            return own(_value(variable), *args)
        return original(variable, *args, **kwargs)

    return method


def _writing(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def method(variable: Any, *args: Any, **kwargs: Any) -> Any:
        if _core.is_tracing() and _is_ours(variable):
            return _write_in_trace(name, variable, [*args, *kwargs.values()])
        if args and context.holds(args[0], context.OWN_TYPES):  # no gradient passes through an assignment
            args = ops.stop_gradient(Array(args[0])).numpy(), *args[1:]
        result = original(variable, *args, **kwargs)
        if context.executing_eagerly() and (twin := _twin_of(variable)):
            twin.pull()
        return result

    return method


def _write_in_trace(name: str, variable: Any, given: list[Any]) -> Any:
    if name not in _UPDATES:
        raise ForeignCallError(
            f"tf.Variable.{name} cannot be compiled ({place()}). Assign the result of "
            "tf.tensor_scatter_nd_update instead."
        )
    twin = _adopted(variable)
    twin.cell.assign(_UPDATES[name](twin.cell.read(), Array(given[0], variable.dtype.name)))
    if (assigned := assigned_variables.get()) is not None:
        assigned[id(twin)] = cast(Any, _AsKerasVariable(twin))
    return variable


class _AsKerasVariable:
    """What checkpoints and guards need of a variable that a step assigns."""

    def __init__(self, twin: Twin) -> None:
        self.cell, self.path, self.trainable = twin.cell, twin.path, twin.trainable
        self.dtype, self.shape = self.value.dtype.name, tuple(self.value.shape)

    @property
    def value(self) -> Array:
        return self.cell.read()

    __stoker_array__ = value.fget  # type: ignore[attr-defined]

    def numpy(self) -> Any:
        return self.value.numpy()

    def assign(self, value: Any) -> None:
        self.cell.assign(Array(value, self.dtype))


def _handle(variable: Any) -> Any:
    if twin := _twin_of(variable):
        twin.push()
    return variable._handle


def _stored_handle(variable: Any) -> Any:
    """An op that is given a variable reads it in C++, past the twin and the guard of a step. Finding no
    handle there, it takes the way through the variable's methods."""
    if (handle := vars(variable).get("_handle", _UNSET)) is _UNSET:
        raise AttributeError("_handle")
    is_followed = hasattr(handle, "_stoker_twin") or _core.is_tracing()
    return None if is_followed and module_of(sys._getframe(1)).startswith(_GENERATED_OPS) else handle


def _store_handle(variable: Any, handle: Any) -> None:
    vars(variable)["_handle"] = handle


def _refuse_assignment(part: Array) -> NoReturn:
    raise AttributeError(
        f"A tensor has no assign, and a part of a tf.Variable is one in a step ({place()}). Assign the whole "
        "variable, made with tf.concat or tf.tensor_scatter_nd_update."
    )


def _cell(variable: Any) -> _core.Variable | None:
    """By which a tape knows a variable of the engine."""
    twin = _adopted(variable) if _is_ours(variable) else _twin_of(variable)
    return twin.cell if twin else None


def _made_from_values(original: Callable[..., None]) -> Callable[..., None]:
    def initialize(variable: Any, initial_value: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(initial_value, context.OWN_TYPES):
            initial_value = ops.stop_gradient(Array(initial_value)).numpy()
        original(variable, initial_value, *args, **kwargs)

    return initialize


def install(replace: Replacer) -> None:
    kind = BaseResourceVariable
    for name, own in (tensors.OPERATORS | _UNARY).items():
        replace.attribute(kind, name, _reading(getattr(kind, name), own))
    for writer in (kind, ResourceVariable):
        for name in [name for name in vars(writer) if name in _UPDATES or name.startswith(_OTHER_WRITES)]:
            replace.attribute(writer, name, _writing(name, getattr(writer, name)))
    replace.attribute(kind, "handle", property(_handle))
    replace.attribute(kind, "_handle", property(_stored_handle, _store_handle))
    replace.attribute(Array, "assign", property(_refuse_assignment))
    replace.attribute(kind, "cell", property(_cell))
    replace.attribute(kind, "__stoker_array__", _value)
    replace.attribute(ResourceVariable, "__init__", _made_from_values(ResourceVariable.__init__))
    replace.undo.callback(_push_all)
