"""The values of images: dtypes, colours, edges and likeness."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import is_float
from stoker._tensorflow.ops.arguments import TensorLike, dtype_name, floats, same_dtype, tensor
from stoker._tensorflow.ops.convolution import depthwise, pooling
from stoker._tensorflow.ops.elementwise import clip_by_value, maximum, saturate_cast
from stoker._tensorflow.ops.image import images

_IMAGE_AXES = (-3, -2, -1)
_LUMA = np.array([[0.2989], [0.587], [0.114]])


def convert_image_dtype(value: TensorLike, dtype: Any, saturates: bool = False) -> Array:
    x, name = tensor(value), dtype_name(dtype)
    own, wanted = tf.as_dtype(x.dtype), tf.as_dtype(name)
    if own == wanted or (own.is_floating and wanted.is_floating):
        return x.astype(name)
    if wanted.is_floating:
        return x.astype(name) * float(1 / own.max)
    convert: Callable[[Array, str], Array] = saturate_cast if saturates else Array.astype
    if own.is_floating:
        return convert(x * (wanted.max + 0.5), name)
    if own.max > wanted.max:
        return convert(x // ((own.max + 1) // (wanted.max + 1)), name)
    return convert(x, name) * int((wanted.max + 1) // (own.max + 1))


def _as_floats(value: TensorLike, change: Callable[[Array], Array]) -> Array:
    x = tensor(value)
    return convert_image_dtype(change(x if is_float(x) else convert_image_dtype(x, "float32")), x.dtype, True)


def _number(value: TensorLike, like: Array) -> Array:
    return tensor(value, like.dtype).astype(like.dtype)


def rgb_to_grayscale(value: TensorLike) -> Array:
    x = tensor(value)
    return convert_image_dtype(convert_image_dtype(x, "float32") @ Array(_LUMA, "float32"), x.dtype)


def grayscale_to_rgb(value: TensorLike) -> Array:
    if (x := tensor(value)).shape[-1] != 1:
        raise ValueError(f"grayscale_to_rgb: the image must have one channel, but has shape {x.shape}.")
    return ops.repeat(x, 3, -1)


def linear_colours(original: Callable[[Any], Any]) -> Callable[[Any], Array]:
    """The matrix is what TensorFlow's own function makes of the identity."""

    def convert(value: TensorLike) -> Array:
        x = floats(value)
        return x @ Array(original(np.eye(3)).numpy(), x.dtype)

    return convert


def adjust_brightness(value: TensorLike, delta: Any) -> Array:
    return _as_floats(value, lambda x: x + _number(delta, x))


def adjust_contrast(value: TensorLike, factor: Any) -> Array:
    def adjusted(x: Array) -> Array:
        mean = ops.mean(x, (-3, -2), True)
        return (x - mean) * _number(factor, x) + mean

    return _as_floats(value, adjusted)


def adjust_gamma(value: TensorLike, gamma: Any, gain: Any) -> Array:
    return _as_floats(value, lambda x: _number(gain, x) * x ** _number(gamma, x))


def _in_hsv(value: TensorLike, channel: int, change: Callable[[Array], Array]) -> Array:
    def adjusted(x: Array) -> Array:
        channels = ops.unstack(parts.rgb_to_hsv(x), -1)
        channels[channel] = change(channels[channel])
        return parts.hsv_to_rgb(ops.stack(channels, -1))

    return _as_floats(value, adjusted)


def adjust_hue(value: TensorLike, delta: Any) -> Array:
    return _in_hsv(value, 0, lambda hue: (hue + _number(delta, hue)) % 1)


def adjust_saturation(value: TensorLike, factor: Any) -> Array:
    return _in_hsv(value, 1, lambda saturation: clip_by_value(saturation * _number(factor, saturation), 0, 1))


def per_image_standardization(value: TensorLike) -> Array:
    x = tensor(value).astype("float32")
    deviation = maximum(ops.sqrt(ops.var(x, _IMAGE_AXES, True)), math.prod(x.shape[-3:]) ** -0.5)
    return (x - ops.mean(x, _IMAGE_AXES, True)) / deviation


def _differences(x: Array) -> tuple[Array, Array]:
    return x[..., 1:, :, :] - x[..., :-1, :, :], x[..., 1:, :] - x[..., :-1, :]


def image_gradients(value: TensorLike) -> tuple[Array, Array]:
    down, across = _differences(images(value))
    return ops.pad(down, [(0, 0), (0, 1), (0, 0), (0, 0)]), ops.pad(across, [(0, 0), (0, 0), (0, 1), (0, 0)])


def total_variation(value: TensorLike) -> Array:
    down, across = _differences(images(value))
    return abs(down).sum(_IMAGE_AXES) + abs(across).sum(_IMAGE_AXES)


def _filtered(x: Array, kernels: Any) -> Array:
    """Each channel with each of `kernels`, which is [rows, columns, count]."""
    each = np.repeat(kernels[:, :, None], x.shape[-1], 2)
    return depthwise(x, Array(each, x.dtype), 1, "VALID", None, 1)


def sobel_edges(value: TensorLike) -> Array:
    x, down = floats(value), np.outer([-1, 0, 1], [1, 2, 1])
    padded = parts.extend(x, [(0, 0), (1, 1), (1, 1), (0, 0)], parts.Border.MIRROR)
    return _filtered(padded, np.stack([down, down.T], -1)).reshape(*x.shape, 2)


def _compared(a: TensorLike, b: TensorLike, peak: Any) -> list[Array]:
    a, b = same_dtype(a, b)
    return [convert_image_dtype(x, "float32") for x in (a, b, tensor(peak).astype(a.dtype))]


def psnr(a: TensorLike, b: TensorLike, peak: Any) -> Array:
    a, b, peak = _compared(a, b, peak)
    return 20 * ops.log10(peak) - 10 * ops.log10(ops.mean(ops.square(a - b), _IMAGE_AXES))


def _likeness(
    a: Array, b: Array, peak: Array, size: int, sigma: float, k1: float, k2: float
) -> tuple[Array, Array]:
    """The maps of luminance and of contrast with structure (Wang and others, 2004)."""
    if min(a.shape[-3:-1]) < size:
        raise ValueError(f"ssim: images of {a.shape[-3:-1]} are smaller than the filter. Lower filter_size.")
    bell = np.exp(-0.5 * np.square((np.arange(size) - (size - 1) / 2) / sigma))
    bell /= bell.sum()

    def local_mean(x: Array) -> Array:
        return _filtered(_filtered(x[None], bell[:, None, None]), bell[None, :, None])[0]

    mean_a, mean_b = local_mean(a), local_mean(b)
    product, squares = 2 * mean_a * mean_b, ops.square(mean_a) + ops.square(mean_b)
    c1, c2 = ops.square(k1 * peak), ops.square(k2 * peak)
    structure = (2 * local_mean(a * b) - product + c2) / (local_mean(a * a + b * b) - squares + c2)
    return (product + c1) / (squares + c1), structure


def ssim(
    a: TensorLike, b: TensorLike, peak: Any, size: int, sigma: float, k1: float, k2: float, as_map: bool
) -> Array:
    a, b, peak = _compared(a, b, peak)
    return ops.mean(ops.multiply(*_likeness(a, b, peak, size, sigma, k1, k2)), -1 if as_map else _IMAGE_AXES)


def _halved(x: Array) -> Array:
    batch = x.reshape(-1, *x.shape[-3:])
    even = parts.extend(
        batch, [(0, 0), (0, x.shape[-3] % 2), (0, x.shape[-2] % 2), (0, 0)], parts.Border.SYMMETRIC
    )
    half = pooling(averages=True)(even, 2, 2, "VALID", None)
    return half.reshape(*x.shape[:-3], *half.shape[1:])


def ssim_multiscale(
    a: TensorLike, b: TensorLike, peak: Any, powers: Any, size: int, sigma: float, k1: float, k2: float
) -> Array:
    a, b, peak = _compared(a, b, peak)
    product = Array(1.0, "float32")
    for scale, power in enumerate(powers, 1):
        luminance, structure = _likeness(a, b, peak, size, sigma, k1, k2)
        term = luminance * structure if scale == len(powers) else structure
        product = product * ops.relu(ops.mean(term, (-3, -2))) ** power
        a, b = _halved(a), _halved(b)
    return ops.mean(product, -1)
