"""Layers that are called on TensorFlow's tensors."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.keras_tensor import KerasTensor

from stoker._arrays.trees import flatten


def building_outside_graphs(maybe_build: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    def build(layer: Any, call_spec: Any) -> None:
        if not layer.built:
            tf = sys.modules.get("tensorflow")
            with tf.init_scope() if tf and not tf.executing_eagerly() else contextlib.nullcontext():
                maybe_build(layer, call_spec)

    return build


def allowing_mixed_tensors(describe: Callable[..., None]) -> Callable[..., None]:
    def describe_call(spec: Any, signature: Any, call_context_args: Any, args: Any, kwargs: Any) -> None:
        given = dict(kwargs)
        try:
            describe(spec, signature, call_context_args, args, kwargs)
        except ValueError:
            kind = getattr(sys.modules.get("tensorflow"), "Tensor", ())
            leaves, structure = flatten((args, given))
            described = (KerasTensor(x.shape, x.dtype.name) if isinstance(x, kind) else x for x in leaves)
            describe(spec, signature, call_context_args, *structure.unflatten(described))

    return describe_call
