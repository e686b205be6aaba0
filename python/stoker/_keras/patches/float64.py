"""Where Keras narrows 64-bit numbers that the user asked for, since most backends have none."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from keras.src import dtype_policies, layers, losses, tree
from keras.src.backend.common import standardize_dtype
from keras.src.backend.config import floatx

from stoker._core import Array
from stoker._keras.patches.indices import as_given

Function = Callable[..., Any]

# The loss that is being called on float64 predictions.
_widened_loss: ContextVar[Any] = ContextVar("widened_loss", default=None)


def _is_float64(x: Any) -> bool:
    return isinstance(x, Array) and x.dtype == "float64"


def _is_policy_float64() -> bool:
    return bool(dtype_policies.dtype_policy.dtype_policy().compute_dtype == "float64")


# Promotion


def narrowing_none(narrower: dict[str, str]) -> dict[str, str]:
    return {}


def inventing_no_int64(promote: Function) -> Function:
    def promote_as_the_engine(*given: Any) -> str:
        found: str = promote(*given)
        is_invented = found == "int64" and "int64" not in map(standardize_dtype, given)
        return "int32" if is_invented else found

    return promote_as_the_engine


def inventing_no_float64(promote: Function) -> Function:
    return lambda dtype: floatx() if "int" in standardize_dtype(dtype) else promote(dtype)


# Layers


def converting_directly(convert: Function) -> Function:
    def convert_input(policy: Any, x: Any, autocast: bool, dtype: Any) -> Any:
        if dtype == "float64" and hasattr(x, "__array__") and (given := as_given(x)) is not None:
            x = given if given.dtype == "float64" else x
        return convert(policy, x, autocast, dtype)

    return convert_input


def following_first_layer(usual: Function) -> Function:
    def input_dtype(model: Any) -> Any:
        first = model._layers[0] if model._layers else None
        is_wide = not isinstance(first, layers.InputLayer | None) and first.input_dtype == "float64"
        return "float64" if is_wide else usual(model)

    return input_dtype


def keeping_given_statistics(build: Function) -> Function:
    def build_in_float64(layer: Any, input_shape: Any) -> Any:
        given = layer.input_mean, layer.input_variance
        if layer.compute_dtype != "float64" or given[0] is None:
            return build(layer, input_shape)
        vars(layer).update(input_mean=Array(given[0], "float64"), input_variance=Array(given[1], "float64"))
        try:
            return build(layer, input_shape)
        finally:
            vars(layer).update(input_mean=given[0], input_variance=given[1])

    return build_in_float64


def following_policy(usual: Function) -> Function:
    return lambda layer: (
        "float64" if _is_policy_float64() or layer.compute_dtype == "float64" else usual(layer)
    )


# Losses


def noting_no_dtype(create: Function) -> Function:
    def init(loss: Any, name: Any = None, reduction: Any = "sum_over_batch_size", dtype: Any = None) -> None:
        create(loss, name, reduction, dtype)
        loss._follows_predictions = dtype is None

    return init


def following_predictions(call: Function) -> Function:
    def call_in_float64(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        is_wide = getattr(loss, "_follows_predictions", False) and any(map(_is_float64, tree.flatten(y_pred)))
        token = _widened_loss.set(loss if is_wide else None)
        try:
            return call(loss, y_true, y_pred, sample_weight)
        finally:
            _widened_loss.reset(token)

    return call_in_float64


def widened_during_call(usual: Function) -> Function:
    return lambda loss: "float64" if _widened_loss.get() is loss else usual(loss)


# Metrics


def heeding_policy(create: Function) -> Function:
    def init(metric: Any, dtype: Any = None, name: Any = None) -> None:
        create(metric, "float64" if dtype is None and _is_policy_float64() else dtype, name)

    return init


def with_metrics_dtype(add: Function) -> Function:
    def add_variable(
        metric: Any, shape: Any, initializer: Any, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        is_wide = dtype is None and getattr(metric, "_dtype", None) == "float64"
        return add(metric, shape, initializer, "float64" if is_wide else dtype, *args, **kwargs)

    return add_variable


def subtracting_first(update: Function) -> Function:
    def update_state(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if _is_float64(y_pred) and metric.dtype != "float64":
            y_true, y_pred = losses.loss.squeeze_or_expand_to_same_rank(Array(y_true, "float64"), y_pred)
            y_true, y_pred = y_true - y_true, y_pred - y_true
        return update(metric, y_true, y_pred, sample_weight)

    return update_state


def summing_in_float64(update: Function) -> Function:
    def update_state(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        is_wide = not isinstance(y_pred, np.ndarray) and getattr(y_pred, "dtype", "") == "float64"
        if is_wide and not metric._built:
            metric._dtype = "float64"  # it makes its variables now
        return update(metric, y_true, y_pred, sample_weight)

    return update_state
