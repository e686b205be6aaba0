"""Where Keras narrows 64-bit numbers that the user asked for, since most backends have none."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from keras.src import dtype_policies, layers, losses, metrics, tree
from keras.src.backend.common import dtypes, standardize_dtype
from keras.src.models import Sequential

from stoker._core import Array
from stoker._keras.patches.indices import as_given

# The loss that is being called on float64 predictions.
_widened_loss: ContextVar[Any] = ContextVar("widened_loss", default=None)


def _is_float64(x: Any) -> bool:
    return isinstance(x, Array) and x.dtype == "float64"


def _is_policy_float64() -> bool:
    return bool(dtype_policies.dtype_policy.dtype_policy().compute_dtype == "float64")


def _promote_to_64_bits() -> None:
    """Keras' `result_type` narrows them, so its normalisations would compute in float32."""
    promote = dtypes._lattice_result_type
    dtypes.BIT64_TO_BIT32_DTYPE.clear()

    def promote_as_the_engine(*given: Any) -> str:
        found: str = promote(*given)
        # Narrower integers never make a 64-bit one.
        is_invented = found == "int64" and "int64" not in map(standardize_dtype, given)
        return "int32" if is_invented else found

    dtypes._lattice_result_type = promote_as_the_engine


def _convert_inputs_to_float64() -> None:
    """A layer's NumPy input would pass through floatx on its way to float64."""
    convert = dtype_policies.DTypePolicy.convert_input

    @functools.wraps(convert)
    def convert_input(policy: Any, x: Any, autocast: bool, dtype: Any) -> Any:
        if dtype == "float64" and hasattr(x, "__array__") and (given := as_given(x)) is not None:
            x = given if given.dtype == "float64" else x
        return convert(policy, x, autocast, dtype)

    dtype_policies.DTypePolicy.convert_input = convert_input


def _start_sequential_in_float64() -> None:
    """Until it is built, it would cast the input of a float64 first layer to its own dtype."""
    usual = Sequential.input_dtype.fget

    def input_dtype(model: Any) -> Any:
        first = model._layers[0] if model._layers else None
        is_wide = not isinstance(first, layers.InputLayer | None) and first.input_dtype == "float64"
        return "float64" if is_wide else usual(model)

    Sequential.input_dtype = property(input_dtype)


def _keep_given_statistics() -> None:
    """Normalization converts a given mean and variance to floatx."""
    build = layers.Normalization.build

    @functools.wraps(build)
    def build_in_float64(layer: Any, input_shape: Any) -> None:
        given = layer.input_mean, layer.input_variance
        if layer.compute_dtype != "float64" or given[0] is None:
            return build(layer, input_shape)  # type: ignore[no-any-return]
        vars(layer).update(input_mean=Array(given[0], "float64"), input_variance=Array(given[1], "float64"))
        try:
            build(layer, input_shape)
        finally:
            vars(layer).update(input_mean=given[0], input_variance=given[1])

    layers.Normalization.build = build_in_float64


def _discretize_in_float64() -> None:
    """Discretization casts its input to floatx, whatever the policy."""
    usual = layers.Discretization.input_dtype.fget
    layers.Discretization.input_dtype = property(
        lambda layer: "float64" if _is_policy_float64() or layer.compute_dtype == "float64" else usual(layer)
    )


def _compute_losses_in_float64() -> None:
    """A loss with no dtype of its own would cast float64 predictions to floatx."""
    create, call, usual = losses.Loss.__init__, losses.Loss.__call__, losses.Loss.dtype.fget

    @functools.wraps(create)
    def init(loss: Any, name: Any = None, reduction: Any = "sum_over_batch_size", dtype: Any = None) -> None:
        create(loss, name, reduction, dtype)
        loss._follows_predictions = dtype is None

    @functools.wraps(call)
    def call_in_float64(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        is_wide = getattr(loss, "_follows_predictions", False) and any(map(_is_float64, tree.flatten(y_pred)))
        token = _widened_loss.set(loss if is_wide else None)
        try:
            return call(loss, y_true, y_pred, sample_weight)
        finally:
            _widened_loss.reset(token)

    losses.Loss.__init__, losses.Loss.__call__ = init, call_in_float64
    losses.Loss.dtype = property(lambda loss: "float64" if _widened_loss.get() is loss else usual(loss))


def _keep_metrics_in_float64() -> None:
    """A metric would ignore a float64 policy, and its variables even its own dtype."""
    create, add = metrics.Metric.__init__, metrics.Metric.add_variable

    @functools.wraps(create)
    def init(metric: Any, dtype: Any = None, name: Any = None) -> None:
        create(metric, "float64" if dtype is None and _is_policy_float64() else dtype, name)

    @functools.wraps(add)
    def add_variable(
        metric: Any, shape: Any, initializer: Any, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        is_wide = dtype is None and getattr(metric, "_dtype", None) == "float64"
        return add(metric, shape, initializer, "float64" if is_wide else dtype, *args, **kwargs)

    metrics.Metric.__init__, metrics.Metric.add_variable = init, add_variable


def _subtract_before_narrowing() -> None:
    """RootMeanSquaredError would cast float64 predictions and targets to its dtype, and then subtract."""
    update: Callable[..., Any] = metrics.RootMeanSquaredError.update_state

    @functools.wraps(update)
    def update_state(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if _is_float64(y_pred) and metric.dtype != "float64":
            y_true, y_pred = losses.loss.squeeze_or_expand_to_same_rank(Array(y_true, "float64"), y_pred)
            y_true, y_pred = y_true - y_true, y_pred - y_true
        return update(metric, y_true, y_pred, sample_weight)

    metrics.RootMeanSquaredError.update_state = update_state


def _sum_r2_in_float64() -> None:
    """R2Score would sum the squares of float64 targets in floatx, where their variance cancels."""
    update: Callable[..., Any] = metrics.R2Score.update_state

    @functools.wraps(update)
    def update_state(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if (
            not metric._built
            and not isinstance(y_pred, np.ndarray)
            and getattr(y_pred, "dtype", "") == "float64"
        ):
            metric._dtype = "float64"  # it makes its variables now
        return update(metric, y_true, y_pred, sample_weight)

    metrics.R2Score.update_state = update_state


def install() -> None:
    _promote_to_64_bits()
    _convert_inputs_to_float64()
    _start_sequential_in_float64()
    _keep_given_statistics()
    _discretize_in_float64()
    _compute_losses_in_float64()
    _keep_metrics_in_float64()
    _subtract_before_narrowing()
    _sum_r2_in_float64()
