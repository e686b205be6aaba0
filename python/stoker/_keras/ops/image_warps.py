"""Images read at computed coordinates."""

import math
from collections.abc import Sequence
from typing import Any

from stoker._core import Array, ops, parts
from stoker._keras.ops import random
from stoker._keras.ops.arguments import chosen, require_one_of, widened
from stoker._keras.ops.image_filters import filtered, on_batch

_INTERPOLATES = {"nearest": False, "bilinear": True}
_BORDERS = {
    "constant": None,
    "nearest": parts.Border.NEAREST,
    "wrap": parts.Border.WRAP,
    "mirror": parts.Border.MIRROR,
    "reflect": parts.Border.SYMMETRIC,
}


def _sample(
    x: Array, coordinates: Sequence[Array], interpolation: str, fill_mode: str, fill_value: Any
) -> Array:
    interpolates = chosen("interpolation", interpolation, _INTERPOLATES)
    return parts.sample(x, coordinates, interpolates, chosen("fill_mode", fill_mode, _BORDERS), fill_value)


def _grid(x: Array) -> tuple[Array, Array]:
    """The row and the column of each pixel."""
    rows, columns = ops.arange(x.shape[1], dtype="float32")[:, None], ops.arange(x.shape[2], dtype="float32")
    return ops.broadcast_to(rows, x.shape[:3]), ops.broadcast_to(columns, x.shape[:3])


def _coefficients(transforms: Array) -> list[Array]:
    return ops.unstack(widened(transforms).reshape(-1, 8, 1, 1), 1)


def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: Any = 0.0
) -> Array:
    x, places = Array(inputs), Array(coordinates)
    if places.shape[:1] != (x.ndim,):
        raise ValueError(
            f"First dim of `coordinates` must be the same as the rank of `inputs`, {x.ndim}, "
            f"but their shape is {places.shape}."
        )
    if places.ndim < 2:
        raise ValueError(
            f"Invalid coordinates rank: expected at least rank 2, but the shape is {places.shape}."
        )
    require_one_of("order", order, (0, 1))
    interpolation = "bilinear" if order else "nearest"
    return _sample(x[None, ..., None], list(places[:, None]), interpolation, fill_mode, fill_value)[0, ..., 0]


def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Array:
    def warped(x: Array) -> Array:
        matrices = Array(transform)
        if matrices.ndim not in (1, 2) or matrices.shape[-1] != 8:
            raise ValueError(
                f"Invalid transform rank: expected rank 1 or 2, with 8 numbers for each image, "
                f"not {matrices.shape}."
            )
        h, (row, column) = _coefficients(matrices), _grid(x)
        places = [row * h[4] + column * h[3] + h[5], row * h[1] + column * h[0] + h[2]]
        return _sample(x, places, interpolation, fill_mode, fill_value)

    return on_batch(images, data_format, warped)


def compute_homography_matrix(start_points: Any, end_points: Any) -> Array:
    return parts.homography(widened(end_points).reshape(-1, 4, 2), widened(start_points).reshape(-1, 4, 2))


def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: Any = 0,
    data_format: str | None = None,
) -> Array:
    def warped(x: Array) -> Array:
        start, end = Array(start_points), Array(end_points)
        for name, points in (("start_points", start), ("end_points", end)):
            if points.ndim not in (2, 3) or points.shape[-2:] != (4, 2):
                raise ValueError(
                    f"Invalid {name} shape: expected (4, 2) or (batch, 4, 2), not {points.shape}."
                )
        if start.shape != end.shape:
            raise ValueError(
                f"start_points and end_points must have the same shape, not {start.shape} and {end.shape}."
            )
        h, (row, column) = _coefficients(compute_homography_matrix(start, end)), _grid(x)
        depth = column * h[6] + row * h[7] + 1
        places = [(column * h[i] + row * h[i + 1] + h[i + 2]) / depth for i in (3, 0)]
        return _sample(x, places, interpolation, "constant", fill_value)

    return on_batch(images, data_format, warped)


def _bell_to_three_sigma(sigma: Array, extent: int) -> Array:
    """A traced sigma cannot size the filter, which then spans the image and is zero beyond its reach."""
    reach = ops.floor(3 * sigma)
    room = extent if sigma.is_traced else int(reach)
    offsets = ops.arange(-room, room + 1)
    return ops.softmax(
        ops.where(abs(offsets) <= reach, -ops.square(ops.divide_no_nan(offsets, sigma)) / 2, -math.inf)
    )


def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: Any = 0.0,
    seed: Any = None,
    data_format: str | None = None,
) -> Array:
    def warped(x: Array) -> Array:
        noise = random.normal((*x.shape[:3], 2), stddev=sigma, dtype="float32", seed=seed)
        shifts = alpha * filtered(noise, *(_bell_to_three_sigma(widened(sigma), n) for n in x.shape[1:3]))
        places = [grid + shift for grid, shift in zip(_grid(x), ops.unstack(shifts, -1), strict=True)]
        return _sample(x, places, interpolation, fill_mode, fill_value)

    return on_batch(images, data_format, warped)
