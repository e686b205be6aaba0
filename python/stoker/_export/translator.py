"""Runs the rules over a graph's nodes, which gives their ONNX values."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from stoker._export.graph import Graph, Node
from stoker._export.shaping import full
from stoker._export.values import Builder, Value, held

# It takes the translator, the node and the values of its inputs. None means that it does not apply.
Rule = Callable[..., Value | list[Value] | None]


def layer_text(layer: str) -> str:
    return f"the layer {layer!r}" if layer else "the model"


def refusal(node: Node, what: str) -> NotImplementedError:
    return NotImplementedError(
        f"export: {layer_text(node.layer)} uses {what}, which ONNX cannot express. Write it with other "
        'functions of keras.ops, or export with format="stoker".'
    )


class Translator:
    def __init__(self, builder: Builder, graph: Graph, rules: Mapping[str, Sequence[Rule]]) -> None:
        self.builder = builder
        self.users: dict[Node, list[Node | None]] = defaultdict(list)  # None stands for an output
        self._rules = rules
        self._values: dict[Node, list[Value]] = {}
        nodes = list(graph.walk())
        for node in nodes:
            for source in node.inputs:
                self.users[source].append(node)
        for each in (graph, *(region for node in nodes for region in node.regions)):
            for output in each.outputs:
                self.users[output].append(None)

    def __getitem__(self, node: Node) -> Value:
        return self._values[node][0]

    def number(self, node: Node) -> float | None:
        """That of a constant with one element."""
        number: float | None = self[node].number
        return number

    def run(
        self, graph: Graph, arguments: Sequence[Value], outputs: Sequence[Node] | None = None
    ) -> list[Value]:
        outputs = graph.outputs if outputs is None else outputs
        self._values.update((node, [x]) for node, x in zip(graph.parameters, arguments, strict=True))
        needed, layer = graph.needed_for(outputs), self.builder.layer
        for node in graph.nodes:
            if node in needed and node.op != "parameter":
                self.builder.layer = node.layer or layer
                self._values[node] = self._translated(node)
        self.builder.layer = layer
        return [self[node] for node in outputs]

    def _translated(self, node: Node) -> list[Value]:
        if node.op == "result":
            return [self._values[node.inputs[0]][node.attributes["index"]]]
        if any("complex" in spec.dtype for x in (node, *node.inputs) for spec in x.results):
            raise refusal(node, "arithmetic on complex numbers")
        if all(0 in spec.shape for spec in node.results):
            return [full(self.builder, spec.shape, 0, held(spec.dtype)) for spec in node.results]
        for rule in self._rules.get(node.op, ()):
            if (found := rule(self, node, *(self[x] for x in node.inputs))) is not None:
                return found if isinstance(found, list) else [found]
        raise refusal(node, f"this kind of {node.op!r}" if node.op in self._rules else repr(node.op))
