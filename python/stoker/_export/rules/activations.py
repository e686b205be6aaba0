"""Activations, which the engine writes as choices between two values."""

from collections.abc import Callable

from stoker._export.graph import Node
from stoker._export.rules.elementwise import exp, expm1, maximum, minimum, relu, sigmoid, softplus, tanh
from stoker._export.shaping import before_transposing
from stoker._export.translator import Rule, Translator
from stoker._export.values import Value, apply, where


def _elu(x: Value, alpha: float = 1) -> Value:
    return where(x > 0, x, alpha * expm1(x))


# Those that a recurrent cell may have.
FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "hard_sigmoid": lambda x: minimum(relu(x + 3), 6) / 6,
    "hard_tanh": lambda x: minimum(maximum(x, -1), 1),
    "relu": relu,
    "relu6": lambda x: minimum(relu(x), 6),
    "leaky_relu": lambda x: where(x < 0, x * 0.2, x),
    "elu": _elu,
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "gelu": lambda x: x * (apply("Erf", x * 0.5**0.5) + 1) * 0.5,
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * tanh(softplus(x)),
    "softplus": softplus,
    "softsign": lambda x: x / (apply("Abs", x) + 1),
    "exponential": exp,
}


def _select(translator: Translator, node: Node, *_: Value) -> Value | None:
    condition, if_true, if_false = node.inputs
    if len(condition.inputs) != 2 or node.dtype != "float32":
        return None
    x, bound, number = condition.inputs[0], translator.number(condition.inputs[1]), translator.number
    if bound is None or (x.dtype, x.shape) != (node.dtype, node.shape):
        return None

    def one(op: str, *operands: float, **attributes: float) -> Value:
        return before_transposing(lambda v: apply(op, v, *operands, **attributes), translator[x])

    match condition.op, if_true, if_false:
        case "greater_equal", _, Node("relu", [y]) if y is x and number(if_true) == bound > 0:
            return one("Clip", 0, bound)
        case "less", _, y if y is x and number(if_true) == bound:
            return one("Clip", bound)
        case "greater_equal", y, Node("multiply", [z, slope]) if x is y is z and bound == 0:
            return None if (alpha := number(slope)) is None else one("LeakyRelu", alpha=alpha)
        case "greater", y, Node("multiply", [factor, Node("expm1", [Node("select", [again, _, z])])]):
            if x is y is z and again is condition and bound == 0 and (alpha := number(factor)) is not None:
                return one("Elu", alpha=alpha)
    return None


RULES: dict[str, Rule] = {"select": _select}
