"""Sends a call of one of the table's functions to Stoker or to TensorFlow."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from stoker._arrays.cached import cached_property
from stoker._arrays.guard.frames import ForeignCallError, place
from stoker._core import Array, ops
from stoker._tensorflow import context, symbolic, text
from stoker._tensorflow.ops.arguments import NotAnArrayError
from stoker._tensorflow.replacing import Replacer, find

Implementation = Callable[..., Any]

_MAY_CHANGE_NOTHING = {
    "identity",
    "reshape",
    "squeeze",
    "transpose",
    "broadcast_to",
    "ensure_shape",
    "tile",
    "slice",
    "pad",
    "reverse",
}


@dataclass(frozen=True)
class InSteps:
    """A row that Stoker takes in eager steps too, whatever its arguments: it draws, or calls a function."""

    implementation: Implementation


@dataclass(frozen=True)
class Around:
    """A row that leaves the work to the original. `call` gets that, and the arguments as they were given."""

    call: Implementation


Entry = Implementation | InSteps | Around


def _as_written(original: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*(Array(x) if isinstance(x, context.OWN_TYPES) else x for x in args), **kwargs)


# Keras wrote tensorflow.keras.backend with tf.*, so its calls reach the other rows.
AS_WRITTEN = Around(_as_written)


class _Row:
    """TensorFlow's own signature reads the call, so names and defaults are always its own.

    The implementation gets the arguments in that order, less `name`, and as many as it takes. The others must
    be at their defaults.
    """

    def __init__(self, name: str, original: Any, implementation: Implementation) -> None:
        self.name, self._original, self._implementation = name, original, implementation

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._original)

    @cached_property
    def _taken(self) -> int | None:
        parameters = inspect.signature(self._implementation).parameters.values()
        return None if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(parameters)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            call = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"tf.{self.name}: {error}") from None
        call.apply_defaults()
        call.arguments.pop("name", None)
        given = list(call.arguments.items())
        for name, value in given[self._taken :] if self._taken is not None else ():
            default = self._signature.parameters[name].default
            if value is not default and not (
                isinstance(value, int | str | tuple | dict) and _is(value, default)
            ):
                raise NotImplementedError(f"Stoker lacks the option `{name}`. Leave it out.")
        result = self._implementation(*(value for _, value in given[: self._taken]))
        return _distinct(result, given[0][1]) if self.name in _MAY_CHANGE_NOTHING else result


def _distinct(result: Array, given: Any) -> Array:
    """A tape must tell a result from its argument, even where the engine would use one array for both."""
    is_same = isinstance(given, Array) and given.dtype.kind in "fcV" and given.shape == result.shape
    return ops.where(True, result, False) if is_same else result


def _is(value: Any, default: Any) -> bool:
    return not value if default is inspect.Parameter.empty else bool(value == default)


def _is_keras_own_use(caller: dict[str, Any]) -> bool:
    """Those are for lookups, text and data sets. Elsewhere Keras calls what the user has given it."""
    module = caller.get("__name__", "")
    return "tf" in caller and module.startswith("keras.src.") and module != "keras.src.legacy.backend"


def _dispatching(row: _Row, original: Any, is_in_steps: bool) -> Any:
    def on_stoker(args: Any, kwargs: Any) -> Any:
        try:
            return row(*args, **kwargs)
        except NotImplementedError as error:
            if type(error) is not NotImplementedError:
                raise
            lack = str(error)
        raise ForeignCallError(f"tf.{row.name} ({place()}): {lack}")

    @functools.wraps(original)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        given = (args, kwargs) if kwargs else args
        if not context.executing_eagerly() or _is_keras_own_use(sys._getframe(1).f_globals):
            return original(*args, **kwargs)
        if context.is_symbolic(given):
            return symbolic.call(row.name, args, kwargs)
        if context.holds(given, text.TRACED_TYPES) or text.are_mixed(given):
            return text.call(row.name, original, args, kwargs)
        if context.holds(given, context.OWN_TYPES) and not context.is_beyond_arrays(given):
            try:
                return on_stoker(args, kwargs)
            except (ForeignCallError, NotAnArrayError):
                if context.is_in_step() or context.thread.tapes:
                    raise
            return original(*args, **kwargs)  # nothing follows the values here
        is_ours = context.is_in_step() if is_in_steps else context.is_recording()
        if not is_ours or context.is_beyond_arrays(given) or context.runs_once():
            return original(*args, **kwargs)
        try:
            return on_stoker(args, kwargs)
        except (ForeignCallError, NotAnArrayError):
            if is_in_steps or context.holds(given, tf.Variable):
                raise
        return original(*args, **kwargs)  # of constants, so its result is one

    return dispatch


def _surrounding(name: str, original: Any, call: Implementation) -> Any:
    @functools.wraps(original)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if context.executing_eagerly() and not _is_keras_own_use(sys._getframe(1).f_globals):
            if context.is_symbolic((args, kwargs)):
                return symbolic.call(name, args, kwargs)
            if context.is_in_step() or context.holds((args, kwargs), context.OWN_TYPES):
                return call(original, *args, **kwargs)
        return original(*args, **kwargs)

    return dispatch


def _replacement(name: str, original: Any, entry: Entry) -> Any:
    if isinstance(entry, Around):
        return _surrounding(name, original, entry.call)
    row = _Row(name, original, entry.implementation if isinstance(entry, InSteps) else entry)
    return _dispatching(row, original, isinstance(entry, InSteps))


def install(replace: Replacer, table: Mapping[str, Entry]) -> None:
    for name, original in [(name, find(name)) for name in table]:
        replace.everywhere(original, _replacement(name, original, table[name]))
