"""TensorFlow's functions and keras.ops on strings."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stoker._arrays.trees import flatten
from stoker._core import Array
from stoker._keras.ops import core, numpy
from stoker._keras.text.strings import WrongKindError
from stoker._keras.text.tracing import Text, Words, apply, is_text
from stoker._tensorflow import backends, context
from stoker._tensorflow.replacing import Replacer

TRACED_TYPES = (Text, Words)

_ELEMENTWISE = """
    as_string identity length lower regex_full_match regex_replace strip to_hash_bucket to_hash_bucket_fast
    to_hash_bucket_strong to_number upper
"""
# What keras.ops does with strings on TensorFlow.
_KERAS_OPS = "concatenate equal expand_dims not_equal repeat reshape split squeeze stack take tile transpose"


def _is_by_row(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    if name in _ELEMENTWISE.split():
        return True
    if name not in ("concat", "concatenate", "expand_dims", "squeeze", "stack"):
        return False
    axis = inspect.signature(function).bind(*args, **kwargs).arguments.get("axis")
    tensors = flatten(args[:1])[0]
    if type(axis) is not int or not tensors or any(type(x) is not Text for x in tensors):
        return False
    return bool(axis % (tensors[0].ndim + (name in ("expand_dims", "stack"))))


def call(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Of a function of TensorFlow's tensors, with strings among its arguments."""
    name = name.rpartition(".")[2]
    if name in ("shape", "size", "rank") and args and isinstance(args[0], TRACED_TYPES):
        if not args[0].shape.is_fully_defined():
            return apply(name, function, args, kwargs)
        return Array(function(np.broadcast_to(False, args[0].shape), *args[1:], **kwargs))
    if name == "reshape" and len(args) == 2 and type(args[0]) is Text and args[0].ndim:
        x, shape = args
        wanted = np.broadcast_to(False, x.shape).reshape([int(extent) for extent in shape]).shape
        if wanted[:1] == tuple(x.shape[:1]):
            return apply(name, function, (x, (-1, *wanted[1:])), is_by_row=True)
    return apply(name, function, args, kwargs, _is_by_row(name, function, args, kwargs))


def are_mixed(nest: Any) -> bool:
    """Whether it holds both strings and Stoker's tensors, as a tf.where on a random draw does."""
    return context.holds(nest, Array) and any(
        is_text(x) or (type(x) is np.ndarray and _are_strings(x)) for x in flatten(nest)[0]
    )


def _holds_text(nest: Any) -> bool:
    return any(map(is_text, nest)) if isinstance(nest, list | tuple) else is_text(nest)


def _converting(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Keras' convert_to_tensor, or its cast."""

    @functools.wraps(convert)
    def convert_text(x: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        wants_text = dtype is tf.string or dtype is str or (type(dtype) is str and dtype == "string")
        if is_text(x) or (type(x) is np.ndarray and _are_strings(x)) or isinstance(x, str | bytes):
            if dtype is not None and not wants_text:
                raise WrongKindError(
                    f"Strings were given where {dtype} is needed. Encode them as numbers first, or take them "
                    'through keras.Input(..., dtype="string") and a layer such as StringLookup.'
                )
        elif not wants_text and not (dtype is None and isinstance(x, list) and x and isinstance(x[0], str)):
            return convert(x, dtype, *args, **kwargs)
        elif isinstance(x, context.OWN_TYPES):
            raise WrongKindError(f"Strings are needed, but {x.dtype} was given. Pass the text itself.")
        return x if is_text(x) else tf.constant(np.asarray(x, object), tf.string)

    return convert_text


def _are_strings(x: np.ndarray) -> bool:
    return x.dtype.kind in "UST" or (
        x.dtype.kind == "O" and x.size > 0 and isinstance(x.flat[0], str | bytes)
    )


def _taking_text(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def on_text(*args: Any, **kwargs: Any) -> Any:
        if context.holds((args, kwargs), TRACED_TYPES):
            return call(name, function, args, kwargs)
        return function(*args, **kwargs)

    return on_text


def _keras_op(name: str, own: Callable[..., Any]) -> Callable[..., Any]:
    def on_text(*args: Any, **kwargs: Any) -> Any:
        if args and _holds_text(args[0]):
            return call(name, getattr(backends.on_tensorflow(numpy), name), args, kwargs)
        return own(*args, **kwargs)

    return on_text


def install(replace: Replacer) -> None:
    for name in _KERAS_OPS.split():
        backends.wrap(replace, numpy, name, functools.partial(_keras_op, name))
    for name in ("convert_to_tensor", "cast"):
        backends.wrap(replace, core, name, _converting)
    backends.wrap(replace, core, "is_tensor", lambda own: lambda x: own(x) or is_text(x))
    for name, function in list(vars(tf.strings).items()):
        if inspect.isfunction(function):
            replace.everywhere(function, _taking_text(name, function))
