"""For each op of the engine, the ways to say it in ONNX. The first that applies is taken."""

from stoker._export.rules import (
    activations,
    attention,
    control_flow,
    elementwise,
    indexing,
    normalization,
    random,
    recurrence,
    reductions,
    windows,
)
from stoker._export.translator import Rule

RULES: dict[str, list[Rule]] = {}
# Those that recognise several nodes as one of ONNX's come first.
for _module in (
    activations, attention, normalization, recurrence, windows, reductions, control_flow, indexing, random,
    elementwise,
):  # fmt: skip
    for _op, _rule in _module.RULES.items():
        RULES.setdefault(_op, []).append(_rule)
