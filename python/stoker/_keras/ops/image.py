"""keras.ops.image: colours, resizing and filters."""

from collections.abc import Sequence
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops.arguments import as_float, chosen, is_float, pair, require_one_of, widened
from stoker._keras.ops.image_filters import gaussian_blur as gaussian_blur
from stoker._keras.ops.image_filters import on_batch
from stoker._keras.ops.image_filters import sobel_edges as sobel_edges
from stoker._keras.ops.image_warps import affine_transform as affine_transform
from stoker._keras.ops.image_warps import compute_homography_matrix as compute_homography_matrix
from stoker._keras.ops.image_warps import elastic_transform as elastic_transform
from stoker._keras.ops.image_warps import map_coordinates as map_coordinates
from stoker._keras.ops.image_warps import perspective_transform as perspective_transform

_LUMA = (0.2989, 0.587, 0.114)
_FILTERS = {
    **dict.fromkeys(("linear", "bilinear", "trilinear"), parts.Filter.LINEAR),
    **dict.fromkeys(("cubic", "bicubic", "tricubic"), parts.Filter.CUBIC),
    "lanczos3": parts.Filter.LANCZOS3,
    "lanczos5": parts.Filter.LANCZOS5,
}


def rgb_to_grayscale(images: Any, data_format: str | None = None) -> Array:
    def gray(x: Array) -> Array:
        if x.shape[-1] not in (1, 3):
            raise ValueError(f"Invalid channel size: expected 3 (RGB) or 1 (Grayscale). It is {x.shape[-1]}.")
        return x if x.shape[-1] == 1 else ops.sum(widened(x) * _LUMA, -1, True).astype(x.dtype)

    return on_batch(images, data_format, gray)


def _require_float(x: Array) -> Array:
    if not is_float(x):
        raise ValueError(f"Invalid images dtype: expected float dtype. Cast them from {x.dtype}.")
    return x


def rgb_to_hsv(images: Any, data_format: str | None = None) -> Array:
    return on_batch(images, data_format, lambda x: parts.rgb_to_hsv(_require_float(x)))


def hsv_to_rgb(images: Any, data_format: str | None = None) -> Array:
    return on_batch(images, data_format, lambda x: parts.hsv_to_rgb(_require_float(x)))


def _cropped(x: Array, size: Sequence[int]) -> Array:
    _, height, width, _ = x.shape
    rows = max(min(height, width * size[0] // size[1]), 1)
    columns = max(min(width, height * size[1] // size[0]), 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    return x[:, top : top + rows, left : left + columns]


def _padded(x: Array, size: Sequence[int], fill_value: float) -> Array:
    _, height, width, _ = x.shape
    rows = max(width * size[0] // size[1] - height, 0) // 2
    columns = max(height * size[1] // size[0] - width, 0) // 2
    return ops.pad(x, [(0, 0), pair(rows), pair(columns), (0, 0)], fill_value)


def resize(
    images: Any,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Array:
    require_one_of("interpolation", interpolation, ("bilinear", "nearest", "lanczos3", "lanczos5", "bicubic"))
    require_one_of("fill_mode", fill_mode, ("constant",))
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError("Only one of `pad_to_aspect_ratio` & `crop_to_aspect_ratio` can be True.")
    if len(size) != 2:
        raise ValueError(f"Argument `size` must be a tuple of two elements, height and width, but is {size}.")
    size = [int(extent) for extent in size]

    def resized(x: Array) -> Array:
        if crop_to_aspect_ratio:
            x = _cropped(x, size)
        if pad_to_aspect_ratio:
            x = _padded(x, size, fill_value)
        for axis, extent in enumerate(size, 1):
            if interpolation == "nearest":
                x = parts.resize_nearest(x, axis, extent)
            elif extent != x.shape[axis]:
                x = parts.resample(
                    x, axis, extent, extent / x.shape[axis], 0.0, _FILTERS[interpolation], antialias
                )
        return x if interpolation == "nearest" else as_float(x)

    return on_batch(images, data_format, resized)


def scale_and_translate(
    images: Any,
    output_shape: Sequence[int],
    scale: Any,
    translation: Any,
    spatial_dims: Sequence[int],
    method: str,
    antialias: bool = True,
) -> Array:
    kind = chosen("method", method, _FILTERS)
    x = Array(images)
    for axis, factor, shift in zip(spatial_dims, Array(scale), Array(translation), strict=True):
        x = parts.resample(x, axis, output_shape[axis], factor, shift, kind, antialias)
    return x
