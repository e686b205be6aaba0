"""The calls by which a step turns a batch's strings into numbers."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from keras.src.utils.module_utils import tensorflow as tf

from stoker._arrays.trees import Structure
from stoker._keras.text.strings import Outline

# A graph takes as long to make as so many batches take without one.
_RUNS_BEFORE_A_GRAPH = 8


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Keras raises a layer's error again, and loses the words of one of TensorFlow's."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(error.message) from error


@dataclass(frozen=True)
class Result:
    """A batch's strings are numbered first, and then what each call returns."""

    number: int


@dataclass(frozen=True)
class Call:
    name: str
    function: Callable[..., Any]
    arguments: list[Any]
    structure: Structure
    # Whether each row of its result depends on that row alone, and has a fixed shape.
    is_by_row: bool

    def run(self, results: list[Any]) -> Any:
        args, kwargs = self.structure.unflatten(
            [results[x.number] if type(x) is Result else x for x in self.arguments]
        )
        with _plain_errors():
            return self.function(*args, **kwargs)


def is_numbers(tensor: Any) -> bool:
    return isinstance(tensor, tf.Tensor) and tensor.dtype != tf.string


def outline(calls: list[Call], results: list[Any]) -> Outline:
    """With the shapes of the results, since the step's Python may act on them."""
    shapes = [str(result.shape[1:] if result.shape.rank else ()) for result in results]
    return Outline((*(f"{call.name}{call.arguments}" for call in calls), *shapes))


@dataclass(eq=False)
class Recipe:
    calls: list[Call] = field(default_factory=list)
    _runs: int = 0
    _graph: Any = None

    @property
    def is_by_row(self) -> bool:
        return all(call.is_by_row for call in self.calls)

    def results(self, strings: Any) -> list[Any]:
        results = list(strings)
        for call in self.calls:
            results.append(call.run(results))
        return results

    def follow(self, strings: list[np.ndarray]) -> tuple[list[np.ndarray], Outline]:
        """On a batch of the shapes that it was recorded for."""
        tensors = [tf.constant(values, tf.string) for values in strings]
        self._runs += 1
        if self._runs == _RUNS_BEFORE_A_GRAPH and self.calls:
            function = importlib.import_module("tensorflow.python.eager.def_function").function
            with contextlib.suppress(Exception):  # the user's code among the calls needs values
                self._graph = function(self.results, autograph=False).get_concrete_function(tensors)
        with _plain_errors():
            results = (self._graph or self.results)(tensors)
        return [np.asarray(x) for x in results if is_numbers(x)], outline(self.calls, results)

    def follow_rows(self, strings: list[np.ndarray]) -> list[np.ndarray]:
        """On any number of rows."""
        results = self.results(tf.constant(values, tf.string) for values in strings)
        return [np.asarray(x) for x in results if is_numbers(x)]
