"""Strings inside a step.

Outside a trace they are TensorFlow's tensors. Inside, each is a Text, which notes what is done to it. The
step is rehearsed once to learn that recipe, and then traced with the recipe's numbers as further inputs.
"""

import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np
from keras.src.utils.module_utils import tensorflow as tf

from stoker import _core
from stoker._arrays.trees import flatten
from stoker._core import Array, ops
from stoker._keras.text.recipes import Call, Recipe, Result, is_numbers, outline
from stoker._keras.text.strings import Strings, WithText, whole, with_strings

# Is filled in while a step is rehearsed.
rehearsed: ContextVar[Recipe | None] = ContextVar("rehearsed", default=None)

_DEPARTED = "What the step does to its strings depends on what they hold."


def _needs_values(*args: Any, **kwargs: Any) -> NoReturn:
    raise _core.TraceError("A traced tensor of strings has no value.")


class _Recording:
    def __init__(self, examples: list[Any], numbers: list[Array], traced: Array) -> None:
        self.recipe = rehearsed.get() or Recipe()
        self.results, self._numbers = examples, iter(numbers)
        self._traced = traced  # any array of the trace

    def add(self, call: Call) -> "Text | Array":
        def run() -> Array:
            self.results.append(call.run(self.results))
            return Array(0)

        # Outside the trace, where the tf.* functions of a custom `standardize` are TensorFlow's own.
        _core.compute_constant(run)
        result = self.results[-1]
        if not isinstance(result, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
            _needs_values()
        self.recipe.calls.append(call)
        if not is_numbers(result):
            return Text(result, self, len(self.results) - 1)
        if rehearsed.get():
            return ops.broadcast_to(self._traced.sum().astype(result.dtype.name), tuple(result.shape))
        numbers = next(self._numbers, None)
        if numbers is None or tuple(numbers.shape) != tuple(result.shape):
            raise _core.TraceError(_DEPARTED)
        return numbers


class Text:
    """A traced tensor of strings, or a ragged one that was made of strings."""

    def __init__(self, example: Any, recording: _Recording, number: int) -> None:
        self.shape, self.dtype, self.ndim = example.shape, example.dtype, example.shape.rank
        self.example, self.recording, self.number = example, recording, number

    def get_shape(self) -> Any:
        return self.shape

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: Any) -> Any:
        first = key[0] if isinstance(key, tuple) else key
        is_by_row = isinstance(first, slice) and first == slice(None)
        return apply("index", operator.getitem, (self, key), is_by_row=is_by_row)

    def __eq__(self, other: object) -> Any:
        return apply("==", operator.eq, (self, other), is_by_row=isinstance(other, str | bytes))

    def __ne__(self, other: object) -> Any:
        return apply("!=", operator.ne, (self, other), is_by_row=isinstance(other, str | bytes))

    def __add__(self, other: object) -> Any:
        return apply("+", operator.add, (self, other), is_by_row=isinstance(other, str | bytes | Text))

    def __radd__(self, other: object) -> Any:
        return apply("+", operator.add, (other, self), is_by_row=isinstance(other, str | bytes))

    def to_tensor(self, *args: Any, **kwargs: Any) -> Any:
        return apply("to_tensor", tf.RaggedTensor.to_tensor, (self, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self.example, name):
            _needs_values()
        raise AttributeError(name)

    __array__ = __tf_tensor__ = __bool__ = __iter__ = _needs_values
    __hash__ = object.__hash__


class Words:
    """A vocabulary's strings at traced places. They can only leave the step."""

    def __init__(self, vocabulary: np.ndarray, places: Array) -> None:
        self.strings = Strings(vocabulary, places)
        self.shape, self.dtype, self.ndim = tf.TensorShape(tuple(places.shape)), tf.string, places.ndim

    __array__ = __tf_tensor__ = __bool__ = __getitem__ = __eq__ = __ne__ = __add__ = numpy = _needs_values
    __hash__ = object.__hash__


def is_text(x: Any) -> bool:
    """Whether it is a tensor of strings, traced or not."""
    if type(x) is Array or (module := sys.modules.get("tensorflow")) is None:
        return False
    return type(x) is Text or getattr(x, "dtype", None) is module.string


def apply(
    name: str, function: Callable[..., Any], args: Any, kwargs: Any = None, is_by_row: bool = False
) -> Any:
    """`function` takes TensorFlow's tensors. With a Text among its arguments, it runs ahead of the step."""
    leaves, structure = flatten((args, kwargs or {}))
    if any(type(x) is Words or (type(x) is Array and x.is_traced) or hasattr(x, "cell") for x in leaves):
        _needs_values()
    texts = [x for x in leaves if type(x) is Text]
    arguments = [
        Result(x.number) if type(x) is Text else x.numpy() if type(x) is Array else x for x in leaves
    ]
    call = Call(name, function, arguments, structure, is_by_row)
    return texts[0].recording.add(call) if texts else call.run([])


def _as_output(leaf: Any) -> Any:
    if type(leaf) is Words:
        return leaf.strings
    return whole(np.asarray(leaf, object)) if is_text(leaf) else leaf


def _called_on_text(step: Callable[[Any], Any], batch: WithText) -> Any:
    leaves, structure = with_strings(batch.data)
    strings = [x for x in leaves if type(x) is Strings]
    if not (strings and _core.is_tracing()):
        return step(
            structure.unflatten(tf.constant(x.read(), tf.string) if type(x) is Strings else x for x in leaves)
        )
    # A traced batch holds its own strings, or else at least as many like them.
    examples = [x.values[: len(x.rows)] if x.rows.ndim else x.values[0] for x in strings]
    recording = _Recording([tf.constant(x, tf.string) for x in examples], batch.numbers, strings[0].rows)
    texts = iter([Text(x, recording, number) for number, x in enumerate(recording.results)])
    result = step(structure.unflatten(next(texts) if type(x) is Strings else x for x in leaves))
    if not rehearsed.get() and outline(recording.recipe.calls, recording.results) != batch.outline:
        raise _core.TraceError(_DEPARTED)
    return result


def knowing_text(step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`step`, for batches and results that may hold strings."""

    def run(batch: Any) -> Any:
        result = _called_on_text(step, batch) if type(batch) is WithText else step(batch)
        leaves, structure = flatten(result)
        return structure.unflatten(map(_as_output, leaves)) if any(map(is_text, leaves)) else result

    return run
