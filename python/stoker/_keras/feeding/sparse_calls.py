"""A layer or a model that is called directly on a SciPy matrix."""

from collections.abc import Callable
from typing import Any

from stoker._keras.feeding.sparse_batches import warn_if_costly
from stoker._keras.ops.arguments import is_sparse


def making_dense(convert: Callable[..., Any]) -> Callable[..., Any]:
    def convert_input(policy: Any, x: Any, autocast: bool, dtype: Any) -> Any:
        if is_sparse(x):
            warn_if_costly(
                x.shape[0], x.shape[1:], "a layer is called on it outside fit, evaluate and predict"
            )
            x = x.toarray()
        return convert(policy, x, autocast, dtype)

    return convert_input
