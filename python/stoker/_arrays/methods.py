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
# For the methods that share a docstring: each one's summary, and what its example prints.
_SUMMARIES = {
    "sum": ("Adds the elements up.", "Array([3, 7], dtype=int32)"),
    "prod": ("Multiplies the elements together.", "Array([ 2, 12], dtype=int32)"),
    "max": ("Finds the largest element.", "Array([2, 4], dtype=int32)"),
    "min": ("Finds the smallest element.", "Array([1, 3], dtype=int32)"),
    "any": ("Tells whether any element is true, or not zero.", "Array([ True,  True], dtype=bool)"),
    "all": ("Tells whether all elements are true, or not zero.", "Array([ True,  True], dtype=bool)"),
    "argmax": ("Finds where the largest element is.", "Array([1, 1], dtype=int32)"),
    "argmin": ("Finds where the smallest element is.", "Array([0, 0], dtype=int32)"),
    "cumsum": ("Computes running totals.", "Array([[1, 3], [3, 7]], dtype=int32)"),
    "cumprod": ("Computes running products.", "Array([[ 1,  2], [ 3, 12]], dtype=int32)"),
}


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
        """{summary}

        Args:
            axis: The axis to reduce, or a tuple of axes. By default all are reduced.
            keepdims: Whether the reduced axes stay in the result, with length 1.
            dtype: The dtype to compute in.
            out: Must be `None`, since an array never changes.
            initial: A further value to take into each result.
            where: Booleans that say which elements count.

        Returns:
            An array without the reduced axes, unless `keepdims` is true.

        Example:
            >>> sk.array([[1, 2], [3, 4]]).{name}(axis=1)
            {printed}
        """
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
        """{summary}

        Args:
            axis: The axis to search. With `None`, the array is flattened first.
            out: Must be `None`, since an array never changes.
            keepdims: Whether that axis stays in the result, with length 1.

        Returns:
            The positions, as int32.

        Example:
            >>> sk.array([[1, 2], [3, 4]]).{name}(axis=1)
            {printed}
        """
        _refuse_out(out)
        return find(self, axis, bool(keepdims))

    return method


def _running(accumulate: Any) -> Callable[..., Array]:
    def method(self: Array, axis: int | None = None, dtype: Any = None, out: None = None) -> Any:
        """{summary}

        Args:
            axis: The axis to run along. With `None`, the array is flattened first.
            dtype: The dtype to compute in.
            out: Must be `None`, since an array never changes.

        Returns:
            For each element, the result over it and all before it.

        Example:
            >>> sk.array([[1, 2], [3, 4]]).{name}(axis=1)
            {printed}
        """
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
        """Averages the elements.

        Args:
            axis: The axis to reduce, or a tuple of axes. By default all are reduced.
            keepdims: Whether the reduced axes stay in the result, with length 1.
            dtype: The dtype to compute in.
            out: Must be `None`, since an array never changes.
            where: Booleans that say which elements count.

        Returns:
            The means.

        Example:
            >>> sk.array([[1, 2], [3, 4]]).mean(axis=1)
            Array([1.5, 3.5], dtype=float32)
        """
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
        """Computes the variance, which is the mean squared distance from the mean.

        Args:
            axis: The axis to reduce, or a tuple of axes. By default all are reduced.
            keepdims: Whether the reduced axes stay in the result, with length 1.
            dtype: The dtype to compute in.
            out: Must be `None`, since an array never changes.
            ddof: What to subtract from the count before dividing by it. 1 gives the sample variance.
            where: Booleans that say which elements count.

        Returns:
            The variances.

        Example:
            >>> sk.array([1.0, 5.0]).var()
            Array(4., dtype=float32)
        """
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
        """Computes the standard deviation.

        Args:
            axis: The axis to reduce, or a tuple of axes. By default all are reduced.
            keepdims: Whether the reduced axes stay in the result, with length 1.
            dtype: The dtype to compute in.
            **options: `ddof` and `where`, as for `var`.

        Returns:
            The square roots of the variances.

        Example:
            >>> sk.array([1.0, 5.0]).std()
            Array(2., dtype=float32)
        """
        is_narrow = dtype is None and "float" in self.dtype.name and self.itemsize < 4
        root = ops.sqrt(self.var(axis, keepdims, dtype="float32" if is_narrow else dtype, **options))
        return root.astype(self.dtype) if is_narrow else root

    def ptp(self: Any, axis: Any = None, keepdims: bool = False, *, out: None = None) -> Any:
        """Computes the range of the elements.

        Args:
            axis: The axis to reduce, or a tuple of axes. By default all are reduced.
            keepdims: Whether the reduced axes stay in the result, with length 1.
            out: Must be `None`, since an array never changes.

        Returns:
            The largest minus the smallest.

        Example:
            >>> sk.array([30, 10, 20]).ptp()
            Array(20, dtype=int32)
        """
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
        """Finds the order that would sort the array.

        Args:
            axis: The axis to sort along. With `None`, the array is flattened first.
            kind: Accepted as in NumPy, and ignored.
            order: Accepted as in NumPy, and ignored.
            stable: Ignored, since equal elements always keep their order.
            descending: Whether the largest comes first.

        Returns:
            The positions, as int32.

        Example:
            >>> sk.array([30, 10, 20]).argsort()
            Array([1, 2, 0], dtype=int32)
        """
        if not descending:
            return ops.argsort(self, axis)
        x, axis = (self.flatten(), 0) if axis is None else (self, axis)
        return x.shape[axis] - 1 - ops.flip(ops.argsort(ops.flip(x, axis), axis), axis)

    def argpartition(
        self: Any, kth: int, axis: int | None = -1, *, kind: Any = None, order: None = None
    ) -> Array:
        """Finds an order that puts one element in its sorted place, with the smaller ones before it.

        Args:
            kth: The place.
            axis: The axis to sort along. With `None`, the array is flattened first.
            kind: Accepted as in NumPy, and ignored.
            order: Accepted as in NumPy, and ignored.

        Returns:
            The positions, as int32. They sort the whole axis, as `argsort` does.

        Example:
            >>> sk.array([30, 10, 20]).argpartition(1)
            Array([1, 2, 0], dtype=int32)
        """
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
        """Sorts the elements. Unlike NumPy's method, it leaves the array as it is.

        Args:
            axis: The axis to sort along. With `None`, the array is flattened first.
            kind: Accepted as in NumPy, and ignored.
            order: Accepted as in NumPy, and ignored.
            stable: Ignored, since equal elements always keep their order.
            descending: Whether the largest comes first.

        Returns:
            A sorted copy.

        Example:
            >>> sk.array([30, 10, 20]).sort()
            Array([10, 20, 30], dtype=int32)
        """
        return ops.flip(ops.sort(self, axis), axis) if descending else ops.sort(self, axis)

    def searchsorted(self: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
        """Finds where values would go in this array, which has one axis and is sorted.

        Args:
            v: The values.
            side: Whether a value goes to the `"left"` or the `"right"` of elements that equal it.
            sorter: The positions that sort this array, if it is not sorted.

        Returns:
            The positions, in the shape of `v`.

        Example:
            >>> sk.array([10, 20, 30]).searchsorted([15, 30])
            Array([1, 2], dtype=int32)
        """
        if side not in ("left", "right"):
            raise ValueError(f"side is {side!r}, but must be 'left' or 'right'.")
        return _core.parts.searchsorted(self if sorter is None else self[sorter], v, side == "right")

    def nonzero(self: Any) -> tuple[Array, ...]:
        """Finds the elements that are not zero. This cannot be compiled.

        Returns:
            A tuple with an array for each axis, which holds those elements' positions along it.

        Example:
            >>> sk.array([0, 5, 0, 7]).nonzero()
            (Array([1, 3], dtype=int32),)
        """
        return tuple(ops.nonzero(self))

    def clip(self: Any, min: Any = None, max: Any = None, out: None = None) -> Any:
        """Limits each element to a range.

        Args:
            min: The lowest value, or `None` for no limit.
            max: The highest value, or `None` for no limit.
            out: Must be `None`, since an array never changes.

        Returns:
            The limited values.

        Example:
            >>> sk.array([30, 10, 20]).clip(max=25)
            Array([25, 10, 20], dtype=int32)
        """
        _refuse_out(out)
        x = self if min is None else ops.maximum(self, min)
        return x if max is None else ops.minimum(x, max)

    def round(self: Any, decimals: int = 0, out: None = None) -> Array:
        """Rounds each element. Halves go to the even neighbour.

        Args:
            decimals: How many decimal places to keep.
            out: Must be `None`, since an array never changes.

        Returns:
            An array of the same shape.

        Example:
            >>> sk.array([1.24, 2.57]).round(1)
            Array([1.2, 2.6], dtype=float32)
        """
        _refuse_out(out)
        return ops.round(self, decimals)

    def dot(self: Any, b: Any) -> Array:
        """Computes NumPy's dot product, as `sk.dot` does.

        Args:
            b: The second array.

        Returns:
            The sums of products.

        Example:
            >>> sk.array([1, 2]).dot([3, 4])
            Array(11, dtype=int32)
        """
        return ops.dot(self, b)

    def take(
        self: Any, indices: Any, axis: int | None = None, out: None = None, mode: str | None = None
    ) -> Array:
        """Picks elements by their positions.

        Args:
            indices: The positions.
            axis: The axis to pick along. With `None`, the array is flattened first.
            out: Must be `None`, since an array never changes.
            mode: What to do with a position that is out of range: `"raise"` (the default), `"wrap"` or
                `"clip"`.

        Returns:
            An array in which the shape of `indices` takes the place of `axis`.

        Example:
            >>> sk.array([30, 10, 20]).take([0, 4], mode="wrap")
            Array([30, 10], dtype=int32)
        """
        _refuse_out(out)
        if mode not in (None, "raise", "wrap", "clip"):
            raise ValueError(f"mode is {mode!r}, but must be 'raise', 'wrap' or 'clip'.")
        if mode in ("wrap", "clip"):
            extent = self.size if axis is None else self.shape[axis]
            indices = ops.mod(indices, extent) if mode == "wrap" else ops.clip(indices, 0, extent - 1)
        return ops.take(self, indices, axis)

    def compress(self: Any, condition: Any, axis: int | None = None, out: None = None) -> Any:
        """Keeps the slices for which a condition holds. This cannot be compiled.

        Args:
            condition: A boolean for each position along the axis.
            axis: The axis to pick along. With `None`, the array is flattened first.
            out: Must be `None`, since an array never changes.

        Returns:
            The slices that were kept.

        Example:
            >>> sk.array([30, 10, 20]).compress([True, False, True])
            Array([30, 20], dtype=int32)
        """
        return self.take(ops.nonzero(condition)[0], axis, out)

    def repeat(self: Any, repeats: Any, axis: int | None = None) -> Array:
        """Repeats each element.

        Args:
            repeats: How many times each element occurs: one count for all, or a count for each.
            axis: The axis to repeat along. With `None`, the array is flattened first.

        Returns:
            The longer array.

        Example:
            >>> sk.array([1, 2]).repeat([3, 1])
            Array([1, 1, 1, 2], dtype=int32)
        """
        if np.ndim(repeats) == 0:
            return ops.repeat(self, repeats.__index__(), axis)
        extent = self.size if axis is None else self.shape[axis]
        return ops.take(self, np.arange(extent, dtype="int32").repeat(np.asarray(repeats)), axis)

    def ravel(self: Any, order: str = "C") -> Any:
        """Lays the elements out along one axis.

        Args:
            order: `"C"` for row after row, or `"F"` for column after column.

        Returns:
            An array of shape `(size,)`.

        Example:
            >>> sk.array([[1, 2], [3, 4]]).ravel("F")
            Array([1, 3, 2, 4], dtype=int32)
        """
        if order not in ("C", "F"):
            raise ValueError(f"order is {order!r}, but must be 'C' or 'F'.")
        return (self.T if order == "F" else self).flatten()

    def swapaxes(self: Any, axis1: int, axis2: int) -> Array:
        """Exchanges two axes.

        Args:
            axis1: One axis.
            axis2: The other.

        Returns:
            The array with those axes exchanged.

        Example:
            >>> sk.zeros((2, 3, 4)).swapaxes(0, 2).shape
            (4, 3, 2)
        """
        return ops.swapaxes(self, axis1, axis2)

    def diagonal(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        """Takes a diagonal of two axes.

        Args:
            offset: Which diagonal: 0 is the main one, 1 is the one above it, and -1 the one below.
            axis1: The axis of the rows.
            axis2: The axis of the columns.

        Returns:
            An array without those two axes, whose last axis is the diagonal.

        Example:
            >>> sk.array([[1, 2], [3, 4]]).diagonal()
            Array([1, 4], dtype=int32)
        """
        return ops.diagonal(self, offset, axis1, axis2)

    def trace(
        self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
    ) -> Any:
        """Adds up a diagonal of two axes.

        Args:
            offset: Which diagonal: 0 is the main one, 1 is the one above it, and -1 the one below.
            axis1: The axis of the rows.
            axis2: The axis of the columns.
            dtype: The dtype to compute in.
            out: Must be `None`, since an array never changes.

        Returns:
            An array without those two axes.

        Example:
            >>> sk.array([[1, 2], [3, 4]]).trace()
            Array(5, dtype=int32)
        """
        return self.diagonal(offset, axis1, axis2).sum(-1, dtype=dtype, out=out)

    def view(self: Any, dtype: Any = None) -> Array:
        """Reads the same bytes as another dtype.

        Args:
            dtype: The dtype to read them as. By default it stays the same.

        Returns:
            An array whose last axis has grown or shrunk to fit.

        Example:
            >>> sk.array([1.0]).view("int32")
            Array([1065353216], dtype=int32)
        """
        return _core.parts.view(self, self.dtype if dtype is None else dtype)

    def conjugate(self: Any) -> Array:
        """Changes the sign of each element's imaginary part. `conj` is another name for it.

        Returns:
            An array of the same shape.

        Example:
            >>> sk.array([1 + 2j]).conj()
            Array([1.-2.j], dtype=complex64)
        """
        return ops.conjugate(self)

    def copy(self: Any) -> Array:
        # In memory of its own, since another library may write to what it shares.
        """Copies the array. That is only needed if its memory is shared with another library.

        Returns:
            The same values, in memory of their own.

        Example:
            >>> sk.array([30, 10, 20]).copy()
            Array([30, 10, 20], dtype=int32)
        """
        return ops.where(True, self, False)

    def tobytes(self: Any) -> bytes:
        """Reads the raw bytes of the elements, row after row.

        Returns:
            A `bytes` object.

        Example:
            >>> sk.array([104, 105], "uint8").tobytes()
            b'hi'
        """
        return np.asarray(ops.stop_gradient(self)).tobytes()

    def block_until_ready(self: Any) -> Any:
        """Waits until the array is computed, along with all other work that is queued.

        Returns:
            The array itself.

        Example:
            >>> sk.array([30, 10, 20]).block_until_ready()
            Array([30, 10, 20], dtype=int32)
        """
        _core.synchronize()
        return self

    conj = conjugate
    real = property(lambda self: ops.real(self), doc="The real part of each element.")
    imag = property(lambda self: ops.imag(self), doc="The imaginary part of each element.")
    mT = property(lambda self: ops.swapaxes(self, -1, -2), doc="The array with its last two axes exchanged.")
    itemsize = property(lambda self: self.dtype.itemsize, doc="The bytes in one element.")
    nbytes = property(lambda self: self.size * self.itemsize, doc="The bytes in all elements.")

    @property
    def at(self: Any) -> _At:
        """Gives an updated copy, in place of `x[key] = values`.

        Write `x.at[key].set(values)`. There are also `add`, `subtract`, `multiply`, `divide`, `power`, `min`,
        `max` and `get`.

        Example:
            >>> sk.array([30, 10, 20]).at[1:].add(5)
            Array([30, 15, 25], dtype=int32)
        """
        return _At(self)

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
        if name in _SUMMARIES and member.__doc__:  # python -OO drops docstrings
            summary, printed = _SUMMARIES[name]
            member.__name__, member.__qualname__ = name, f"Array.{name}"
            member.__doc__ = member.__doc__.format(name=name, summary=summary, printed=printed)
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
