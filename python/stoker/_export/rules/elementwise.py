"""The elementwise ops. Those that ONNX lacks are written with those that it has."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from stoker._export.graph import Node
from stoker._export.shaping import before_transposing, reshape
from stoker._export.sizes import Size
from stoker._export.translator import Rule, Translator, refusal
from stoker._export.values import Operand, Value, apply, cast, equal, held, where

_ERF_SLOPE = 2 / math.sqrt(math.pi)

exp, log, sqrt, tanh, sigmoid = (partial(apply, op) for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid"))
maximum, minimum, absolute = (partial(apply, op) for op in ("Max", "Min", "Abs"))


def relu(x: Value) -> Value:
    return apply("Relu", x) if x.is_float else maximum(x, 0)


def expm1(x: Value) -> Value:
    return tanh(x * 0.5) * (exp(x) + 1)


def log1p(x: Value) -> Value:
    rounded = x + 1
    return log(rounded) - where(absolute(x) < 0.5, (rounded - 1 - x) / rounded, 0)


def softplus(x: Value) -> Value:
    return apply("Softplus", x) if x.dtype == "float32" else relu(x) + log1p(exp(-absolute(x)))


def _erfc(x: Value) -> Value:
    # Laplace's continued fraction takes over where 1 - erf has lost its digits.
    fraction = x
    for k in range(24, 0, -1):
        fraction = x + (k / 2) / fraction
    return where(x > 1.5, exp(-(x * x)) * (_ERF_SLOPE / 2) / fraction, 1 - apply("Erf", x))


def _erfinv(x: Value) -> Value:
    # Winitzki's estimate, and then Newton's steps on the logarithm of erfc, which is nearly a parabola.
    size, shape = absolute(x), 0.147
    logarithm = log1p(size) + log1p(-size)
    middle = logarithm * 0.5 + 2 / (math.pi * shape)
    y = sqrt(relu(sqrt(middle * middle - logarithm / shape) - middle))
    for _ in range(2):
        rest = _erfc(y)
        y = y + (log(rest) - log1p(-size)) * rest * exp(y * y) / _ERF_SLOPE
    near_zero = (x + x * x * x * (math.pi / 12)) / _ERF_SLOPE
    return where(size < 0.03, near_zero, apply("Sign", x) * where(equal(size, 1), math.inf, y))


def _is_negative(x: Value) -> Value:
    """Also for -0."""
    return (x < 0) | (1 / x < 0)


def _arctan2(y: Value, x: Value) -> Value:
    high, low = maximum(absolute(x), absolute(y)), minimum(absolute(x), absolute(y))
    angle = apply("Atan", where(equal(low, high), apply("Sign", high), low / high))
    angle = where(absolute(y) > absolute(x), math.pi / 2 - angle, angle)
    angle = where(_is_negative(x), math.pi - angle, angle)
    return where(_is_negative(y), -angle, angle)


def _hypot(a: Value, b: Value) -> Value:
    high, low = maximum(absolute(a), absolute(b)), minimum(absolute(a), absolute(b))
    ratio = where(equal(low, high), 1, low / high)
    return high * sqrt(ratio * ratio + 1)


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    def is_over(rest: Value) -> Value:
        """Whether rounding toward zero went up."""
        return ~equal(rest, 0) & ((a < 0) ^ (b < 0))

    if a.is_float:
        rest = apply("Mod", a, b, fmod=1)
        quotient = where(equal(b, 0), a / b, apply("Round", (a - rest) / b))
        return quotient - cast(is_over(rest), a.dtype), where(is_over(rest), rest + b, rest)
    # Dividing by these may trap.
    traps = equal(b, 0) if a.is_unsigned else equal(b, 0) | equal(b, -1)
    divisor = where(traps, 1, b)
    # Not a - a / b * b: ONNX Runtime turns 1 / b * b into b / b, even for integers.
    rest = apply("Mod", a, divisor)
    quotient = where(traps, a * b, a / divisor)
    return quotient if a.is_unsigned else quotient - cast(is_over(rest), a.dtype), rest


def _power(a: Value, b: Value) -> Value:
    if a.is_float:
        return apply("Pow", a, b)
    # Pow goes through floats, which lose the low digits.
    result = a * 0 + 1
    base, left = a, absolute(b)
    for _ in range(int(abs(b.number)).bit_length() if b.number is not None else 6):
        half = left / 2
        result, base, left = where(equal(left, half * 2), result, result * base), base * base, half
    return result if a.is_unsigned else where((b < 0) & ~equal(absolute(a), 1), 0, result)


def shift(a: Value, count: Operand, direction: str) -> Value:
    """Of unsigned integers, by less than their width."""
    return apply("BitShift", a, count, direction=direction)


def _shifted(a: Value, count: Value, direction: str) -> Value:
    unsigned = a.dtype if a.is_unsigned else f"u{a.dtype}"
    count, width = cast(count, unsigned), 8 * np.dtype(unsigned).itemsize
    if count.number is not None and count.number < width:
        return cast(shift(cast(a, unsigned), count, direction), a.dtype)
    moved = shift(cast(a, unsigned), minimum(count, width - 1), direction)
    return where(count < width, cast(moved, a.dtype), 0)


def _right_shift(a: Value, count: Value) -> Value:
    if a.is_unsigned:
        return _shifted(a, count, "RIGHT")
    sign = -cast(a < 0, a.dtype)
    return _shifted(a ^ sign, count, "RIGHT") ^ sign


_SAME = {
    "abs": "Abs", "sign": "Sign", "floor": "Floor", "ceil": "Ceil", "rint": "Round", "sqrt": "Sqrt",
    "exp": "Exp", "log": "Log", "sin": "Sin", "cos": "Cos", "tan": "Tan", "arcsin": "Asin", "arccos": "Acos",
    "arctan": "Atan", "sinh": "Sinh", "cosh": "Cosh", "tanh": "Tanh", "arcsinh": "Asinh", "arccosh": "Acosh",
    "arctanh": "Atanh", "sigmoid": "Sigmoid", "erf": "Erf", "add": "Add", "subtract": "Sub",
    "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min", "equal": "Equal", "less": "Less",
    "less_equal": "LessOrEqual", "greater": "Greater", "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor",
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(apply, op) for name, op in _SAME.items()},
    "negative": lambda x: -x,
    "square": lambda x: x * x,
    "relu": relu,
    "trunc": lambda x: where(x < 0, apply("Ceil", x), apply("Floor", x)),
    "rsqrt": lambda x: apply("Reciprocal", sqrt(x)),
    "cbrt": lambda x: apply("Sign", x) * apply("Pow", absolute(x), 1 / 3),
    "expm1": expm1,
    "log1p": log1p,
    "softplus": softplus,
    "erfc": _erfc,
    "erfinv": _erfinv,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "mod": lambda a, b: _divmod(a, b)[1],
    "power": _power,
    "arctan2": _arctan2,
    "hypot": _hypot,
    "not_equal": lambda a, b: ~equal(a, b),
    "left_shift": lambda a, count: _shifted(a, count, "LEFT"),
    "right_shift": _right_shift,
}
_TAKE_BOOLEANS = ("equal", "not_equal", "bitwise_and", "bitwise_or", "bitwise_xor")


def narrowed(x: Value, dtype: str) -> Value:
    """With only the values that `dtype` has."""
    return cast(cast(x, dtype), held(dtype))


def _tabled(_: Translator, node: Node, *operands: Value) -> Value:
    def compute(*values: Value) -> Value:
        if values[0].dtype == "bool" and node.op not in _TAKE_BOOLEANS:
            values = tuple(cast(x, "int32") for x in values)
        result = _FUNCTIONS[node.op](*values)
        # Narrow integers wrap. Narrow floats are rounded only where the model casts.
        return result if result.is_float else narrowed(result, node.dtype)

    return before_transposing(compute, *operands)


def _converted(x: Value, dtype: str) -> Value:
    if not (x.is_float and "int" in dtype):
        return narrowed(x, dtype)
    # ONNX leaves open what becomes of NaN and of numbers out of range.
    limits = np.iinfo(dtype)
    whole = cast(maximum(x, float(limits.min)), held(dtype))
    return where(x >= float(limits.max), limits.max, where(equal(x, x), whole, 0))


def _bitcast(translator: Translator, node: Node, x: Value) -> Value:
    source, target = node.inputs[0].dtype, node.dtype
    if np.dtype(source).itemsize != np.dtype(target).itemsize:
        raise refusal(node, f"a view of {source} as {target}")
    if "float" not in source + target:
        return narrowed(x, target)
    viewed = translator.builder.add("BitCast", [cast(x, source)], target, x.shape, to=np.dtype(target))
    return cast(viewed, held(target))


def _constant(translator: Translator, node: Node) -> Value:
    builder, value = translator.builder, node.attributes["value"]
    if isinstance(value, Size):
        return reshape(narrowed(builder.scalar(value, held(node.dtype)), node.dtype), node.shape)
    return reshape(narrowed(builder.constant(value), node.dtype), node.shape)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_FUNCTIONS, _tabled),
    "bitcast": _bitcast,
    "cast": lambda _, node, x: before_transposing(partial(_converted, dtype=node.dtype), x),
    "constant": _constant,
    "copy": lambda _, node, x: x,
    "select": lambda _, node, *operands: before_transposing(where, *operands),
}
