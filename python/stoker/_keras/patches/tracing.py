"""Where Keras asks whether it is being traced."""

from collections.abc import Callable
from typing import Any

from stoker._core import Array


def knowing_traced_arrays(is_tracing: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda layer, layer_idx: (
        layer_idx.is_traced if isinstance(layer_idx, Array) else is_tracing(layer, layer_idx)
    )
