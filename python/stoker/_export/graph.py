"""An exported function's graphs as Python objects. src/graph/op.h says what each op means."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stoker._core import serving
from stoker._export.sizes import Extent, Shape, combine, plain


@dataclass(frozen=True)
class Spec:
    dtype: str
    shape: Shape


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str
    inputs: list["Node"]
    results: list[Spec]
    # Any number but an axis may be a Size. A constant's "value" may also be a NumPy array with no axes.
    attributes: dict[str, Any]
    regions: list["Graph"]
    label: str
    layer: str

    @property
    def dtype(self) -> str:
        return self.results[0].dtype

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    def behind(self, *ops: str) -> "Node":
        """The node that it comes from, through any number of `ops`."""
        node = self
        while node.op in ops:
            node = node.inputs[0]
        return node


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    outputs: list[Node]

    @property
    def parameters(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "parameter"]

    def needed_for(self, outputs: Iterable[Node]) -> set[Node]:
        needed = set(outputs)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.inputs)
        return needed

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()


# The attributes that never follow a size, and so have no place among a node's numbers.
_AXES = ("axis", "row_axes", "axes", "permutation")


def _sizes(variant: serving.Variant, axes: Sequence[Extent]) -> list[Any]:
    sizes: list[Any] = []
    for kind, a, b, number in variant.formulas:
        if kind in ("number", "axis"):
            sizes.append(plain(number) if kind == "number" else axes[a])
        else:
            sizes.append(combine(kind, *([sizes[a]] if kind == "sqrt" else [sizes[a], sizes[b]])))
    return sizes


def _replaced(value: Any, free: Iterator[Any]) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_replaced(number, free) for number in value)
    size = None if isinstance(value, bool | str) else next(free)
    return value if size is None else size


def _graph(given: Any, sizes: list[Any]) -> Graph:
    nodes: list[Node] = []
    for op, inputs, results, attributes, regions, label, layer in given[0]:
        pairs = attributes.pop("sizes", [])
        formulas = {place: sizes[formula] for place, formula in zip(pairs[::2], pairs[1::2], strict=True)}
        free = map(formulas.get, itertools.count())
        specs = [Spec(str(spec.dtype), _replaced(spec.shape, free)) for spec in results]
        named = {key: value if key in _AXES else _replaced(value, free) for key, value in attributes.items()}
        inner = [_graph(region, sizes) for region in regions]
        nodes.append(Node(op, [nodes[i] for i in inputs], specs, named, inner, label, layer))
    return Graph(nodes, [nodes[i] for i in given[1]])


def graph_of(variant: serving.Variant, axes: Sequence[Extent]) -> Graph:
    """Its parameters are the function's inputs, and then the tensors `variant.tensors`."""
    return _graph(variant.graph, _sizes(variant, axes))
