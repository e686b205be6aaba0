"""How TensorFlow reads its arguments."""

from typing import Any

import numpy as np
import tensorflow as tf

from stoker._core import Array


class NotAnArrayError(TypeError):
    """A value, such as a string, that only TensorFlow can hold."""


def dtype_name(dtype: Any) -> str:
    found = tf.as_dtype(dtype)
    if not (found.is_numeric or found.is_bool) or found.is_quantized:
        raise NotAnArrayError(f"Stoker's tensors hold only numbers, and not {found.name}.")
    return str(found.name)


def has_dtype(value: Any) -> bool:
    """Python's numbers and lists of them have none, and take that of the tensor beside them."""
    return any(map(has_dtype, value)) if isinstance(value, list | tuple) else hasattr(value, "dtype")


def tensor(value: Any, dtype: Any = None) -> Array:
    """As tf.convert_to_tensor. `dtype` is for a value that has none, or that is NumPy's."""
    if type(value) is Array:
        return value
    if isinstance(value, str | bytes) or (isinstance(value, list | tuple) and _starts_with_text(value)):
        raise NotAnArrayError("Stoker's tensors hold only numbers, and not strings.")
    if isinstance(value, np.ndarray | np.generic):
        return Array(value, dtype_name(value.dtype if dtype is None else dtype))
    if isinstance(value, tf.TensorShape):
        value = value.as_list()
    if isinstance(value, list | tuple) and has_dtype(value):
        return Array(same_dtype(*value))
    if dtype is None or has_dtype(value):
        return Array(value, "float32" if isinstance(value, float) else None)
    return Array(value, dtype_name(dtype))


def _starts_with_text(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, str | bytes)


def same_dtype(*values: Any) -> list[Array]:
    """The operands of one op. TensorFlow promotes nothing."""
    is_host = [not has_dtype(x) or isinstance(x, np.ndarray | np.generic) for x in values]
    first = (
        is_host.index(False)
        if False in is_host
        else next((i for i, x in enumerate(values) if has_dtype(x)), 0)
    )
    if not any(map(has_dtype, values)) and any(isinstance(x, float) for x in values):
        return [tensor(x, "float32") for x in values]
    leader = tensor(values[first])
    arrays = [leader if i == first else tensor(x, leader.dtype) for i, x in enumerate(values)]
    if len(names := dict.fromkeys(x.dtype.name for x in arrays)) > 1:
        raise TypeError(f"The tensors are {' and '.join(names)}, but must have one dtype. Use tf.cast.")
    return arrays


def integers(value: Any) -> list[int]:
    """A shape or some axes. They may be tensors that are known in a trace, such as those of tf.shape."""
    items = (
        value if isinstance(value, list | tuple | range | tf.TensorShape) else np.ravel(tensor(value).numpy())
    )
    return [int(item) for item in items]
