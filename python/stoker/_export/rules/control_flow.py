"""Branches and loops."""

from stoker._export.graph import Node
from stoker._export.loops import Values, choose, repeat_while, scan
from stoker._export.shaping import arange
from stoker._export.translator import Rule, Translator
from stoker._export.values import Value, where


def _cond(translator: Translator, node: Node, index: Value, *operands: Value) -> Values:
    def from_branch(number: int) -> Values:
        def run() -> Values:
            return translator.run(node.regions[number], operands)

        is_last = number == len(node.regions) - 1
        return run() if is_last else choose(index <= number, run, lambda: from_branch(number + 1))

    return from_branch(0)


def _while(translator: Translator, node: Node, *inputs: Value) -> Values:
    (condition, body), carried = node.regions, node.attributes["carried"]
    return repeat_while(
        translator.builder,
        lambda state: translator.run(condition, [*state, *inputs[carried:]])[0],
        lambda state: translator.run(body, [*state, *inputs[carried:]]),
        list(inputs[:carried]),
    )


def _scan(translator: Translator, node: Node, *inputs: Value) -> Values:
    carried, sliced, length, is_counted = (
        node.attributes[k] for k in ("carried", "sliced", "length", "counted")
    )
    stacks = list(inputs[carried : carried + sliced])
    if is_counted:
        stacks.append(arange(translator.builder, length, "int32") < inputs[-1])

    def step(state: Values, now: Values) -> Values:
        results = translator.run(node.regions[0], [*state, *now[:sliced], *inputs[carried + sliced :]])
        if is_counted:
            results[:carried] = [where(now[-1], new, old) for new, old in zip(results, state, strict=False)]
        return results

    return scan(translator.builder, step, inputs[:carried], stacks, length, node.attributes["reverse"])


RULES: dict[str, Rule] = {"cond": _cond, "scan": _scan, "while": _while}
