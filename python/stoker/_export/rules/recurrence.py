"""Recurrent layers: ONNX's LSTM, GRU or RNN where one fits, and else a loop.

src/graph/composites/recurrence.h has the inputs and results. The last result serves only gradients.
"""

from typing import Any

import numpy as np

from stoker._export.graph import Node
from stoker._export.loops import scan
from stoker._export.rules.activations import FUNCTIONS
from stoker._export.rules.reductions import argsort, cumulative_sum
from stoker._export.shaping import (
    arange,
    broadcast,
    concatenate,
    matmul,
    reshape,
    slice_axis,
    take,
    with_rank,
)
from stoker._export.translator import Rule, Translator, layer_text, refusal
from stoker._export.values import Value, cast, held, where, zero_or_fault

_OPS = {"simple": "RNN", "gru": "GRU", "lstm": "LSTM"}
_ACTIVATIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu", "hard_sigmoid": "HardSigmoid"}
# For each of ONNX's gates, the part of the input's sums and of the recurrent weights.
_PARTS = {"simple": ([0], [0]), "gru": ([0, 1, 3], [0, 1, 2]), "lstm": ([0, 3, 1, 2], [0, 3, 1, 2])}


def _unpack(node: Node, rest: tuple[Value, ...]) -> tuple[list[Value], Value | None, Value | None]:
    """The state, the mask and the dropout."""
    count, attributes = len(node.results) - 1, node.attributes
    mask = rest[count] if attributes["has_mask"] else None
    return list(rest[:count]), mask, rest[-1] if attributes["has_dropout"] else None


def _unrounded(x: Value) -> Value:
    is_rounding = x.op == "Cast" and x.inputs[0].op == "Cast" and held(x.inputs[0].dtype) == x.dtype
    return x.inputs[0].inputs[0] if is_rounding else x


def _projection(sums: Value) -> tuple[Value, np.ndarray, np.ndarray] | None:
    """The sequences, kernel and bias that `sums` are made of."""
    product, bias = _unrounded(sums), None
    if product.op == "Add" and product.inputs[1].array is not None and product.inputs[1].rank == 1:
        product, bias = _unrounded(product.inputs[0]), product.inputs[1].array
    while product.op == "Reshape":
        product = _unrounded(product.inputs[0])
    if product.op != "MatMul" or (kernel := product.inputs[1].array) is None:
        return None
    if kernel.ndim != 2 or kernel.shape[1] != sums.shape[2]:
        return None
    bias = np.broadcast_to(np.float32(0) if bias is None else bias, kernel.shape[1])
    return reshape(product.inputs[0], (*sums.shape[:2], len(kernel))), kernel, bias


def _reads_only_last(translator: Translator, history: Node) -> bool:
    def is_fine(user: Node | None) -> bool:
        if user is None or user.op not in ("cast", "slice"):
            return False
        if user.op == "cast":
            return _reads_only_last(translator, user)
        return (
            user.attributes["axis"] == 0
            and user.attributes["start"] == history.shape[0] - 1
            and user.shape[0] == 1
        )

    return all(map(is_fine, translator.users[history]))


def _fits(translator: Translator, node: Node) -> bool:
    attributes = node.attributes
    if node.dtype != "float32" or attributes["has_dropout"]:
        return False
    if not {attributes["activation"], attributes["gate_activation"]} <= _ACTIVATIONS.keys():
        return False
    # ONNX's LSTM gives only the last of its memories.
    others = [result for result in translator.users[node] if result and result.attributes["index"] > 0]
    is_lstm = attributes["cell"] == "lstm"
    return all(is_lstm and x.attributes["index"] == 1 and _reads_only_last(translator, x) for x in others)


def _options(node: Node, units: int) -> dict[str, Any]:
    cell = node.attributes["cell"]
    gate, activation = (_ACTIVATIONS[node.attributes[name]] for name in ("gate_activation", "activation"))
    names = {"simple": [activation], "gru": [gate, activation], "lstm": [gate, activation, activation]}[cell]
    options: dict[str, Any] = {"hidden_size": units, "activations": names}
    if count := names.count("HardSigmoid"):
        options |= {"activation_alpha": [1 / 6] * count, "activation_beta": [0.5] * count}
    return options | ({"linear_before_reset": 1} if cell == "gru" else {})


def _at_steps(x: Value, steps: Value) -> Value:
    """x[steps[t, row], row]"""
    count, batch, width = x.shape
    return take(reshape(x, (count * batch, width)), steps * batch + arange(x.builder, batch), 0)


def _own_op(
    translator: Translator, node: Node, sums: Value, weights: Value, *rest: Value
) -> list[Value] | None:
    builder, cell = translator.builder, node.attributes["cell"]
    if weights.array is None or not _fits(translator, node) or (found := _projection(sums)) is None:
        return None
    (x, kernel, bias), (state, mask, _), units = found, _unpack(node, rest), len(weights.array)

    def parts(array: np.ndarray, order: list[int]) -> np.ndarray:
        return np.concatenate([array[..., i * units : (i + 1) * units] for i in order], -1).T

    direct, recurrent = _PARTS[cell]
    second_bias = np.zeros(len(recurrent) * units, "float32")
    if cell == "gru":
        if parts(kernel, [2]).any():
            return None
        second_bias[2 * units :] = parts(bias, [2])
    arrays = (
        parts(kernel, direct),
        parts(weights.array, recurrent),
        np.append(parts(bias, direct), second_bias),
    )

    steps, batch = sums.shape[:2]
    lengths, counts = builder.absent, None
    if mask is not None:
        # ONNX knows only padding at the end. So the steps that count move to the front, and back afterwards.
        counts = cumulative_sum(cast(mask, "int64"), 0)
        lengths = cast(reshape(slice_axis(counts, 0, steps - 1, 1), (batch,)), "int32")
        # No two keys are equal, since OpenVINO's TopK does not keep the order of ties.
        keys = cast(~mask, "int64") * steps + reshape(arange(builder, steps), (steps, 1))
        x = _at_steps(x, argsort(keys, 0))
    starts = [with_rank(part, 3) for part in state]
    # ONNX Runtime would abort the process.
    is_empty = builder.scalar(steps * batch, "int64") < 1
    fault = zero_or_fault(is_empty, f"{layer_text(node.layer)} needs at least one row and one step")
    starts[0] = starts[0] + cast(fault, "float32")
    inputs = [x, *(builder.constant(array[None]) for array in arrays), lengths, *starts]
    specs = [("float32", (steps, 1, batch, units)), *(("float32", part.shape) for part in starts)]
    results = builder.add_several(_OPS[cell], inputs, specs, **_options(node, units))

    outputs = reshape(results[0], (steps, batch, units))
    if counts is not None:
        outputs = _at_steps(concatenate([starts[0], outputs], 0), counts)
    histories = [concatenate([starts[0], outputs], 0)]
    if cell == "lstm":
        last = results[2] if mask is None else where(reshape(lengths > 0, (batch, 1)), results[2], starts[1])
        histories.append(concatenate([broadcast(starts[1], outputs.shape), last], 0))
    return histories


def _loop(translator: Translator, node: Node, sums: Value, weights: Value, *rest: Value) -> list[Value]:
    cell, (start, mask, dropout), units = node.attributes["cell"], _unpack(node, rest), weights.shape[0]
    gate, activate = (FUNCTIONS[node.attributes[name]] for name in ("gate_activation", "activation"))

    def part(x: Value, i: int) -> Value:
        return slice_axis(x, 1, units * i, units)

    def step(before: list[Value], now: list[Value]) -> list[Value]:
        def total(i: int) -> Value:
            output = before[0] if dropout is None else before[0] * part(dropout, i)
            return part(now[0], i) + matmul(output, part(weights, i))

        if cell == "simple":
            after = [activate(total(0))]
        elif cell == "gru":
            update, candidate = gate(total(0)), activate(part(now[0], 3) + gate(total(1)) * total(2))
            after = [update * before[0] + (1 - update) * candidate]
        else:
            memory = gate(total(1)) * before[1] + gate(total(0)) * activate(total(2))
            after = [gate(total(3)) * activate(memory), memory]
        if mask is not None:
            is_present = reshape(now[1], (*now[1].shape, 1))
            after = [where(is_present, new, old) for new, old in zip(after, before, strict=True)]
        return after * 2

    stacks = [sums] if mask is None else [sums, mask]
    stacked = scan(translator.builder, step, start, stacks, sums.shape[0])[len(start) :]
    return [concatenate([with_rank(first, 3), later], 0) for first, later in zip(start, stacked, strict=True)]


def _recurrence(translator: Translator, node: Node, *inputs: Value) -> list[Value] | None:
    if any(x and x.attributes["index"] == len(node.results) - 1 for x in translator.users[node]):
        raise refusal(node, "the gradient of a recurrent layer")
    return _own_op(translator, node, *inputs) or _loop(translator, node, *inputs)


RULES: dict[str, Rule] = {"recurrence": _recurrence}
