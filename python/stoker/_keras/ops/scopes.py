"""Name scopes, which tell stoker._arrays.guard where Keras' calls begin and end."""

from typing import Any

from keras.src.backend.common import global_state
from keras.src.backend.common.name_scope import name_scope as keras_name_scope

from stoker._arrays.guard import incoming, outgoing, round_trips


# Keras opens one around each call of a layer, a loss or an optimizer.
class name_scope(keras_name_scope):
    def __enter__(self) -> Any:
        if incoming.tf_tapes():
            incoming.refuse_differentiation("tf.GradientTape")
        return super().__enter__()

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        try:
            if isinstance(error, TypeError):
                outgoing.explain_rejection(error)
        finally:
            super().__exit__()
            round_trips.end_call(self)


def innermost_scope() -> object:
    return (global_state.get_global_attribute("name_scope_stack") or [None])[-1]
