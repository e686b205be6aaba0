"""Keeps the idle lanes of stateful windows out of losses, metrics and batch statistics."""

import contextlib
import dis
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from stoker._arrays.trees import flatten
from stoker._core import Array, ops
from stoker._keras.compat.differences import ACTIVITY_PENALTY_IS_MEAN
from stoker._keras.ops.states import carried_states

# For each row of the batch under way, whether it holds a real window.
_in_use: ContextVar[Array | None] = ContextVar("lanes_in_use", default=None)
# The batch's own sample weights, which say the same. Their shape does not suit every loss and metric.
_weights: ContextVar[tuple[Array, ...]] = ContextVar("lane_weights", default=())


def _along_rows(lanes: Array, ndim: int) -> Array:
    return lanes.reshape(-1, *[1] * (ndim - 1))


def reset(model: Any, lanes: Array) -> None:
    for state in carried_states(model):
        if state.shape[0] != len(lanes):
            raise ValueError(
                f"{state.path} has a state for {state.shape[0]} rows, but the stateful windows come in "
                f"batches of {len(lanes)}. Give Windows the model's batch_size."
            )
        state.assign(ops.where(_along_rows(lanes, state.ndim), 0, state))


@contextlib.contextmanager
def only(in_use: Array | None, weights: Any) -> Iterator[None]:
    tokens = _in_use.set(in_use), _weights.set(tuple(flatten(weights)[0]))
    try:
        yield
    finally:
        _in_use.reset(tokens[0])
        _weights.reset(tokens[1])


def _users(weights: Any) -> Any:
    return None if any(weights is own for own in _weights.get()) else weights


def real_rows(rows: int) -> Any:
    """How many of the batch's `rows` count."""
    return rows if (in_use := _in_use.get()) is None else ops.sum(in_use.astype("int32"))


def _mask_for(x: Any) -> Array | None:
    """None, unless some lanes may be idle and `x` has a row for each."""
    in_use = _in_use.get()
    if in_use is None or tuple(x.shape[:1]) != in_use.shape:
        return None
    return _along_rows(in_use, len(x.shape))


def over_lanes_in_use(regularizer: Any) -> Any:
    if regularizer is None or _in_use.get() is None:
        return regularizer

    def regularize(x: Array) -> Any:
        if (mask := _mask_for(x)) is None:
            return regularizer(x)
        penalty = regularizer(ops.where(mask, x, 0))
        if ACTIVITY_PENALTY_IS_MEAN:  # Keras divides it by all the rows
            return penalty * len(x) / real_rows(len(x)).astype(penalty.dtype)
        return penalty

    return regularize


def masking_losses(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """Keras' own masks give the mean over what is left, under every kind of reduction."""

    def reduce_in_use(values: Any, sample_weight: Any = None, mask: Any = None, **options: Any) -> Any:
        if _in_use.get() is not None:
            if (lanes := _mask_for(values := Array(values))) is None:
                raise ValueError(
                    f"The loss gives values of shape {values.shape}, so the idle lanes of stateful Windows "
                    "cannot be left out of it. Return a value for each window: reduce with axis=-1."
                )
            if mask is not None:
                lanes = lanes & Array(mask, "bool").reshape((*mask.shape, *[1] * values.ndim)[: values.ndim])
            mask, values = ops.broadcast_to(lanes, values.shape), ops.where(lanes, values, 0)
        return reduce(values, sample_weight=_users(sample_weight), mask=mask, **options)

    return reduce_in_use


def _require_weights(metric: Any) -> None:
    code = inspect.unwrap(type(metric).update_state).__code__
    read = {
        name
        for step in dis.get_instructions(code)
        if "LOAD" in step.opname
        for name in flatten(step.argval)[0]
    }
    if "sample_weight" in code.co_varnames and "sample_weight" not in (*read, *code.co_cellvars):
        raise ValueError(
            f"The metric {metric.name!r} ignores sample_weight, so it would count the idle lanes of stateful "
            "Windows. Multiply its values by sample_weight, which is 0 for those."
        )


def weighting_metrics(update_state: Callable[..., None]) -> Callable[..., None]:
    """Keras gives sample weights only to `weighted_metrics`."""
    from keras.src import metrics

    def update_in_use(group: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        lanes = _mask_for(y_pred) if isinstance(y_pred, Array) else None
        if lanes is None or _users(sample_weight) is not None:
            return update_state(group, y_true, y_pred, _users(sample_weight))
        weights = lanes.astype("float32")
        for metric in group.metrics:
            _require_weights(metric)
            # Each family of metrics wants its weights in a shape of its own.
            if isinstance(metric, metrics.Mean | metrics.Sum):
                own = weights.reshape(-1, 1)
            elif type(metric).update_state.__module__.endswith("confusion_metrics") or y_pred.ndim == 1:
                own = ops.broadcast_to(weights, y_pred.shape)
            else:
                own = ops.broadcast_to(weights[..., 0], y_pred.shape[:-1])
            try:
                metric.update_state(y_true, y_pred, sample_weight=own)
            except ValueError as error:
                error.add_note(
                    f"The metric {metric.name!r} was given weights that leave out the idle lanes of stateful "
                    "Windows. It must give a value for each window: reduce with axis=-1."
                )
                raise
        return None

    return update_in_use


def masking_moments(moments: Callable[..., Any]) -> Callable[..., Any]:
    """For BatchNormalization."""

    def moments_in_use(layer: Any, inputs: Any, mask: Any) -> Any:
        if (lanes := _mask_for(inputs)) is None:
            return moments(layer, inputs, mask)
        counts = ops.broadcast_to(
            lanes if mask is None else lanes & Array(mask, "bool")[..., None], inputs.shape
        )
        axes = layer._reduction_axes
        count = ops.sum(counts.astype(inputs.dtype), axes, keepdims=True)
        mean = ops.divide_no_nan(ops.sum(ops.where(counts, inputs, 0), axes, keepdims=True), count)
        squares = ops.sum(ops.square(ops.where(counts, inputs - mean, 0)), axes, keepdims=True)
        return mean.flatten(), ops.divide_no_nan(squares, count).flatten()

    return moments_in_use
