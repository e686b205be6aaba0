"""Convolutions of each channel of an image."""

from collections.abc import Callable
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.compat.differences import BLUR_IS_HEIGHT_FIRST, standardize_data_format
from stoker._keras.ops.arguments import as_float, widened
from stoker._keras.ops.nn.convolution import with_channels_last


def on_batch(images: Any, data_format: str | None, function: Callable[[Array], Array]) -> Array:
    """Gives `function` [batch, height, width, channels], whatever the layout of `images`."""
    x = Array(images)
    if x.ndim not in (3, 4):
        raise ValueError(
            f"Invalid images rank: expected rank 3 for one image or 4 for a batch, not shape {x.shape}."
        )
    return (
        with_channels_last(x, data_format, function)
        if x.ndim == 4
        else on_batch(x[None], data_format, function)[0]
    )


def filtered(x: Array, down: Array, across: Array) -> Array:
    """By a separable filter, with zeros beyond the edges."""
    result = widened(x)
    for taps in (down[:, None], across[None]):
        kernel = ops.broadcast_to(taps[..., None, None], (*taps.shape, 1, x.shape[-1])).astype(result.dtype)
        result = parts.conv(result, kernel, 1, 1, parts.Padding.SAME)
    return result.astype(as_float(x).dtype)


def _bell(size: int, sigma: Array) -> Array:
    width = ops.maximum(abs(sigma), 1e-3)  # any narrower is no blur at all
    return ops.softmax(-ops.square((ops.arange(size) - (size - 1) / 2) / width) / 2)


def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: str | None = None
) -> Array:
    bells = [_bell(int(size), s) for size, s in zip(kernel_size, widened(sigma), strict=True)]
    down, across = bells if BLUR_IS_HEIGHT_FIRST else reversed(bells)
    return on_batch(images, data_format, lambda x: filtered(x, down, across))


def sobel_edges(images: Any, data_format: str | None = None) -> Array:
    slope, smooth = Array([-1, 0, 1]), Array([1, 2, 1])
    data_format = standardize_data_format(data_format)
    down = on_batch(images, data_format, lambda x: filtered(x, slope, smooth))
    return ops.stack([down, on_batch(images, data_format, lambda x: filtered(x, smooth, slope))], -1)
