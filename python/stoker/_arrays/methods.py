"""The everyday methods of NumPy's and JAX's arrays, in terms of the engine's functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays import origins
from stoker._arrays.devices import device
from stoker._core import Array, ops

# NumPy's functions that call the method of their name.
_INTEGER_RESULTS = {"all", "any", "argmax", "argmin", "argpartition", "argsort", "nonzero", "searchsorted"}
_CALLING_METHODS = _INTEGER_RESULTS | {
    "amax", "amin", "around", "clip", "cumprod", "cumsum", "imag", "max", "mean", "min", "prod", "real",
    "repeat", "round", "std", "sum", "swapaxes", "take", "var",
}  # fmt: skip


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError("A tensor cannot write to `out`. Use the result that is returned.")


def _reduction(reduce: Any, combine: Any, neutral: Callable[[Array], Any]) -> Callable[..., Array]:
    def method(
        self: Array,
        axis: Any = None,
        keepdims: bool = False,
        *,
        dtype: Any = None,
        out: None = None,
        initial: Any = None,
        where: Any = None,
    ) -> Array:
        _refuse_out(out)
        x = self if dtype is None else self.astype(dtype)
        if where is not None:
            x = ops.where(where, x, neutral(x))
        result: Array = reduce(x, axis, bool(keepdims))
        result = result if initial is None else combine(result, initial)
        return result if dtype is None else result.astype(dtype)

    return method


def _limit(x: Array, sign: int) -> Any:
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).max if sign > 0 else np.iinfo(x.dtype).min
    return sign > 0 if x.dtype.kind == "b" else sign * math.inf


def _position(find: Any) -> Callable[..., Array]:
    def method(self: Array, axis: int | None = None, out: None = None, keepdims: bool = False) -> Any:
        _refuse_out(out)
        return find(self, axis, bool(keepdims))

    return method


def _running(accumulate: Any) -> Callable[..., Array]:
    def method(self: Array, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        _refuse_out(out)
        return accumulate(self, axis) if dtype is None else accumulate(self.astype(dtype), axis).astype(dtype)

    return method


def _count(x: Array, axis: Any, keepdims: bool, where: Any) -> Array:
    return ops.sum(ops.broadcast_to(Array(True if where is None else where, "bool"), x.shape), axis, keepdims)


class _Update:
    """What `x.at[key]` gives. Each method returns a new array."""

    def __init__(self, x: Array, key: Any) -> None:
        self._x, self._key = x, key

    def _scatter(self, values: Any, how: str | None) -> Array:
        x = self._x
        with device(x.device):
            places = ops.arange(x.size).reshape(x.shape)[self._key]
            updates = ops.broadcast_to(Array(values, x.dtype), places.shape)
            return ops.scatter_update(
                x.flatten(), places.reshape(places.size, 1), updates.flatten(), how
            ).reshape(x.shape)

    def get(self) -> Array:
        return self._x[self._key]

    def set(self, values: Any) -> Array:
        return self._scatter(values, None)

    def add(self, values: Any) -> Array:
        return self._scatter(values, "add")

    def subtract(self, values: Any) -> Array:
        return self._scatter(-Array(values, self._x.dtype), "add")

    def multiply(self, values: Any) -> Array:
        return self._scatter(values, "mul")

    def _factors(self, values: Any) -> Array:
        with device(self._x.device):
            return _Update(ops.ones(self._x.shape, ops.multiply(self._x, values).dtype), self._key).multiply(
                values
            )

    def divide(self, values: Any) -> Array:
        return self._x / self._factors(values)

    def power(self, values: Any) -> Array:
        return self._x ** self._factors(values)

    def min(self, values: Any) -> Array:
        return self._scatter(values, "min")

    def max(self, values: Any) -> Array:
        return self._scatter(values, "max")


class _At:
    def __init__(self, x: Array) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> _Update:
        return _Update(self._x, key)


class _Methods:
    """Its members become Array's. `keepdims` comes second in the reductions."""

    sum = _reduction(ops.sum, ops.add, lambda x: False)
    prod = _reduction(ops.prod, ops.multiply, lambda x: True)
    max = _reduction(ops.max, ops.maximum, lambda x: _limit(x, -1))
    min = _reduction(ops.min, ops.minimum, lambda x: _limit(x, 1))
    any = _reduction(ops.any, ops.logical_or, lambda x: False)
    all = _reduction(ops.all, ops.logical_and, lambda x: True)
    argmax, argmin = _position(ops.argmax), _position(ops.argmin)
    cumsum, cumprod = _running(ops.cumsum), _running(ops.cumprod)

    def mean(
        self: Any,
        axis: Any = None,
        keepdims: bool = False,
        *,
        dtype: Any = None,
        out: None = None,
        where: Any = None,
    ) -> Any:
        _refuse_out(out)
        x = self if dtype is None else self.astype(dtype)
        if where is None:
            mean = ops.mean(x, axis, bool(keepdims))
        else:
            mean = x.sum(axis, keepdims, where=where) / _count(x, axis, bool(keepdims), where)
        return mean if dtype is None else mean.astype(dtype)

    def var(
        self: Any,
        axis: Any = None,
        keepdims: bool = False,
        *,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        where: Any = None,
    ) -> Any:
        _refuse_out(out)
        x = self if dtype is None else self.astype(dtype)
        if where is None:
            variance = ops.var(x, axis, bool(keepdims))
            count = x.size // max(variance.size, 1)
            return variance * (count / (count - ddof) if count > ddof else math.nan) if ddof else variance
        squares = abs(x - x.mean(axis, True, where=where)) ** 2
        return squares.sum(axis, keepdims, where=where) / (_count(x, axis, bool(keepdims), where) - ddof)

    def std(self: Any, axis: Any = None, keepdims: bool = False, *, dtype: Any = None, **options: Any) -> Any:
        # The variance of float16 overflows long before its root does.
        is_narrow = dtype is None and "float" in self.dtype.name and self.itemsize < 4
        root = ops.sqrt(self.var(axis, keepdims, dtype="float32" if is_narrow else dtype, **options))
        return root.astype(self.dtype) if is_narrow else root

    def ptp(self: Any, axis: Any = None, keepdims: bool = False, *, out: None = None) -> Any:
        return self.max(axis, keepdims, out=out) - self.min(axis, keepdims)

    def argsort(
        self: Any,
        axis: int | None = -1,
        *,
        kind: Any = None,
        order: None = None,
        stable: Any = True,
        descending: bool = False,
    ) -> Any:
        """Always stable."""
        if not descending:
            return ops.argsort(self, axis)
        x, axis = (self.flatten(), 0) if axis is None else (self, axis)
        return x.shape[axis] - 1 - ops.flip(ops.argsort(ops.flip(x, axis), axis), axis)

    def argpartition(
        self: Any, kth: int, axis: int | None = -1, *, kind: Any = None, order: None = None
    ) -> Array:
        return ops.argsort(self, axis)

    def sort(
        self: Any,
        axis: int | None = -1,
        *,
        kind: Any = None,
        order: None = None,
        stable: Any = True,
        descending: bool = False,
    ) -> Array:
        """A sorted copy, as in JAX."""
        return ops.flip(ops.sort(self, axis), axis) if descending else ops.sort(self, axis)

    def searchsorted(self: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
        if side not in ("left", "right"):
            raise ValueError(f"side is {side!r}, but must be 'left' or 'right'.")
        return _core.parts.searchsorted(self if sorter is None else self[sorter], v, side == "right")

    def nonzero(self: Any) -> tuple[Array, ...]:
        return tuple(ops.nonzero(self))

    def clip(self: Any, min: Any = None, max: Any = None, out: None = None) -> Any:
        _refuse_out(out)
        x = self if min is None else ops.maximum(self, min)
        return x if max is None else ops.minimum(x, max)

    def round(self: Any, decimals: int = 0, out: None = None) -> Array:
        _refuse_out(out)
        return ops.round(self, decimals)

    def dot(self: Any, b: Any) -> Array:
        return ops.dot(self, b)

    def take(
        self: Any, indices: Any, axis: int | None = None, out: None = None, mode: str | None = None
    ) -> Array:
        _refuse_out(out)
        if mode not in (None, "raise", "wrap", "clip"):
            raise ValueError(f"mode is {mode!r}, but must be 'raise', 'wrap' or 'clip'.")
        if mode in ("wrap", "clip"):
            extent = self.size if axis is None else self.shape[axis]
            indices = ops.mod(indices, extent) if mode == "wrap" else ops.clip(indices, 0, extent - 1)
        return ops.take(self, indices, axis)

    def compress(self: Any, condition: Any, axis: int | None = None, out: None = None) -> Any:
        return self.take(ops.nonzero(condition)[0], axis, out)

    def repeat(self: Any, repeats: Any, axis: int | None = None) -> Array:
        if np.ndim(repeats) == 0:
            return ops.repeat(self, repeats.__index__(), axis)
        extent = self.size if axis is None else self.shape[axis]
        return ops.take(self, np.arange(extent, dtype="int32").repeat(np.asarray(repeats)), axis)

    def ravel(self: Any, order: str = "C") -> Any:
        if order not in ("C", "F"):
            raise ValueError(f"order is {order!r}, but must be 'C' or 'F'.")
        return (self.T if order == "F" else self).flatten()

    def swapaxes(self: Any, axis1: int, axis2: int) -> Array:
        return ops.swapaxes(self, axis1, axis2)

    def diagonal(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        return ops.diagonal(self, offset, axis1, axis2)

    def trace(
        self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
    ) -> Any:
        return self.diagonal(offset, axis1, axis2).sum(-1, dtype=dtype, out=out)

    def view(self: Any, dtype: Any = None) -> Array:
        return _core.parts.view(self, self.dtype if dtype is None else dtype)

    def conjugate(self: Any) -> Array:
        return ops.conjugate(self)

    def copy(self: Any) -> Array:
        # In memory of its own, since another library may write to what it shares.
        return ops.where(True, self, False)

    def tobytes(self: Any) -> bytes:
        return np.asarray(ops.stop_gradient(self)).tobytes()

    def block_until_ready(self: Any) -> Any:
        _core.synchronize()
        return self

    conj = conjugate
    real = property(lambda self: ops.real(self))
    imag = property(lambda self: ops.imag(self))
    mT = property(lambda self: ops.swapaxes(self, -1, -2))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    at = property(_At, doc="`x.at[key].set(values)`, `.add(values)` and so on give an updated copy.")

    def __copy__(self: Any) -> Any:
        return self.copy()

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return self.copy()

    def __complex__(self: Any) -> complex:
        return complex(self.item())

    def __contains__(self: Any, value: Any) -> bool:
        return bool(ops.any(self == value))

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __setitem__(self: Any, key: Any, values: Any) -> None:
        raise TypeError("A tensor is immutable. Write x = x.at[key].set(values) for x[key] = values.")

    def __array_function__(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy gives its own results, unless that would end a trace or cut a gradient."""
        if function.__name__ in _CALLING_METHODS and args and args[0] is self:
            x = Array(self)
            needs_gradient = function.__name__ not in _INTEGER_RESULTS and _core.is_differentiated(x)
            args = (x if x.is_traced or needs_gradient else np.asarray(x), *args[1:])
        if function is np.squeeze and args and not (_core.is_tracing() or origins.layer_path()):
            args = (np.asarray(args[0]), *args[1:])  # np.random.choice trusts only NumPy's own float32
        return getattr(function, "__wrapped__", function)(*args, **kwargs)


def _add_methods() -> None:
    for name, member in vars(_Methods).items():
        if callable(member) or isinstance(member, property):
            setattr(Array, name, member)


def forward_methods(cls: type) -> None:
    """Gives a class of variables those of Array's members that it lacks, to act on its value."""

    def forwarded(name: str) -> Any:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(Array(self), name)(*args, **kwargs)

        is_property = isinstance(vars(Array)[name], property)
        return property(lambda self: getattr(Array(self), name)) if is_property else method

    public = {name for name in vars(Array) if not name.startswith("_")} - {"device", "is_traced", "to"}
    for name in public | {"__complex__", "__contains__", "__divmod__", "__rdivmod__", "__array_function__"}:
        if not hasattr(cls, name):
            setattr(cls, name, getattr(Array, name) if name == "__array_function__" else forwarded(name))


_add_methods()
