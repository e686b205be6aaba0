"""Where Keras casts a model's inputs to integers, which would wrap or truncate them in silence."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import layers
from keras.src.backend.common import KerasVariable, standardize_dtype
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.models import Sequential
from keras.src.utils.backend_utils import in_tf_graph

from stoker._core import Array, parts


def as_given(x: Any) -> Array | None:
    """`x` in its own dtype, float64 too. None for what holds no plain numbers."""
    if isinstance(x, Array | KerasVariable):
        return x if isinstance(x, Array) else Array(x)
    if (
        in_tf_graph()
        or isinstance(x, KerasTensor)
        or not (hasattr(x, "__array__") or isinstance(x, int | float))
    ):
        return None
    values = np.asanyarray(x)
    return Array(values, values.dtype.name) if values.dtype.kind in "biuf" else None


def _fitted(x: Any, declared: KerasTensor) -> Any:
    dtype = standardize_dtype(declared.dtype)
    if "int" not in dtype or (given := as_given(x)) is None or given.dtype == dtype:
        return x
    remedy = f"Correct the data, or give the Input another dtype than {dtype}."
    fitted = parts.exact_cast(given, dtype, f"Input {declared.name!r}: value", remedy)
    if (mask := get_keras_mask(x)) is not None:
        set_keras_mask(fitted, mask)
    return fitted


def converting_exactly(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda model, flat_inputs: convert(model, list(map(_fitted, flat_inputs, model._inputs)))


def calling_exactly(inherited: Callable[..., Any]) -> Callable[..., Any]:
    def call(model: Any, *args: Any, **kwargs: Any) -> Any:
        if model._layers and isinstance(first := model._layers[0], layers.InputLayer):
            args = (*(_fitted(x, first.output) for x in args[:1]), *args[1:])
            if "inputs" in kwargs:
                kwargs["inputs"] = _fitted(kwargs["inputs"], first.output)
        return super(Sequential, model).__call__(*args, **kwargs)

    return call


def _is_reversed(layer: Any, reverse: bool = False, *args: Any, **kwargs: Any) -> bool:
    """Whether the call takes vectors, and not indices."""
    return isinstance(layer, layers.ReversibleEmbedding) and reverse


def with_checked_indices(lookup: Callable[..., Any]) -> Callable[..., Any]:
    def checked_lookup(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        takes_indices = layer.built and not _is_reversed(layer, *args, **kwargs)
        if takes_indices and (given := as_given(inputs)) is not None:
            remedy = "Correct the data, or raise input_dim. A missing value needs an index of its own."
            rows = layer._embeddings.shape[0]
            inputs = parts.checked_choices(given, rows, f"Embedding {layer.name!r}: index", remedy)
        return lookup(layer, inputs, *args, **kwargs)

    return checked_lookup
