"""Tells stoker._arrays.guard where Keras' layers and steps begin and end."""

from typing import Any

from keras.src import backend
from keras.src.backend.common import global_state
from keras.src.backend.common.name_scope import name_scope

from stoker._arrays.guard import incoming, outgoing, round_trips
from stoker._core import Array
from stoker._keras.ops.control_flow import is_stepping
from stoker._keras.ops.core import Variable


def _enter(scope: name_scope) -> Any:
    if incoming.tf_tapes():
        incoming.refuse_differentiation("tf.GradientTape")
    return name_scope.__enter__(scope)


def _exit(scope: name_scope, kind: object = None, error: object = None, traceback: object = None) -> None:
    try:
        if isinstance(error, TypeError):
            outgoing.explain_rejection(error)
    finally:
        name_scope.__exit__(scope)
        round_trips.end_call(scope)


def _watch_name_scopes() -> None:
    """Keras opens one around each call of a layer, a loss or an optimizer."""
    backend.name_scope.__enter__, backend.name_scope.__exit__ = _enter, _exit


def _innermost_scope() -> object:
    return (global_state.get_global_attribute("name_scope_stack") or [None])[-1]


def install() -> None:
    _watch_name_scopes()
    round_trips.current_call = _innermost_scope
    outgoing.is_in_eager_step = is_stepping.get
    for tensors in (Array, Variable):
        outgoing.refuse_foreign_calls(tensors)
