"""Convolution and pooling."""

import math
from collections import namedtuple
from collections.abc import Callable
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import chosen
from stoker._keras.ops.nn import convolution, patches
from stoker._tensorflow.ops.arguments import TensorLike, dtype_name, floats, integers, same_dtype, tensor

_PADDINGS = {"VALID": parts.Padding.VALID, "SAME": parts.Padding.SAME}

PooledWithArgmax = namedtuple("PooledWithArgmax", "output argmax")


class _Layout:
    """Reads the arguments that have a number for each spatial axis, or for each axis."""

    def __init__(self, rank: int, data_format: str | None) -> None:
        self.rank, self._is_first = rank, data_format is not None and data_format.startswith("NC")
        self._spatial = slice(2, None) if self._is_first else slice(1, -1)

    def steps(self, value: TensorLike) -> list[int]:
        numbers = [1] if value is None else integers(value)
        if len(numbers) != self.rank + 2:
            return numbers * self.rank if len(numbers) == 1 else numbers
        if numbers[0] != 1 or numbers[1 if self._is_first else -1] != 1:
            raise NotImplementedError(
                "Stoker's windows move only along the spatial axes. Give 1 for the others."
            )
        return numbers[self._spatial]

    def extents(self, shape: Any) -> list[int]:
        return integers(shape)[self._spatial]

    def padded(self, x: Array, padding: Any, value: float = 0) -> tuple[Array, parts.Padding]:
        if isinstance(padding, str):
            return x, chosen("padding", padding.upper(), _PADDINGS)
        return ops.pad(
            x, [(0, 0), *tensor(padding).tolist()[self._spatial], (0, 0)], value
        ), parts.Padding.VALID

    def apply(self, function: Callable[[Array], Array], x: Array) -> Array:
        """`function` gets one batch axis, and the channels last."""
        batch, channels = x.shape[: -self.rank - 1], -self.rank - 1 if self._is_first else -1
        if not batch:
            raise ValueError(f"A batch has at least {self.rank + 2} axes here, but the shape is {x.shape}.")
        x = ops.moveaxis(x, channels, -1)
        y = function(x.reshape(-1, *x.shape[len(batch) :]) if len(batch) > 1 else x)
        return ops.moveaxis(y.reshape(*batch, *y.shape[1:]), -1, channels)


def conv(
    x: TensorLike, kernel: TensorLike, strides: Any, padding: Any, data_format: Any, dilations: Any
) -> Array:
    x, kernel = same_dtype(x, kernel)
    layout = _Layout(kernel.ndim - 2, data_format)

    def convolved(x: Array) -> Array:
        x, kind = layout.padded(x, padding)
        return parts.conv(x, kernel, layout.steps(strides), layout.steps(dilations), kind)

    return layout.apply(convolved, x)


def depthwise(
    x: TensorLike, kernel: TensorLike, strides: Any, padding: Any, data_format: Any, dilations: Any
) -> Array:
    x, kernel = same_dtype(x, kernel)
    layout = _Layout(2, data_format)

    def convolved(x: Array) -> Array:
        x, kind = layout.padded(x, padding)
        steps, gaps = layout.steps(strides), layout.steps(dilations)
        return convolution.depthwise_conv(x, kernel, steps, kind.name, "channels_last", gaps)

    return layout.apply(convolved, x)


def separable(
    x: TensorLike, first: Any, second: Any, strides: Any, padding: Any, data_format: Any, dilations: Any
) -> Array:
    return conv(
        depthwise(x, first, strides, padding, data_format, dilations), second, 1, "VALID", data_format, 1
    )


def conv_transpose(
    x: TensorLike,
    kernel: TensorLike,
    shape: Any,
    strides: Any,
    padding: Any,
    data_format: Any,
    dilations: Any,
) -> Array:
    x, kernel = same_dtype(x, kernel)
    layout = _Layout(kernel.ndim - 2, data_format)
    space, steps, gaps = layout.extents(shape), layout.steps(strides), layout.steps(dilations)
    if not isinstance(padding, str):
        raise NotImplementedError("Stoker takes 'SAME' or 'VALID' here. Slice the result of 'VALID'.")
    is_same = chosen("padding", padding.upper(), _PADDINGS) is parts.Padding.SAME

    def transposed(x: Array) -> Array:
        before = []
        for i, extent in enumerate(space):
            reach = (kernel.shape[i] - 1) * gaps[i] + 1
            if x.shape[1 + i] != ((extent - 1) if is_same else (extent - reach)) // steps[i] + 1:
                raise ValueError(f"conv_transpose: a convolution of {space} would not give {x.shape[1:-1]}.")
            before.append(max((x.shape[1 + i] - 1) * steps[i] + reach - extent, 0) // 2)
        return parts.conv_transpose(x, kernel, space, before, steps, gaps)

    return layout.apply(transposed, x)


def pooling(averages: bool) -> Callable[..., Array]:
    def pool(x: TensorLike, size: Any, strides: Any, padding: Any, data_format: Any) -> Array:
        x = floats(x) if averages else tensor(x)
        layout = _Layout(x.ndim - 2, data_format)

        def pooled(x: Array) -> Array:
            x, kind = layout.padded(x, padding, -math.inf)
            return parts.pool(x, layout.steps(size), layout.steps(strides), kind, averages)

        return layout.apply(pooled, x)

    return pool


def pool(x: TensorLike, size: Any, kind: str, strides: Any, padding: Any, data_format: Any) -> Array:
    return pooling(chosen("pooling_type", kind, {"AVG": True, "MAX": False}))(
        x, size, strides, padding, data_format
    )


def depth_to_space(x: TensorLike, size: int, data_format: str) -> Array:
    return _Layout(2, data_format).apply(lambda x: patches.depth_to_space(x, size), tensor(x))


def space_to_depth(x: TensorLike, size: int, data_format: str) -> Array:
    return _Layout(2, data_format).apply(lambda x: patches.space_to_depth(x, size), tensor(x))


def max_pool_with_argmax(
    x: TensorLike, size: Any, strides: Any, padding: str, data_format: str, dtype: Any, counts_batch: bool
) -> Any:
    x = tensor(x)
    places = ops.arange(x.size if counts_batch else x[0].size, dtype=dtype_name(dtype)).reshape(
        -1, *x.shape[1:]
    )
    values, places = (
        extract_patches(y, size, strides, 1, padding, fill) for y, fill in ((x, -math.inf), (places, 0))
    )
    values, places = (y.reshape(*y.shape[:3], -1, x.shape[-1]) for y in (values, places))
    best = ops.argmax(values, 3, True)
    return PooledWithArgmax(*(ops.take_along_axis(y, best, 3)[:, :, :, 0] for y in (values, places)))


def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, fill: float = 0
) -> Array:
    x, layout = tensor(images), _Layout(2, None)
    is_same = chosen("padding", padding.upper(), _PADDINGS) is parts.Padding.SAME
    for axis, size, step, gap in zip((1, 3), *map(layout.steps, (sizes, strides, rates)), strict=True):
        if is_same:
            total = max((x.shape[axis] - 1) // step * step + (size - 1) * gap + 1 - x.shape[axis], 0)
            x = ops.pad(
                x, [(total // 2, total - total // 2) if i == axis else (0, 0) for i in range(x.ndim)], fill
            )
        x = parts.sliding_windows(x, axis, size, step, gap)
    batch, rows, height, columns, width, channels = x.shape
    return ops.swapaxes(x, 2, 3).reshape(batch, rows, columns, height * width * channels)
