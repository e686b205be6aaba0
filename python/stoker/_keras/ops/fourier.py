"""Fourier transforms. Complex values are pairs of arrays."""

import math
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, is_float

Complex = tuple[Array, Array]

# The constant term of each periodic raised cosine.
_WINDOWS = {"hann": 0.5, "hamming": 0.54}


def _checked(x: Any) -> Complex:
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise ValueError(f"Input `x` should be a tuple of two tensors, real and imaginary, but is {x!r}.")
    real, imaginary = Array(x[0]), Array(x[1])
    if real.shape != imaginary.shape:
        raise ValueError(
            f"Both the real and imaginary parts should have the same shape, "
            f"not {real.shape} and {imaginary.shape}."
        )
    if not is_float(real) or not is_float(imaginary):
        raise ValueError(f"A part of `x` is not of type float: {real.dtype} and {imaginary.dtype}. Cast it.")
    return real, imaginary.astype(real.dtype)


def as_complex(x: Any) -> Array:
    return parts.make_complex(*_checked(x))


def _resized(x: Array, length: int) -> Array:
    return ops.pad(x[..., :length], [(0, 0)] * (x.ndim - 1) + [(0, max(length - x.shape[-1], 0))])


def _on_two_axes(x: Complex, inverse: bool) -> Complex:
    for _ in range(2):
        real, imaginary = parts.fft(*x, inverse)
        x = ops.swapaxes(real, -1, -2), ops.swapaxes(imaginary, -1, -2)
    return x


def fft(x: Any) -> Complex:
    return parts.fft(*_checked(x))


def fft2(x: Any) -> Complex:
    return _on_two_axes(_checked(x), inverse=False)


def ifft2(x: Any) -> Complex:
    real, imaginary = _on_two_axes(_checked(x), inverse=True)
    count = math.prod(real.shape[-2:])
    return real / count, imaginary / count


def rfft(x: Any, fft_length: int | None = None) -> Complex:
    signal = as_float(x)
    length = fft_length or signal.shape[-1]
    real, imaginary = (half[..., : length // 2 + 1] for half in parts.fft(_resized(signal, length), None))
    # Rounding would give the frequencies that are their own mirror image a phase of either sign.
    return real, ops.where(2 * ops.arange(length // 2 + 1) % length == 0, 0, imaginary)


def irfft(x: Any, fft_length: int | None = None) -> Array:
    halves = _checked(x)
    length = fft_length or 2 * (halves[0].shape[-1] - 1)
    # Each frequency stands for its mirror image too, unless it is its own.
    twice = 2 * ops.arange(length)
    shares = ops.where(twice % length == 0, 1, ops.where(twice < length, 2, 0))
    real, imaginary = (_resized(half, length) * shares for half in halves)
    return parts.fft(real, imaginary, inverse=True)[0] / length


def _window(window: Any, length: int, fft_length: int, dtype: Any) -> Array:
    if fft_length < length:
        raise ValueError(f"`fft_length` must equal or exceed `sequence_length`, but {fft_length} < {length}.")
    if window is None:
        return ops.ones(fft_length, dtype)
    if isinstance(window, str):
        if window not in _WINDOWS:
            raise ValueError(
                f"If a string is passed to `window`, it must be 'hann' or 'hamming', not {window!r}."
            )
        cosine = ops.cos(ops.arange(length, dtype=dtype) * (2 * math.pi / length))
        window = _WINDOWS[window] - (1 - _WINDOWS[window]) * cosine
    weights = Array(window, dtype)
    if weights.shape != (length,):
        raise ValueError(f"The shape of `window` must be equal to ({length},), but is {weights.shape}.")
    before = (fft_length - length) // 2
    return ops.pad(weights, [(before, fft_length - length - before)])


def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Complex:
    signal = Array(x)
    if signal.dtype.name not in ("float32", "float64"):
        raise TypeError(f"Invalid input type for stft: {signal.dtype}. Cast it to `float32` or `float64`.")
    weights = _window(window, sequence_length, fft_length, signal.dtype)
    if center:
        widths = [(0, 0)] * (signal.ndim - 1) + [(fft_length // 2, fft_length // 2)]
        signal = parts.extend(signal, widths, parts.Border.MIRROR)
    return rfft(parts.sliding_windows(signal, -1, fft_length, sequence_stride) * weights)


def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Array:
    frames = irfft(x, fft_length)
    if frames.ndim < 2:
        raise ValueError(
            f"istft: `x` must have at least 2 dimensions, frames and frequencies, not {frames.ndim}."
        )
    weights = _window(window, sequence_length, fft_length, frames.dtype)
    extent = fft_length + sequence_stride * (frames.shape[-2] - 1)
    signal = parts.overlap_add(frames * weights, frames.ndim - 2, extent, sequence_stride)
    if window is not None:  # without one, Keras leaves the frames summed
        cover = parts.overlap_add(
            ops.broadcast_to(ops.square(weights), frames.shape[-2:]), 0, extent, sequence_stride
        )
        signal = signal / ops.where(cover > 1e-10, cover, 1)
    margin = fft_length // 2 if center else 0
    return signal[..., margin : extent - margin if length is None else margin + length]
