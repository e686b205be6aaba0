"""tf.TensorArray in a step or under a tape, as a list. An index must be known during a trace."""

from typing import Any

import tensorflow as tf

from stoker._tensorflow import context
from stoker._tensorflow.replacing import Replacer

_TensorArray = tf.TensorArray


class TensorArray(_TensorArray):  # type: ignore[misc,valid-type]
    dtype = dynamic_size = element_shape = _infer_shape = None  # in place of the base's properties

    def __init__(self, dtype: Any, size: Any, dynamic_size: bool | None, element_shape: Any) -> None:
        self.dtype, self.dynamic_size, self.element_shape = dtype, dynamic_size, element_shape
        self._items: list[Any] = [None] * int(size)

    def size(self) -> Any:
        return tf.convert_to_tensor(len(self._items))

    def write(self, index: Any, value: Any, name: str | None = None) -> "TensorArray":
        """As TensorFlow's eager one does, it changes in place."""
        index = int(index)
        if index < 0 or (index >= len(self._items) and not self.dynamic_size):
            raise IndexError(f"TensorArray: there is no place {index} among {len(self._items)}.")
        self._items += [None] * (index + 1 - len(self._items))
        self._items[index] = tf.convert_to_tensor(value, self.dtype)
        return self

    def read(self, index: Any, name: str | None = None) -> Any:
        if (item := self._items[int(index)]) is not None:
            return item
        return tf.zeros(
            next((x.shape for x in self._items if x is not None), self.element_shape or ()), self.dtype
        )

    def gather(self, indices: Any, name: str | None = None) -> Any:
        return tf.gather(self.stack(), indices)

    def stack(self, name: str | None = None) -> Any:
        if not self._items:
            return tf.zeros((0, *(self.element_shape or ())), self.dtype)
        return tf.stack([self.read(i) for i in range(len(self._items))])

    def concat(self, name: str | None = None) -> Any:
        return tf.concat([self.read(i) for i in range(len(self._items))], 0)

    def unstack(self, value: Any, name: str | None = None) -> "TensorArray":
        self._items = list(tf.convert_to_tensor(value, self.dtype))
        return self

    def identity(self) -> "TensorArray":
        return self

    def close(self, name: str | None = None) -> None:
        self._items = []


class _EitherKind(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _TensorArray)

    def __call__(
        cls, dtype: Any, size: Any = None, dynamic_size: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        is_ours = context.is_in_step() or context.thread.tapes
        if is_ours and context.executing_eagerly() and not context.is_beyond_arrays(dtype):
            return TensorArray(dtype, size, dynamic_size, kwargs.get("element_shape"))
        return _TensorArray(dtype, size, dynamic_size, *args, **kwargs)


def install(replace: Replacer) -> None:
    replace.everywhere(_TensorArray, _EitherKind("TensorArray", (), {"__doc__": _TensorArray.__doc__}))
