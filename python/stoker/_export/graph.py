"""An exported function's graphs as Python objects. src/graph/op.h says what each op means."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stoker._core import serving


@dataclass(frozen=True)
class Size:
    """A number that follows from the sizes of the free axes, in float64. Equal formulas compare equal."""

    kind: str  # axis, add, multiply, divide, floor_divide, max, min or sqrt
    operands: "tuple[Size | float, ...]" = ()
    axis: int = -1


Extent = int | Size


@dataclass(frozen=True)
class Spec:
    dtype: str
    shape: tuple[Extent, ...]


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: list["Node"]
    results: list[Spec]
    # Any number but an axis may be a Size. A constant's "value" is that, or a NumPy array with no axes.
    attributes: dict[str, Any]
    regions: list["Graph"]
    label: str
    layer: str

    @property
    def dtype(self) -> str:
        return self.results[0].dtype

    @property
    def shape(self) -> tuple[Extent, ...]:
        return self.results[0].shape


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    outputs: list[Node]

    @property
    def parameters(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "parameter"]


# The attributes that never follow a size, and so have no place among a node's numbers.
_AXES = ("axis", "row_axes", "axes", "permutation")


def _sizes(variant: serving.Variant) -> list[Size | float]:
    sizes: list[Size | float] = []
    for kind, a, b, number in variant.formulas:
        if kind in ("number", "axis"):
            sizes.append(number if kind == "number" else Size(kind, axis=a))
        else:
            sizes.append(Size(kind, (sizes[a],) if kind == "sqrt" else (sizes[a], sizes[b])))
    return sizes


def _replaced(value: Any, free: Iterator[Any]) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_replaced(number, free) for number in value)
    size = None if isinstance(value, bool | str) else next(free)
    return value if size is None else size


def _graph(given: Any, sizes: list[Size | float]) -> Graph:
    nodes: list[Node] = []
    for op, inputs, results, attributes, regions, label, layer in given[0]:
        pairs = attributes.pop("sizes", [])
        formulas = {place: sizes[formula] for place, formula in zip(pairs[::2], pairs[1::2], strict=True)}
        free = map(formulas.get, range(1 << 30))
        specs = [Spec(spec.dtype, _replaced(spec.shape, free)) for spec in results]
        named = {
            name: value if name in _AXES else _replaced(value, free) for name, value in attributes.items()
        }
        inner = [_graph(region, sizes) for region in regions]
        nodes.append(Node(op, [nodes[i] for i in inputs], specs, named, inner, label, layer))
    return Graph(nodes, [nodes[i] for i in given[1]])


def graph_of(variant: serving.Variant) -> Graph:
    """Its parameters are the function's inputs, and then the tensors `variant.tensors`."""
    return _graph(variant.graph, _sizes(variant))
