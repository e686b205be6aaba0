"""Fourier transforms and frames."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stoker._core import Array, ops, parts
from stoker._keras.ops import fourier
from stoker._tensorflow.ops.arguments import TensorLike, axes, floats, integers, normalized_axis, tensor


def _halves(value: TensorLike) -> fourier.Complex:
    if (x := tensor(value)).dtype.kind != "c":
        raise TypeError(f"The tensor is {x.dtype.name}, but must be complex. Use tf.cast or tf.complex.")
    return ops.real(x), ops.imag(x)


def of_complex(transform: Callable[[fourier.Complex], fourier.Complex]) -> Callable[[TensorLike], Array]:
    return lambda x: parts.make_complex(*transform(_halves(x)))


def inverse(halves: fourier.Complex) -> fourier.Complex:
    """Swapping the two halves turns the transform round."""
    imaginary, real = fourier.fft(halves[::-1])
    return real / real.shape[-1], imaginary / real.shape[-1]


def _last(lengths: Any) -> int | None:
    return None if lengths is None else integers(lengths)[-1]


def rfft(x: TensorLike, lengths: Any) -> Array:
    return parts.make_complex(*fourier.rfft(floats(x), _last(lengths)))


def irfft(x: TensorLike, lengths: Any) -> Array:
    return fourier.irfft(_halves(x), _last(lengths))


def _down_the_rows(transform: Callable[[fourier.Complex], fourier.Complex], x: Array, lengths: Any) -> Array:
    rows = x.shape[-2] if lengths is None else integers(lengths)[0]
    widths = [(0, 0)] * (x.ndim - 1) + [(0, max(rows - x.shape[-2], 0))]
    real, imaginary = (ops.pad(ops.swapaxes(half, -1, -2)[..., :rows], widths) for half in _halves(x))
    return parts.make_complex(*(ops.swapaxes(half, -1, -2) for half in transform((real, imaginary))))


def rfft2d(x: TensorLike, lengths: Any) -> Array:
    return _down_the_rows(fourier.fft, rfft(x, lengths), lengths)


def irfft2d(x: TensorLike, lengths: Any) -> Array:
    return irfft(_down_the_rows(inverse, tensor(x), lengths), lengths)


def shift(sign: int) -> Callable[[TensorLike, Any], Array]:
    def shifted(value: TensorLike, over: Any) -> Array:
        x = tensor(value)
        for axis in axes(over) or range(x.ndim):
            x = ops.roll(x, sign * (x.shape[axis] // 2), axis)
        return x

    return shifted


def frame(x: TensorLike, length: Any, step: Any, pads_end: bool, value: Any = 0, axis: int = -1) -> Array:
    x, length, step = tensor(x), int(length), int(step)
    axis = normalized_axis(axis, x.ndim)
    if pads_end:
        missing = max((x.shape[axis] - 1) // step * step + length - x.shape[axis], 0)
        x = ops.pad(x, [(0, missing * (i == axis)) for i in range(x.ndim)], tensor(value, x.dtype))
    return parts.sliding_windows(x, axis, length, step)


def overlap_and_add(x: TensorLike, step: Any) -> Array:
    x = tensor(x)
    count, length = x.shape[-2:]
    return parts.overlap_add(x, x.ndim - 2, (count - 1) * int(step) + length, int(step))


def _windowed(frames: Array, window: Any) -> Array:
    return (
        frames
        if window is None
        else frames * tensor(window(frames.shape[-1], dtype=tf.as_dtype(frames.dtype)))
    )


def _enclosing(length: Any, given: Any) -> int:
    """By default, the next power of two."""
    return 1 << (int(length) - 1).bit_length() if given is None else int(given)


def stft(x: TensorLike, length: Any, step: Any, fft_length: Any, window: Any, pads_end: bool) -> Array:
    return rfft(_windowed(frame(floats(x), length, step, pads_end), window), _enclosing(length, fft_length))


def inverse_stft(x: TensorLike, length: Any, step: Any, fft_length: Any, window: Any) -> Array:
    frames = irfft(x, _enclosing(length, fft_length))[..., : int(length)]
    frames = ops.pad(frames, [(0, 0)] * (frames.ndim - 1) + [(0, int(length) - frames.shape[-1])])
    return overlap_and_add(_windowed(frames, window), step)
