from stoker._keras.ops import core, image, linalg, math, nn, numpy
from stoker._keras.ops.core import (
    associative_scan,
    cast,
    cond,
    convert_to_numpy,
    convert_to_tensor,
    custom_gradient,
    fori_loop,
    grad,
    is_tensor,
    map,
    remat,
    scan,
    scatter,
    scatter_update,
    shape,
    slice,
    slice_update,
    stop_gradient,
    switch,
    unstack,
    vectorized_map,
    while_loop,
)  # fmt: skip

__all__ = [
    "associative_scan", "cast", "cond", "convert_to_numpy", "convert_to_tensor", "core", "custom_gradient",
    "fori_loop", "grad", "image", "is_tensor", "linalg", "map", "math", "nn", "numpy", "remat", "scan",
    "scatter", "scatter_update", "shape", "slice", "slice_update", "stop_gradient", "switch", "unstack",
    "vectorized_map", "while_loop",
]  # fmt: skip
