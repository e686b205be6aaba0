"""How TensorFlow reads its arguments."""

from typing import Any

import numpy as np
import tensorflow as tf

from stoker._core import Array

TensorLike = Array | Any  # whatever `tensor` takes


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


def _has_tensors(value: Any) -> bool:
    """NumPy's values, like Python's, give way to the dtype of a tensor."""
    if isinstance(value, list | tuple):
        return any(map(_has_tensors, value))
    return hasattr(value, "dtype") and not isinstance(value, np.ndarray | np.generic)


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
        return Array(same_dtype(*value), None if dtype is None or _has_tensors(value) else dtype_name(dtype))
    return Array(value) if has_dtype(value) else _from_python(value, dtype)


def _from_python(value: Any, dtype: Any) -> Array:
    values = np.asarray(value)
    if values.dtype.kind not in "biufc":
        raise NotAnArrayError(f"A tensor cannot be made of {value!r}.")
    if dtype is None:
        is_small = values.dtype.kind == "i" and (values == values.astype("int32")).all()
        dtype = "float32" if values.dtype.kind == "f" else "int32" if is_small else values.dtype
    elif values.dtype.kind == "f" and values.size and tf.as_dtype(dtype).is_integer:
        raise TypeError(f"{value!r} is not of {dtype_name(dtype)}, as it must be here. Use tf.cast.")
    return Array(values, dtype_name(dtype))


def is_inexact(x: Array) -> bool:
    return "float" in x.dtype.name or x.dtype.kind == "c"


def floats(value: Any) -> Array:
    """For a function that TensorFlow does not define on integers."""
    x = tensor(value)
    if is_inexact(x):
        return x
    if has_dtype(value):
        raise TypeError(f"The tensor is {x.dtype.name}, but must hold floats. Use tf.cast.")
    return x.astype("float32")


def booleans(value: Any) -> Array:
    if (x := tensor(value)).dtype.name != "bool":
        raise TypeError(f"The tensor is {x.dtype.name}, but must be bool. Compare it, or use tf.cast.")
    return x


def _starts_with_text(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, str | bytes)


def _precedence(value: Any) -> int:
    if has_dtype(value):
        return 3 if _has_tensors(value) else 2
    return int(isinstance(value, float))


def same_dtype(*values: Any) -> list[Array]:
    """The operands of one op. TensorFlow promotes nothing."""
    first = max(
        range(len(values)),
        key=lambda i: _precedence(values[i]),
    )
    leader = tensor(values[first])
    arrays = [leader if i == first else tensor(x, leader.dtype) for i, x in enumerate(values)]
    if len(names := dict.fromkeys(x.dtype.name for x in arrays)) > 1:
        raise TypeError(f"The tensors are {' and '.join(names)}, but must have one dtype. Use tf.cast.")
    return arrays


def integers(value: Any) -> list[int]:
    """A shape or some axes. They may be tensors that are known in a trace, such as those of tf.shape."""
    if isinstance(value, int):
        return [value]
    is_listed = isinstance(value, list | tuple | range | tf.TensorShape)
    items = value if is_listed else np.ravel(tensor(value).numpy())
    return [int(item) for item in items]


def axes(value: Any) -> list[int] | None:
    return None if value is None else integers(value)


def normalized_axis(axis: Any, rank: int) -> int:
    if not -rank <= (axis := int(axis)) < rank:
        raise ValueError(f"There is no axis {axis} among {rank}.")
    return int(axis % rank)


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The subscript that applies `key` to one axis."""
    return (*[slice(None)] * axis, key) if axis >= 0 else (..., key, *[slice(None)] * (-1 - axis))
