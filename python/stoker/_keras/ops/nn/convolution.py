"""Convolution and pooling. The engine's have their channels last."""

from collections.abc import Callable
from typing import Any

from keras.src.backend.common import backend_utils

from stoker._core import Array, ops, parts
from stoker._keras.compat.differences import standardize_data_format
from stoker._keras.ops.arguments import chosen

_PADDINGS = {"valid": parts.Padding.VALID, "same": parts.Padding.SAME}


def _padding(name: str) -> parts.Padding:
    return chosen("padding", name.lower(), _PADDINGS)


def with_channels_last(inputs: Any, data_format: str | None, function: Callable[[Array], Array]) -> Array:
    if standardize_data_format(data_format) == "channels_last":
        return function(Array(inputs))
    return ops.moveaxis(function(ops.moveaxis(inputs, 1, -1)), -1, 1)


def _require_channels(name: str, inputs: Array, kernel: Array, axis: int, data_format: str | None) -> None:
    channels = inputs.shape[-1 if standardize_data_format(data_format) == "channels_last" else 1]
    if channels != kernel.shape[axis]:
        raise ValueError(
            f"{name}: the input channels must match the kernel, but shapes {inputs.shape} and {kernel.shape} "
            f"have {channels} and {kernel.shape[axis]}."
        )


def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Array:
    kernel = Array(kernel)
    return with_channels_last(
        Array(inputs, kernel.dtype),
        data_format,
        lambda x: parts.conv(x, kernel, strides, dilation_rate, _padding(padding)),
    )


def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Array:
    inputs, kernel = Array(inputs), Array(kernel)
    _require_channels("depthwise_conv", inputs, kernel, -2, data_format)
    *taps, channels, multiplier = kernel.shape
    one_each = kernel.reshape(*taps, 1, channels * multiplier)
    return with_channels_last(
        inputs,
        data_format,
        lambda x: conv(
            ops.repeat(x, multiplier, -1), one_each, strides, padding, "channels_last", dilation_rate
        ),
    )


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Array:
    filtered = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(filtered, pointwise_kernel, data_format=data_format)


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Array:
    inputs, kernel = Array(inputs), Array(kernel)
    _require_channels("conv_transpose", inputs, kernel, -1, data_format)

    def transposed(x: Array) -> Array:
        options = (strides, padding, output_padding)
        shape = backend_utils.compute_conv_transpose_output_shape(
            x.shape, kernel.shape[:-2], kernel.shape[-2], *options, dilation_rate=dilation_rate
        )
        pads = backend_utils.compute_conv_transpose_padding_args_for_jax(
            x.shape, kernel.shape, *options, dilation_rate
        )
        # The result is the part of the full one that those pads would leave.
        gaps = [dilation_rate] * len(pads) if isinstance(dilation_rate, int) else dilation_rate
        crops = [(kernel.shape[i] - 1) * gaps[i] - before for i, (before, _) in enumerate(pads)]
        return parts.conv_transpose(x, kernel, shape[1:-1], crops, strides, dilation_rate)

    return with_channels_last(inputs, data_format, transposed)


def _pool(
    inputs: Any, size: Any, strides: Any, padding: str, data_format: str | None, averages: bool
) -> Array:
    steps = size if strides is None else strides
    return with_channels_last(
        inputs, data_format, lambda x: parts.pool(x, size, steps, _padding(padding), averages)
    )


def max_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: str | None = None
) -> Array:
    return _pool(inputs, pool_size, strides, padding, data_format, averages=False)


def average_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: str | None = None
) -> Array:
    return _pool(inputs, pool_size, strides, padding, data_format, averages=True)


def adaptive_max_pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Array:
    return with_channels_last(inputs, data_format, lambda x: parts.adaptive_max_pool(x, output_size))


def adaptive_average_pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Array:
    return with_channels_last(inputs, data_format, lambda x: parts.adaptive_average_pool(x, output_size))
