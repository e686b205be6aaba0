"""An ONNX graph while it is built. A node is made once, and arithmetic on constants is done at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the names of the narrow floats)
import numpy as np

from stoker._export.sizes import Shape, Size, fixed

# A result of up to so many elements may be stored where the nodes that make it would be smaller.
SMALL = 1024

_FOLDED: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal, "Max": np.maximum, "Min": np.minimum, "Equal": np.equal, "Less": np.less,
    "LessOrEqual": np.less_equal, "Greater": np.greater, "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and, "Or": np.logical_or, "Not": np.logical_not, "Where": np.where,
}  # fmt: skip
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_LOGICAL = ("And", "Or", "Xor", "Not")


def _operator(op: str, is_reflected: bool = False) -> Callable[["Value", "Operand"], "Value"]:
    return lambda a, b: apply(op, b, a) if is_reflected else apply(op, a, b)


@dataclass(eq=False, repr=False)
class Value:
    """A node and its result. Ops in lower case are not ONNX's: input, constant, and one result of several."""

    op: str
    inputs: list["Value"]
    dtype: str
    shape: Shape
    builder: "Builder"
    attributes: dict[str, Any] = field(default_factory=dict)
    array: np.ndarray | None = None
    results: list["Value"] = field(default_factory=list)
    layer: str = ""
    name: str = ""

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")

    def __invert__(self) -> "Value":
        return apply("Not", self)

    def __neg__(self) -> "Value":
        return 0 - self if self.is_unsigned else apply("Neg", self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_unsigned(self) -> bool:
        return self.dtype.startswith("uint")

    @property
    def number(self) -> Any:
        """That of a constant with one element, or else None."""
        return self.array.item() if self.array is not None and self.array.size == 1 else None


Operand = Value | Size | float


@dataclass(eq=False)
class Body:
    """A graph, or a branch or loop in one."""

    parameters: list[Value] = field(default_factory=list)
    nodes: dict[Any, Value] = field(default_factory=dict)
    outputs: list[Value] = field(default_factory=list)


class Builder:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.layer = ""  # that new nodes belong to
        self.root = Body()
        self.absent = Value("absent", [], "", (), self)  # an optional input that is left out
        self.sizes: dict[Size, Value] = {}  # each as one element. It starts with the free axes
        self._bodies = [self.root]
        self._small: dict[Any, Value] = {}

    def parameter(self, dtype: str, shape: Shape, name: str = "") -> Value:
        self._bodies[-1].parameters.append(Value("input", [], dtype, shape, self, name=name))
        return self._bodies[-1].parameters[-1]

    def constant(self, given: Any, dtype: str | None = None, name: str = "") -> Value:
        array = np.asarray(given, dtype)
        value = Value("constant", [], array.dtype.name, array.shape, self, {}, array, [], self.layer, name)
        if name or array.size > SMALL:
            return value
        return self._small.setdefault((value.dtype, array.shape, array.tobytes()), value)

    def add(self, op: str, inputs: Sequence[Value], dtype: str, shape: Shape, /, **attributes: Any) -> Value:
        listed = tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in attributes.items())
        key = object() if op == "RandomUniform" else (op, *inputs, shape, listed)
        for body in self._bodies:
            if key in body.nodes:
                return body.nodes[key]
        value = Value(op, list(inputs), dtype, shape, self, attributes, layer=self.layer)
        self._bodies[-1].nodes[key] = value
        return value

    def add_several(
        self, op: str, inputs: Sequence[Value], results: Sequence[tuple[str, Shape]], **attributes: Any
    ) -> list[Value]:
        node = self.add(op, inputs, "", (), **attributes)
        node.results = node.results or [Value("result", [node], *spec, self) for spec in results]
        return node.results

    @contextmanager
    def body(self) -> Iterator[Body]:
        layer = self.layer
        self._bodies.append(Body())
        yield self._bodies[-1]
        self._bodies.pop()
        self.layer = layer

    @contextmanager
    def outermost(self) -> Iterator[None]:
        inner, self._bodies = self._bodies, [self.root]
        yield
        self._bodies = inner

    def scalar(self, x: Size | float, dtype: str) -> Value:
        if not isinstance(x, Size):
            return self.constant(x, dtype)
        with self.outermost():
            size = self._size(x)
            return cast(self.add("Squeeze", [size], size.dtype, ()), dtype)

    def vector(self, extents: Sequence[Size | int]) -> Value:
        if (numbers := fixed(extents)) is not None:
            return self.constant(numbers, "int64")
        with self.outermost():
            parts = [cast(self._size(n), "int64") for n in extents]
            return parts[0] if len(parts) == 1 else self.add("Concat", parts, "int64", (len(parts),), axis=0)

    def _size(self, x: Size | float) -> Value:
        """In int64 as far as it goes, which tools that infer shapes can follow."""
        if not isinstance(x, Size):
            return self.constant([x], "int64" if isinstance(x, int) else "float64")
        if x not in self.sizes:
            self.sizes[x] = self._formula(x.kind, [self._size(operand) for operand in x.operands])
        return self.sizes[x]

    def _formula(self, kind: str, operands: list[Value]) -> Value:
        if kind in ("divide", "sqrt") or any(x.is_float for x in operands):
            operands = [cast(x, "float64") for x in operands]
        if kind != "floor_divide":
            ops = {
                "add": "Add",
                "multiply": "Mul",
                "divide": "Div",
                "max": "Max",
                "min": "Min",
                "sqrt": "Sqrt",
            }
            return apply(ops[kind], *operands)
        a, b = operands
        return apply("Floor", a / b) if a.is_float else (a - apply("Mod", a, b)) / b


def held(dtype: str) -> str:
    """The dtype in which the graph holds values of `dtype`. Runtimes have few kernels for narrower ones."""
    if dtype == "bool" or np.dtype(dtype).itemsize >= 4:
        return dtype
    return "float32" if "float" in dtype else "int32"


def cast(x: Value, dtype: str) -> Value:
    if x.op == "Cast" and held(x.inputs[0].dtype) == x.dtype != dtype:
        x = x.inputs[0]
    if x.dtype == dtype:
        return x
    # Quantized weights stay small in the file.
    if x.array is not None and (x.array.size <= SMALL or x.array.itemsize > 1):
        with np.errstate(all="ignore"):
            return x.builder.constant(x.array.astype(dtype), name=x.name)
    return x.builder.add("Cast", [x], dtype, x.shape, to=np.dtype(dtype))


def joint_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((n for n in column if n != 1), 1) for column in columns)


def apply(op: str, *operands: Operand, **attributes: Any) -> Value:
    """An elementwise op. Numbers take the dtype of the last Value."""
    like = [x for x in operands if isinstance(x, Value)][-1]
    builder = like.builder
    inputs = [x if isinstance(x, Value) else builder.scalar(x, like.dtype) for x in operands]
    shape = joint_shape(*(x.shape for x in inputs))
    if op in _LOGICAL and like.dtype != "bool":
        op = f"Bitwise{op}"
    arrays = [x.array for x in inputs if x.array is not None]
    function = np.divide if op == "Div" and like.is_float else _FOLDED.get(op)
    if function and len(arrays) == len(inputs):
        stored = sum(array.size for array in arrays if all(array.strides))
        if np.broadcast(*arrays).size <= max(stored, SMALL):
            with np.errstate(all="ignore"):
                return builder.constant(function(*arrays))
    return builder.add(op, inputs, "bool" if op in _COMPARISONS else like.dtype, shape, **attributes)


def equal(a: Value, b: Operand) -> Value:
    return apply("Equal", a, b)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """One of the two is a Value."""
    like = next(x for x in (if_true, if_false) if isinstance(x, Value))
    a, b = (x if isinstance(x, Value) else like.builder.scalar(x, like.dtype) for x in (if_true, if_false))
    if condition.number is not None:
        chosen = a if condition.number else b
        if chosen.shape == joint_shape(condition.shape, a.shape, b.shape):
            return chosen
    # ONNX Runtime has no Where for these.
    if like.dtype == "bool":
        return (condition & a) | (~condition & b)
    if like.is_unsigned:
        return cast(where(condition, cast(a, "int64"), cast(b, "int64")), like.dtype)
    return apply("Where", condition, a, b)


def zero_or_fault(is_wrong: Value, message: str) -> Value:
    """ONNX has no assertion. But an index out of range is an error, which runtimes tell by its node."""
    builder = is_wrong.builder
    if is_wrong.array is not None and not is_wrong.array.any():
        return builder.constant(0, "int32")
    inputs = [builder.constant([0], "int32"), cast(is_wrong, "int32")]
    zeros = builder.add("Gather", inputs, "int32", is_wrong.shape)
    zeros.name = message
    return zeros
