"""A built graph as ONNX's protocol buffers, with only the nodes that its outputs need."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from stoker._export.function import Port
from stoker._export.translator import layer_text
from stoker._export.values import SMALL, Body, Value


def _element_type(dtype: Any) -> int:
    # Before 1.19, onnx does not know ml_dtypes' types.
    names = {"bfloat16": "BFLOAT16", "float8_e4m3fn": "FLOAT8E4M3FN", "float8_e5m2": "FLOAT8E5M2"}
    name = np.dtype(dtype).name
    return int(
        getattr(onnx.TensorProto, names[name])
        if name in names
        else helper.np_dtype_to_tensor_dtype(np.dtype(name))
    )


def _mark(body: Body, live: set[Value]) -> None:
    def use(values: Sequence[Value]) -> None:
        live.update(x.inputs[0] if x.op == "result" else x for x in values)

    use(body.outputs)
    for node in reversed(body.nodes.values()):
        if node in live:
            use(node.inputs)
            for inner in node.attributes.values():
                if isinstance(inner, Body):
                    _mark(inner, live)


def _first_opset(node: Value) -> int:
    """Of those that can be asked for, the first that has this node."""
    if "float8" in node.dtype or any("float8" in x.dtype for x in node.inputs):
        return 19
    if node.op == "ScatterElements" and "reduction" in node.attributes:
        return 18 if node.attributes["reduction"] in ("max", "min") else 16
    return 18 if node.op.startswith("Bitwise") else 26 if node.op == "BitCast" else 0


class Serializer:
    def __init__(
        self, root: Body, inputs: list[Port], outputs: list[Port], opset: int, may_rise: bool
    ) -> None:
        self._opset, self._may_rise = opset, may_rise
        self._live: set[Value] = set()
        self._names: dict[Value, str] = {}
        self._taken = Counter(port.name for port in (*inputs, *outputs))
        self._by_content: dict[Any, str] = {}
        self._expansions: list[onnx.NodeProto] = []
        self.arrays: dict[str, np.ndarray] = {}  # the initializers, which `model` stores
        _mark(root, self._live)
        nodes = self._nodes(root, [port.name for port in outputs])
        self._root = [*self._expansions, *nodes]
        self._inputs, self._outputs = list(map(self._info, inputs)), list(map(self._info, outputs))

    def model(self, name: str, store: Callable[[onnx.TensorProto, np.ndarray], None]) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self._opset)]
        model = helper.make_model(
            helper.make_graph(self._root, name, self._inputs, self._outputs),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="stoker",
        )
        for key, array in self.arrays.items():
            store(
                model.graph.initializer.add(name=key, data_type=_element_type(array.dtype), dims=array.shape),
                array,
            )
        return model

    @staticmethod
    def _info(port: Port) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(port.name, _element_type(port.dtype), port.shape)

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{self._taken[stem]}"
            self._taken[stem] += 1
        self._taken[name] = 1
        return name

    def _name(self, x: Value) -> str:
        if x.op == "absent" or (x.op == "input" and x.name):
            return x.name
        if x not in self._names:
            stem = x.name or "/".join(filter(None, [x.layer, x.op]))
            self._names[x] = self._fresh(stem) if x.array is None else self._stored(x.array, stem)
        return self._names[x]

    def _stored(self, array: np.ndarray, stem: str) -> str:
        core = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        if array.size > max(core.size, SMALL):
            inputs = [self._stored(core, stem), self._stored(np.array(array.shape, "int64"), stem)]
            name = self._fresh(stem)
            self._expansions.append(helper.make_node("Expand", inputs, [name], name))
            return name
        key = array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._by_content:
            self._by_content[key] = self._fresh(stem)
            self.arrays[self._by_content[key]] = array
        return self._by_content[key]

    def _nodes(self, body: Body, output_names: list[str]) -> list[onnx.NodeProto]:
        nodes = [node for node in body.nodes.values() if node in self._live]
        own = {result for node in nodes for result in node.results or [node]}
        # An output takes its name from the node that makes it, or else from a copy.
        for x, name in zip(body.outputs, output_names, strict=True):
            if x in own:
                self._names.setdefault(x, name)
        protos = list(map(self._node, nodes))
        for x, name in zip(body.outputs, output_names, strict=True):
            if self._name(x) != name:
                protos.append(helper.make_node("Identity", [self._name(x)], [name], self._fresh("Identity")))
        return protos

    def _node(self, node: Value) -> onnx.NodeProto:
        if (first := _first_opset(node)) > self._opset and not self._may_rise:
            raise ValueError(
                f"export: {layer_text(node.layer)} needs a {node.op} that ONNX has from opset {first} on. "
                f"Pass opset_version={first} or later."
            )
        self._opset = max(self._opset, first)
        for result in node.results:
            result.layer = "/".join(filter(None, [node.layer, node.op]))
        inputs, outputs = (list(map(self._name, x)) for x in (node.inputs, node.results or [node]))
        attributes = {key: self._attribute(value) for key, value in node.attributes.items()}
        return helper.make_node(node.op, inputs, outputs, outputs[0], **attributes)

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, Body):
            return _element_type(value) if isinstance(value, np.dtype) else value

        def info(name: str, x: Value) -> onnx.ValueInfoProto:
            return self._info(Port(name, x.dtype, [n if isinstance(n, int) else None for n in x.shape]))

        names = [self._fresh("output") for _ in value.outputs]
        inputs = [info(self._name(x), x) for x in value.parameters]
        outputs = list(map(info, names, value.outputs))
        return helper.make_graph(self._nodes(value, names), self._fresh("body"), inputs, outputs)
