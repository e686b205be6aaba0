"""tf.custom_gradient and tf.recompute_grad, which choose their framework at each call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stoker import _core
from stoker._core import Array, ops
from stoker._tensorflow import context
from stoker._tensorflow.ops.arguments import tensor
from stoker._tensorflow.replacing import Replacer

_custom_gradient, _recompute_grad = tf.custom_gradient, tf.recompute_grad


class _Reads:
    """Stands among the tapes, to hear which trainable variables are read."""

    def __init__(self) -> None:
        self.variables: dict[int, Any] = {}

    def _note_read(self, variable: Any) -> None:
        if variable.trainable:
            self.variables[id(variable)] = variable


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    is_tensor = [isinstance(x, (*context.OWN_TYPES, tf.Tensor, tf.Variable)) for x in tf.nest.flatten(args)]
    leaves = [Array(x) if wanted else x for x, wanted in zip(tf.nest.flatten(args), is_tensor, strict=True)]
    context.thread.listeners.append(reads := _Reads())
    try:
        result, gradient = function(*tf.nest.pack_sequence_as(args, leaves), **kwargs)
    finally:
        context.thread.listeners.remove(reads)
    variables = list(reads.variables.values())
    accepted = inspect.getfullargspec(gradient)
    if variables and not (accepted.varkw or "variables" in (*accepted.args, *accepted.kwonlyargs)):
        raise TypeError(
            "custom_gradient: the function reads trainable variables, so its gradient must take `variables`, "
            "and return theirs too."
        )
    inputs = [x for x, wanted in zip(leaves, is_tensor, strict=True) if wanted] + list(map(Array, variables))
    are_floats = ["float" in x.dtype.name for x in inputs]

    def backward(upstream: Any) -> list[Array]:
        found, of_variables = (
            gradient(*upstream, variables=variables) if variables else (gradient(*upstream), [])
        )
        found = tf.nest.flatten(found)
        if len(found) == len(leaves):  # there is one for each argument, tensor or not
            found = [g for g, wanted in zip(found, is_tensor, strict=True) if wanted]
        if len(found := [*found, *of_variables]) != len(inputs):
            raise ValueError(f"custom_gradient: {len(inputs)} gradients are due, but {len(found)} came back.")
        return [
            ops.zeros(x.shape, x.dtype) if g is None else ops.broadcast_to(tensor(g, x.dtype), x.shape)
            for x, g, is_float in zip(inputs, found, are_floats, strict=True)
            if is_float
        ]

    sources = [x for x, is_float in zip(inputs, are_floats, strict=True) if is_float]
    outputs = _core.with_gradient([tensor(x) for x in tf.nest.flatten(result)], sources, backward)
    return tf.nest.pack_sequence_as(result, outputs)


def _either(function: Any, original: Any, own: Callable[[Any, Any], Any]) -> Any:
    @functools.wraps(function)
    def choose(*args: Any, **kwargs: Any) -> Any:
        is_ours = context.is_in_step() or context.holds((args, kwargs), context.OWN_TYPES)
        return own(args, kwargs) if is_ours and context.executing_eagerly() else original(*args, **kwargs)

    return choose


@functools.wraps(_custom_gradient)
def custom_gradient(f: Any = None) -> Any:
    return custom_gradient if f is None else _either(f, _custom_gradient(f), functools.partial(_call, f))


@functools.wraps(_recompute_grad)
def recompute_grad(f: Any) -> Any:
    return _either(f, _recompute_grad(f), lambda args, kwargs: f(*args, **kwargs))


def install(replace: Replacer) -> None:
    replace.everywhere(_custom_gradient, custom_gradient)
    replace.everywhere(_recompute_grad, recompute_grad)
