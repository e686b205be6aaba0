"""Images as patches, and back."""

from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import pair


def unfold(input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Array:
    x = ops.pad(input, [(0, 0), (0, 0), *((width, width) for width in pair(padding))])
    for axis, size, step, gap in zip((2, 4), pair(kernel_size), pair(stride), pair(dilation), strict=True):
        x = parts.sliding_windows(x, axis, size, step, gap)
    batch, channels, rows, height, columns, width = x.shape
    return x.transpose(0, 1, 3, 5, 2, 4).reshape(batch, channels * height * width, rows * columns)


def fold(
    x: Array, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Array:
    x = Array(x)
    sizes, gaps, steps, (top, left) = pair(kernel_size), pair(dilation), pair(stride), pair(padding)
    height, width = pair(output_size)
    extents = (height + 2 * top, width + 2 * left)
    places = [(extents[i] - gaps[i] * (sizes[i] - 1) - 1) // steps[i] + 1 for i in (0, 1)]
    x = x.reshape(x.shape[0], x.shape[1] // (sizes[0] * sizes[1]), *sizes, *places).transpose(
        0, 1, 4, 2, 5, 3
    )
    for i in (0, 1):
        x = parts.overlap_add(x, 2 + i, extents[i], steps[i], gaps[i])
    return x[:, :, top : top + height, left : left + width]


def depth_to_space(x: Array, block_size: int, data_format: str = "channels_last") -> Array:
    x, b = Array(x), block_size
    if data_format == "channels_last":
        n, h, w, c = x.shape
        return ops.swapaxes(x.reshape(n, h, w, b, c // b), 2, 3).reshape(n, h * b, w * b, c // b**2)
    n, c, h, w = x.shape
    return x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c // b**2, h * b, w * b)


def space_to_depth(x: Array, block_size: int, data_format: str = "channels_last") -> Array:
    x, b = Array(x), block_size
    if data_format == "channels_last":
        n, h, w, c = x.shape
        return ops.swapaxes(x.reshape(n, h // b, b, w // b, b * c), 2, 3).reshape(n, h // b, w // b, c * b**2)
    n, c, h, w = x.shape
    return (
        x.reshape(n, c, h // b, b, w // b, b).transpose(0, 1, 3, 5, 2, 4).reshape(n, c * b**2, h // b, w // b)
    )
