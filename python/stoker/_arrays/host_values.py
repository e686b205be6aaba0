"""Stand-ins for Python's numbers and NumPy's float64, which act in a transformed function as those would.

Neither has a dtype of its own yet: it depends on the array that each meets.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stoker import _core
from stoker._arrays import methods  # noqa: F401
from stoker._core import Array

Formula = Callable[[Sequence[Any]], Any]  # of a call's numbers

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_WIDTHS = (7, 8, 15, 16, 31, 32, 63, 64)


def is_number(value: Any) -> bool:
    return type(value) in (int, float, np.float64)


def _kind(value: Any) -> object:
    """All that the dtype of a result can depend on."""
    if type(value) is not int:
        return type(value)
    bits = (~value if value < 0 else value).bit_length()
    return value < 0, sum(bits > width for width in _WIDTHS)


class Numbers:
    """What one program needs of a call's numbers. Arithmetic among them stays in Python."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values  # of the call that is traced
        self._facts: list[tuple[Formula, str]] = []
        self._inputs: list[tuple[Formula, Any, _core.Variable]] = []

    def stand_ins(self) -> list["Number"]:
        return [Number(self, operator.itemgetter(i)) for i in range(len(self.values))]

    def rely_on(self, formula: Formula) -> Any:
        """Its value now. The program then serves only calls that give the same."""
        value = formula(self.values)
        self._facts.append((formula, repr(value)))  # which tells 0.0 from -0.0, and equals itself for NaN
        return value

    def as_input(self, formula: Formula, dtype: Any) -> Array:
        self.rely_on(lambda values: _kind(formula(values)))
        value = _core.compute_constant(lambda: Array(formula(self.values), dtype))
        self._inputs.append((formula, value.dtype, cell := _core.Variable(value)))
        return cell.read()

    def serves(self, values: Sequence[Any]) -> bool:
        with contextlib.suppress(ArithmeticError):
            return all(repr(formula(values)) == fact for formula, fact in self._facts)
        return False

    def load(self, values: Sequence[Any]) -> None:
        for formula, dtype, cell in self._inputs:
            cell.assign(Array(formula(values), dtype))


class Number:
    """An int or a float that a program takes anew at each call, unless Python asks for its value."""

    __array_priority__ = Array.__array_priority__

    def __init__(self, numbers: Numbers, formula: Formula) -> None:
        self._numbers, self.formula = numbers, formula
        self.value = formula(numbers.values)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def __stoker_number__(self, dtype: Any = None) -> Array:
        return self._numbers.as_input(self.formula, dtype)

    __stoker_array__ = __stoker_number__

    def fixed(self) -> Any:
        return self._numbers.rely_on(self.formula)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)
        return getattr(self.fixed(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.fixed(), dtype)

    def __bool__(self) -> Any:
        return self._numbers.rely_on(lambda values: bool(self.formula(values)))

    def _combined(self, function: Callable[..., Any], *operands: Any) -> Any:
        if any(
            isinstance(x, Array) or (type(x) is not Number and hasattr(x, "__stoker_array__"))
            for x in operands
        ):
            return NotImplemented
        if not all(type(x) in (Number, bool) or is_number(x) for x in operands):
            return function(*(x.fixed() if type(x) is Number else x for x in operands))

        def formula(values: Sequence[Any]) -> Any:
            return function(*(x.formula(values) if type(x) is Number else x for x in operands))

        result = Number(self._numbers, formula)
        return result if is_number(result.value) else result.fixed()


def _add_number_methods() -> None:
    def define(name: str, method: Callable[..., Any]) -> None:
        setattr(Number, f"__{name}__", method)

    for name in (*_ARITHMETIC, *_BITWISE, *_COMPARISONS, "neg", "pos", "abs", "invert"):
        function = getattr(operator, f"__{name}__")
        define(name, lambda self, *other, f=function: self._combined(f, self, *other))
        if name in (*_ARITHMETIC, *_BITWISE):
            define(f"r{name}", lambda self, other, f=function: self._combined(f, other, self))
    askers = (
        int,
        float,
        complex,
        hash,
        repr,
        str,
        format,
        round,
        divmod,
        operator.index,
        math.floor,
        math.ceil,
        math.trunc,
    )
    for function in askers:
        define(function.__name__, lambda self, *args, f=function: f(self.fixed(), *args))


class Double(Array):
    """NumPy's float64: it stays so among its own kind and beside a float64 tensor, and otherwise narrows."""

    __stoker_narrows__ = True


def as_double(value: Any) -> Double:
    return Double(value, "float64")


def widened(value: Any) -> Any:
    return Array(value, "float64") if type(value) is Double else value


def _among_host_values(method: Callable[..., Any], is_operator: bool) -> Callable[..., Any]:
    def on_host(self: Double, *args: Any, **kwargs: Any) -> Any:
        tensors = (x for x in (*args, *kwargs.values()) if type(x) not in (Double, Number) and _is_tensor(x))
        if is_operator and any(True for _ in tensors):
            return method(self, *args, **kwargs)
        result = method(widened(self), *args, **kwargs)
        return as_double(result) if type(result) is Array and result.dtype == np.float64 else result

    return on_host


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Array) or hasattr(type(value), "__stoker_array__")


def _add_double_methods() -> None:
    binary = [f"__{side}{name}__" for name in (*_ARITHMETIC, "matmul") for side in ("", "r")]
    for name in (*binary, *(f"__{name}__" for name in _COMPARISONS), "dot", "clip"):
        setattr(Double, name, _among_host_values(getattr(Array, name), True))
    names = (
        "cumprod cumsum flatten max mean min prod ravel reshape round squeeze std sum swapaxes transpose var"
    )
    for name in ("__getitem__", "__neg__", "__abs__", *names.split()):
        setattr(Double, name, _among_host_values(getattr(Array, name), False))
    setattr(Double, "T", property(Double.transpose))  # noqa: B010
    setattr(Double, "astype", lambda self, dtype: Array(self, dtype))  # noqa: B010


_add_number_methods()
_add_double_methods()
