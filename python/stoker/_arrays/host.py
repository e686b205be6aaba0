"""The only way by which NumPy computes for the engine. Linear algebra uses it."""

import contextvars
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stoker import _core
from stoker._core import Array

# How often each host function has run.
calls: Counter[str] = Counter()

# A backward function is traced along with its forward one, and may use that operation again.
_DEEPEST_GRADIENT = 2
_gradient_depth = contextvars.ContextVar("gradient_depth", default=0)


def call(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Array],
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[Any] | None = None,
) -> list[Array]:
    """Has `function` give a result of each shape. By default they have the first input's dtype."""

    def counted(arrays: Any) -> Any:
        calls[name] += 1
        return list(function(*(x.astype(np.float32) if x.itemsize < 4 else x for x in arrays)))

    dtypes = dtypes or [inputs[0].dtype] * len(shapes)
    specs = [_core.Spec(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    return _core.host_call(name, counted, inputs, specs)


def with_gradient(
    outputs: Sequence[Array], sources: Sequence[Array], backward: Callable[..., Sequence[Array]]
) -> list[Array]:
    depth = _gradient_depth.get()
    if depth >= _DEEPEST_GRADIENT or any(x.dtype.kind == "c" for x in sources):
        return list(outputs)
    token = _gradient_depth.set(depth + 1)
    try:
        return _core.with_gradient(outputs, sources, lambda gradients: list(backward(*gradients)))
    finally:
        _gradient_depth.reset(token)
