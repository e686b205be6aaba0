"""The base class that Keras takes from each backend for its layers."""

import threading
from collections.abc import Callable
from typing import Any

from stoker._arrays.assumptions import ReportsEdits
from stoker._keras.patches import lanes, seeding


class _PerThread:
    """An attribute in which Keras keeps something for the length of one call."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, owner: type) -> Any:
        if layer is None:
            return self
        own = vars(layer._per_thread)
        return own[self._name] if self._name in own else own.setdefault(self._name, self._make())

    def __set__(self, layer: Any, value: Any) -> None:
        setattr(layer._per_thread, self._name, value)


class _ThreadState(threading.local):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


class StokerLayer(ReportsEdits):
    # Threads may call one layer at once, and each has its own losses and recurrent dropout masks.
    _losses = _PerThread(list)
    _loss_ids = _PerThread(set)
    _dropout_mask = _PerThread(type(None))
    _recurrent_dropout_mask = _PerThread(type(None))

    def __init__(self) -> None:
        vars(self).update(_per_thread=_ThreadState(), _seed_call=seeding.note_new_layer(self))

    @property
    def activity_regularizer(self) -> Any:
        return lanes.over_lanes_in_use(vars(self).get("activity_regularizer"))

    @activity_regularizer.setter
    def activity_regularizer(self, regularizer: Any) -> None:
        vars(self)["activity_regularizer"] = regularizer
