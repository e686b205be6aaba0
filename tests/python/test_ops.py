import itertools

import numpy as np
import pytest
import scipy.special

import stoker as sk
from stoker._core import random
from stoker._tools.selftest.case import Case, Input
from stoker._tools.selftest.op_cases import CASES
from stoker._tools.selftest.op_check import check_compiled, check_second_derivative, check_uncompiled

SPECIAL = np.array(
    [0, -0.0, 1, -1, 1e-30, 30, -30, 88, 89, -110, 3e38, -3e38, np.inf, -np.inf, np.nan], "float32"
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_op_table(case, dtype, every_target):
    check_uncompiled(case, dtype)
    check_compiled(case, dtype)
    if dtype == "float64":
        check_second_derivative(case)


def test_the_check_catches_a_wrong_value_and_a_wrong_gradient():
    with pytest.raises(AssertionError, match="Not equal"):
        check_compiled(Case("value", lambda x: sk.exp(x) * 1.0001, np.exp, (Input((9,)),)))
    with pytest.raises(AssertionError, match="finite differences"):
        check_compiled(Case("gradient", lambda x: x * sk.stop_gradient(x), np.square, (Input((9,)),)))


@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "expm1",
        "log",
        "log1p",
        "tanh",
        "sin",
        "cos",
        "sqrt",
        "floor",
        "abs",
        "sign",
        "isnan",
        "isinf",
        "isfinite",
    ],
)
def test_special_values_behave_as_in_numpy(name, every_target):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(SPECIAL)
    np.testing.assert_allclose(getattr(sk, name)(SPECIAL).numpy(), expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("exponent", [1, 2, 3, -1, 0.5, -0.5, 2.5, 0])
def test_powers_behave_as_in_c(exponent, every_target, run):
    x = np.r_[np.linspace(-3, 3, 41), 0.0, -0.0, np.inf, -np.inf, np.nan].astype("float32")
    exponents = np.where(np.arange(len(x)) % 7 == 3, 1.5, exponent).astype("float32")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(sk.power, x, exponents), np.power(x, exponents), rtol=3e-7)
        expected = np.power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(run(lambda x: x**exponent, x), expected, rtol=3e-7)


def test_exp_and_erf_are_accurate_over_their_range(every_target):
    x = np.linspace(-86.5, 88.72, 100_001, dtype="float32")
    np.testing.assert_allclose(sk.exp(x), np.exp(x.astype("float64")), rtol=2e-7)
    assert sk.exp([88.73, -88.0]).tolist() == [np.inf, 0]
    found = sk.erf(x / 16).numpy()
    np.testing.assert_allclose(found, scipy.special.erf((x / 16).astype("float64")), rtol=5e-7)
    assert abs(found).max() == 1


def test_saturating_functions_reach_their_limits(every_target):
    x = [-np.inf, -200, 200, np.inf, np.nan]
    np.testing.assert_array_equal(sk.sigmoid(x), [0, 0, 1, 1, np.nan])
    np.testing.assert_array_equal(sk.softplus(x), [0, 0, 200, np.inf, np.nan])
    np.testing.assert_array_equal(sk.erf(x), [-1, -1, 1, 1, np.nan])
    np.testing.assert_array_equal(sk.relu(x), [0, 0, 200, np.inf, np.nan])
    np.testing.assert_array_equal(sk.softmax([[-np.inf, 1000], [np.nan, 0]]), [[0, 1], [np.nan, np.nan]])


@pytest.mark.parametrize("name", ["maximum", "minimum", "less", "greater_equal", "equal", "not_equal"])
def test_nan_on_either_side(name, every_target):
    np.testing.assert_array_equal(
        getattr(sk, name)(SPECIAL[:, None], SPECIAL), getattr(np, name)(SPECIAL[:, None], SPECIAL)
    )


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "sort"])
def test_nan_along_an_axis(name, every_target):
    x = np.array([[1, np.nan, 3, np.nan], [2, 5, -1, 0]], "float32")
    np.testing.assert_array_equal(getattr(sk, name)(x, 1), getattr(np, name)(x, 1))


def test_integer_division_never_traps(every_target):
    lowest = np.iinfo("int32").min
    assert sk.floor_divide([7, lowest], [0, -1]).tolist() == [0, lowest]
    assert sk.mod([7, lowest], [0, -1]).tolist() == [0, 0]
    assert sk.array([np.nan, 1e30, -1e30]).astype("int32").tolist() == [0, -lowest - 1, lowest]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_round_as_numpy_does(dtype, every_target):
    narrow = sk.zeros((), dtype).dtype
    every = np.arange(256**narrow.itemsize).astype(f"uint{8 * narrow.itemsize}").view(narrow)
    with np.errstate(all="ignore"):
        exact = every.astype("float32")
        between = np.concatenate([exact[:-1] / 2 + exact[1:] / 2, exact * np.float32(1.03), SPECIAL])
        between = between[~(abs(between) < 2e-38)]  # float32's own denormals are flushed
        np.testing.assert_array_equal(sk.array(every).astype("float32"), exact)
        np.testing.assert_array_equal(
            sk.array(between).astype(dtype).astype("float32"), between.astype(narrow).astype("float32")
        )
    a, b = np.linspace(1, 9, 50).astype(narrow), np.linspace(0.3, 2, 50).astype(narrow)
    np.testing.assert_array_equal(
        sk.compile(lambda a, b: a * b + a)(a, b).astype("float32"), (a * b + a).astype("float32")
    )


def test_complex_arithmetic():
    z = np.array([[1 + 2j, -0.5j], [3, 2 - 1j]], "complex64")
    np.testing.assert_allclose(sk.sum(sk.exp(z) @ z / z, 0).numpy(), (np.exp(z) @ z / z).sum(0), rtol=1e-5)


def test_random_bits_are_threefry(every_target):
    # The first block of Random123's known answers for Threefry-2x32-20.
    assert random.bits([0, 0], (1,)).item() == 0x6B200159 ^ 0x99BA4EFE
    many = random.bits([5, 6], (1000,)).numpy()
    np.testing.assert_array_equal(random.bits([5, 6], (37,)), many[:37])
    assert len(set(many)) == 1000


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda x: x + sk.zeros((4, 2)), ValueError, r"add: shapes \(2, 3\) and \(4, 2\) do not broadcast"),
        (lambda x: x @ x, ValueError, "do not align: 3 != 2"),
        (lambda x: x.reshape(4, -1), ValueError, r"do not fit shape \(4, -1\)"),
        (lambda x: x.sum(2), ValueError, "sum: axis 2 is out of bounds"),
        (lambda x: x.transpose(0, 0), ValueError, "given twice"),
        (lambda x: x[2], IndexError, "2 is out of range for an axis of length 2"),
        (lambda x: x[0, 0, 0], IndexError, "3 indices"),
        (lambda x: x[:, [0, 3]], IndexError, "index 3 in row 1 is out of range: it must be from -3 to 2"),
        (lambda x: x[x], TypeError, "indices must be integers"),
        (lambda x: x[::0], ValueError, "step cannot be zero"),
        (lambda x: x[:0].max(0), ValueError, "empty axis"),
        (lambda x: x & x, TypeError, "bitwise_and: is not defined for float32"),
        (lambda x: sk.concatenate([x, x.T]), ValueError, "must agree on every axis but 0"),
        (lambda x: sk.einsum("ij,jk", x), ValueError, "do not describe 1 operands"),
        (lambda x: sk.zeros((2, -1)), ValueError, "broadcast|negative"),
        (lambda x: sk.zeros((1 << 24, 1 << 24)), sk.OutOfMemoryError, "asked for 1.0 PiB"),
        (lambda x: sk.array(["a"]), TypeError, "not supported"),
        (lambda x: bool(x), ValueError, "not a single number"),
        (lambda x: sk.compile(lambda y: float(y.sum()))(x), sk.TraceError, "traced float32"),
        (lambda x: sk.grad(lambda y: y)(x), ValueError, "must return one float"),
        (lambda x: sk.configure(threads=0), ValueError, "must be from 1"),
        (lambda x: sk.configure(simd="mmx"), ValueError, "Choose from"),
    ],
)
def test_errors_name_their_cause(action, error, words):
    with pytest.raises(error, match=words):
        action(sk.zeros((2, 3)))


@pytest.mark.parametrize("values", [2, 7, 20])
def test_a_fused_loop_with_more_values_than_registers(values, every_target):
    def mix(*xs):
        terms = [sk.maximum(a * b, a - 1) for a, b in itertools.pairwise(xs)]
        total = sum(terms[1:], terms[0])
        return [sk.where(term > total, term / total, 2 - term) for term in terms]

    xs = np.random.default_rng(0).normal(size=(values, 1003)).astype("float32")
    # Op by op, pieces this short are interpreted.
    pieces = [np.stack(mix(*map(sk.array, piece))) for piece in np.array_split(xs, 5, 1)]
    np.testing.assert_array_equal(np.stack(sk.compile(mix)(*xs)), np.hstack(pieces))


def test_rows_of_every_short_length(every_target):
    for length in range(1, 35):
        x = np.random.default_rng(length).normal(-50, 3, (19, length)).astype("float32")
        np.testing.assert_allclose(sk.softmax(x), scipy.special.softmax(x.astype("float64"), 1), rtol=3e-6)
        for axis in (0, 1):
            np.testing.assert_allclose(sk.sum(x, axis), x.sum(axis, "float64"), rtol=1e-6)
