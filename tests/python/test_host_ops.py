"""Linear algebra: its gradients, and that nothing else is left to NumPy."""

import ast
from pathlib import Path

import numpy as np
import pytest
from keras import ops

import stoker as sk
from stoker._arrays import host
from stoker._tools.selftest.case import Input, case
from stoker._tools.selftest.op_check import check_compiled

EYE = np.eye(4)
SQUARES, TALL, WIDE = Input((2, 4, 4), -1, 1), Input((2, 5, 3)), Input((3, 5))


def t(x):
    return x.transpose(*range(x.ndim - 2), -1, -2)


def alike(name, expression, *inputs):
    return case(name, lambda *x: expression(ops.linalg, *x), lambda *x: expression(np.linalg, *x), *inputs)


def squares_of(results):
    """Free of the signs that a factorisation may choose, and dependent on every factor."""
    first, *rest = (x * x for x in results)
    return first * sum((x * np.arange(x.size).reshape(x.shape)).sum() for x in rest)


CASES = [
    alike("solve", lambda m, a, b: m.solve(a + 4 * EYE, b), SQUARES, Input((4, 3))),
    alike("inv", lambda m, a: m.inv(a + 4 * EYE), SQUARES),
    alike("det", lambda m, a: m.det(a + 2 * EYE), SQUARES),
    alike("cholesky", lambda m, a: m.cholesky(a @ t(a) + EYE), SQUARES),
    alike("eigh", lambda m, a: squares_of(m.eigh(a + t(a))[::-1]), SQUARES),
    alike("tall qr", lambda m, a: squares_of(m.qr(a)), TALL),
    alike("wide qr", lambda m, a: squares_of(m.qr(a)), WIDE),
    alike("tall svd", lambda m, a: squares_of(m.svd(a, full_matrices=False)), TALL),
    alike("wide svd", lambda m, a: squares_of(m.svd(a, full_matrices=False)), WIDE),
    alike("pinv", lambda m, a: m.pinv(a), TALL),
    alike("nuclear norm", lambda m, a: m.norm(a, "nuc", (1, 2)), TALL),
    case("slogdet", lambda a: ops.slogdet(a)[1], lambda a: np.linalg.slogdet(a)[1], SQUARES),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_and_gradients(case):
    host.calls.clear()
    check_compiled(case, "float64")
    assert host.calls


def test_a_factorisation_without_a_gradient_says_so():
    with pytest.raises(NotImplementedError, match="lu_factor"):
        sk.grad(lambda a: ops.lu_factor(a)[0].sum())(EYE)


def test_no_other_module_of_operations_can_reach_numpy():
    package = Path(sk.__file__).parent / "_keras" / "ops"

    def imports(path):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        names = [
            alias.name
            for node in nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        ]
        return {*names, *(node.module for node in nodes if isinstance(node, ast.ImportFrom))}

    users = {path.stem for path in package.rglob("*.py") if imports(path) & {"numpy", "scipy", "host"}}
    assert users == {"linalg", "core"}  # the last hands data in and out
