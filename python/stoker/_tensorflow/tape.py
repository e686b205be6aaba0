"""tf.GradientTape, as a tape of each framework. Gradients cross between them where values did."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stoker import _core
from stoker._arrays import tape as own_tape
from stoker._arrays.guard import incoming
from stoker._arrays.guard.frames import ForeignCallError, place
from stoker._core import Array, ops
from stoker._keras.ops.core import Variable
from stoker._tensorflow import context
from stoker._tensorflow.replacing import Replacer

_TensorFlowTape = tf.GradientTape
_convert_to_tensor = tf.convert_to_tensor

Seeds = list[tuple[Any, Any]]  # targets, each with its gradient or None


def _is_own(x: Any) -> bool:
    return isinstance(x, context.OWN_TYPES)


def _sum(total: Any, gradient: Any) -> Any:
    if total is None or gradient is None:
        return gradient if total is None else total
    return _dense(total) + _dense(gradient)


def _dense(gradient: Any) -> Any:
    return _convert_to_tensor(gradient) if isinstance(gradient, tf.IndexedSlices) else gradient


def _to_tensorflow(array: Array, dtype: Any) -> Any:
    """A gradient, on its way into TensorFlow's backward pass. Outer tapes may differentiate that."""
    if array.is_traced:
        raise _core.TraceError("The gradient has to go back through TensorFlow's own operators.")
    tensor = _convert_to_tensor(ops.stop_gradient(array).numpy().astype(dtype.as_numpy_dtype))
    for tape in context.thread.tapes:
        tape._note_departure(array, tensor)
    return tensor


class GradientTape(_TensorFlowTape):  # type: ignore[misc,valid-type]
    __doc__ = _TensorFlowTape.__doc__

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._is_shared = context.executing_eagerly()  # in a graph it is only TensorFlow's
        # A gradient may cross several times.
        super().__init__(persistent or self._is_shared, watch_accessed_variables)
        self._is_for_one_gradient, self._is_used = not persistent, False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._own = own_tape.GradientTape(True, self._watch_accessed_variables)
        self._arrivals: list[tuple[Any, Array]] = []
        self._departures: list[tuple[Array, Any]] = []
        self._variables: dict[int, Any] = {}

    def _push_tape(self) -> None:
        super()._push_tape()
        if self._is_shared:
            self._own.__enter__()
            context.thread.tapes.append(self)

    def _pop_tape(self) -> None:
        super()._pop_tape()
        if self._is_shared:
            context.thread.tapes.remove(self)
            self._own.__exit__()

    def reset(self) -> None:
        self._pop_tape()
        self._tape = None
        self._start_afresh()
        self._push_tape()

    def _note_arrival(self, tensor: Any, array: Array) -> None:
        if incoming.is_on_a_tf_tape(tensor):
            self._own.watch(array)
            self._arrivals.append((tensor, array))

    def _note_departure(self, array: Array, tensor: Any) -> None:
        super().watch(tensor)
        self._departures.append((array, tensor))

    def _note_read(self, variable: Any) -> None:
        if self._watch_accessed_variables and variable.trainable:
            self._variables[id(variable)] = variable

    def watch(self, tensor: Any) -> None:
        for x in tf.nest.flatten(tensor):
            if _is_own(x) or (self._is_shared and own_tape.is_variable(x)):
                self._own.watch(x)
                self._variables |= {id(x): x} if own_tape.is_variable(x) else {}
            if not _is_own(x):
                super().watch(x)

    def watched_variables(self) -> tuple[Any, ...]:
        return tuple(({id(v): v for v in super().watched_variables()} | self._variables).values())

    @contextlib.contextmanager
    def _one_use(self) -> Iterator[None]:
        if self._is_used:
            raise RuntimeError(
                "This tape has given its gradient. To ask again, make it with persistent=True."
            )
        if self._is_for_one_gradient and self._recording:
            self._pop_tape()
        yield
        if self._is_for_one_gradient:
            self._watched_variables, variables = super().watched_variables(), self._variables
            self._start_afresh()  # frees what was recorded
            self._is_used, self._tape, self._variables = True, None, variables

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
    ) -> Any:
        if not self._is_shared or target is None:
            return super().gradient(target, sources, output_gradients, unconnected_gradients)
        targets, leaves = tf.nest.flatten(target), tf.nest.flatten(sources)
        with self._one_use():
            if not self._departures and not any(map(_is_own, targets + leaves)):
                return super().gradient(target, sources, output_gradients, unconnected_gradients)
            given = [None] * len(targets) if output_gradients is None else tf.nest.flatten(output_gradients)
            found = self._gradients(list(zip(targets, given, strict=True)), leaves)
        if tf.UnconnectedGradients(unconnected_gradients) is tf.UnconnectedGradients.ZERO:
            found = [
                ops.zeros(tuple(x.shape), x.dtype) if g is None else g
                for x, g in zip(leaves, found, strict=True)
            ]
        return tf.nest.pack_sequence_as(sources, found)

    def _gradients(self, seeds: Seeds, sources: list[Any]) -> list[Any]:
        totals: dict[int, Any] = {}
        ours, theirs = [s for s in seeds if _is_own(s[0])], [s for s in seeds if not _is_own(s[0])]
        for target, _ in theirs:
            if not isinstance(target, tf.Tensor | tf.Variable):
                raise ForeignCallError(
                    f"gradient: the target is a {type(target).__name__}, so it was computed where the tape "
                    f"cannot follow ({place()}). Compute it with tf.* or keras.ops."
                )
        unique = list({id(x): x for x in sources}.values())
        arrivals, departures = list(self._arrivals), list(self._departures)
        while ours or theirs:
            theirs += self._back_through_stoker(ours, unique, arrivals, totals) if ours else []
            ours = self._back_through_tensorflow(theirs, unique, departures, totals) if theirs else []
            theirs = []
        return [totals.get(id(x)) for x in sources]

    def _back_through_stoker(
        self, seeds: Seeds, sources: list[Any], arrivals: list[tuple[Any, Array]], totals: dict[int, Any]
    ) -> Seeds:
        foreign = [x for x in sources if not _is_own(x)]
        own = [x for x in sources if _is_own(x) or own_tape.is_variable(x)]
        arrivals = arrivals if foreign or self._departures else []
        targets, given = map(list, zip(*seeds, strict=True))
        of_own, of_arrivals = self._own.gradient(targets, (own, [array for _, array in arrivals]), given)
        for source, gradient in zip(own, of_own, strict=True):
            totals[id(source)] = _sum(totals.get(id(source)), gradient)
        reached = [(x, g) for (x, _), g in zip(arrivals, of_arrivals, strict=True) if g is not None]
        # A lone source that went straight into Stoker needs nothing of TensorFlow, so a trace can have it.
        if len(foreign) == 1 and not self._departures and all(x is foreign[0] for x, _ in reached):
            for source, gradient in reached:
                totals[id(source)] = _sum(totals.get(id(source)), gradient)
            return []
        return [(x, _to_tensorflow(gradient, x.dtype)) for x, gradient in reached]

    def _back_through_tensorflow(
        self, seeds: Seeds, sources: list[Any], departures: list[tuple[Array, Any]], totals: dict[int, Any]
    ) -> Seeds:
        foreign = [x for x in sources if not _is_own(x)]
        merged: dict[int, tuple[Any, Any]] = {}
        for x, given in seeds:
            gradient = _to_tensorflow(Array(given), x.dtype) if _is_own(given) else given
            gradient = np.ones(x.shape, x.dtype.as_numpy_dtype) if gradient is None else gradient
            merged[id(x)] = x, _sum(merged.get(id(x), (x, None))[1], gradient)
        targets, gradients = map(list, zip(*merged.values(), strict=True))
        found = super().gradient(targets, [*foreign, *(tensor for _, tensor in departures)], gradients)
        for source, gradient in zip(foreign, found, strict=False):
            totals[id(source)] = _sum(totals.get(id(source)), gradient)
        crossing = zip(departures, found[len(foreign) :], strict=True)
        return [(array, Array(_dense(g))) for (array, _), g in crossing if g is not None]

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        leaves = tf.nest.flatten(sources)
        if not _is_own(target):
            return super().jacobian(target, sources, unconnected_gradients, *args, **kwargs)
        columns = self._by_element(target, target.shape, leaves, unconnected_gradients)
        found = [c if c is None else c.reshape((*target.shape, *c.shape[1:])) for c in columns]
        return tf.nest.pack_sequence_as(sources, found)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if not _is_own(target):
            return super().batch_jacobian(target, source, unconnected_gradients, *args, **kwargs)
        (column,) = self._by_element(target, target.shape[1:], [source], tf.UnconnectedGradients.ZERO)
        return ops.swapaxes(column, 0, 1).reshape((*target.shape, *source.shape[1:]))

    def _by_element(self, target: Any, shape: Any, sources: list[Any], unconnected: Any) -> list[Any]:
        """For each source, the stacked gradients of each element of `shape`, which ends the target's."""
        picks = np.eye(size := int(np.prod(shape))).reshape(size, *shape)
        with self._one_use():
            seeds = (ops.broadcast_to(Array(pick, target.dtype), target.shape) for pick in picks)
            rows = [self._gradients([(target, seed)], sources) for seed in seeds]
        wants_zeros = tf.UnconnectedGradients(unconnected) is tf.UnconnectedGradients.ZERO
        columns = []
        for source, column in zip(sources, zip(*rows, strict=True), strict=True):
            zeros = ops.zeros((size, *source.shape), Array(source).dtype) if wants_zeros else None
            columns.append(zeros if column[0] is None else ops.stack([Array(_dense(g)) for g in column]))
        return columns


def _noting_reads(value: property) -> property:
    def read(variable: Any) -> Any:
        context.note_read(variable)
        return value.__get__(variable)

    return property(read, value.fset)


def install(replace: Replacer) -> None:
    replace.everywhere(_TensorFlowTape, GradientTape)
    replace.attribute(Variable, "_value", _noting_reads(vars(Variable)["_value"]))
    replace.attribute(incoming, "has_shared_tape", lambda: bool(context.thread.tapes))
