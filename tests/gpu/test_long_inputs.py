"""Kernels that cut a long input into parts: scatters, running totals, sorts, searches and checks."""

import re

import numpy as np
import pytest
from keras import ops

import stoker as sk
from stoker._core import Program, Spec

RANDOM = np.random.default_rng(0)


def on_both(function, *arrays):
    with sk.device("cpu"):
        expected = sk.compile(function)(*arrays).numpy()
    return sk.compile(function)(*arrays).numpy(), expected


def popular_rows(count, rows):
    """Half of them are one row, as padding is."""
    return np.where(np.arange(count) % 2, 3, np.random.default_rng(count).integers(0, rows, count)).astype(
        "int32"
    )


# No spans, one level of them, and two.
@pytest.mark.parametrize("count", [128, 129, 1000, 20001])
def test_a_segment_sum_is_exact_on_whole_numbers(count, device):
    ids, values = popular_rows(count, 50), RANDOM.integers(-9, 9, (count, 3)).astype("float32")
    expected = np.zeros((50, 3), "float32")
    np.add.at(expected, ids, values)
    np.testing.assert_array_equal(ops.segment_sum(sk.array(values), sk.array(ids), 50), expected)


def test_a_popular_row_does_not_drift_and_is_the_same_every_time(device):
    values, ids = sk.array(np.full(300_000, 0.1, "float32")), sk.zeros(300_000, "int32")
    first, second = (ops.segment_sum(values, ids, 2).numpy() for _ in range(2))
    assert first.tolist() == second.tolist() == [pytest.approx(30_000, rel=2e-6), 0]


@pytest.mark.parametrize("reduction", [None, "add", "max", "min", "mul"])
def test_updates_combine_in_their_order(reduction, device):
    def update(x, ids, values):
        return ops.scatter_update(x, ids[:, None], values, reduction)

    start, values = (RANDOM.integers(0, 40, (n, 2)).astype("int32") * 2 + 1 for n in (30, 700))
    np.testing.assert_array_equal(*on_both(update, start, popular_rows(700, 20), values))


@pytest.mark.parametrize("indices", [(2, 300, 3), (1, 300, 3), (2, 300, 1)])
def test_each_line_may_have_indices_of_its_own(indices, device):
    def gradient(x, ids, weights):
        return sk.grad(lambda x: (sk.take_along_axis(x, ids, 1) * weights).sum())(x)

    ids, weights = RANDOM.integers(0, 3, indices).astype("int32"), RANDOM.integers(-9, 9, (2, 300, 3))
    np.testing.assert_array_equal(
        *on_both(gradient, np.ones((2, 4, 3), "float32"), ids, weights.astype("float32"))
    )


@pytest.mark.parametrize(("shape", "axis"), [((257,), 0), ((2, 9001, 3), 1), ((3, 1025), 1)])
def test_running_totals(shape, axis, device):
    x = RANDOM.integers(-9, 9, shape).astype("int32")
    np.testing.assert_array_equal(sk.cumsum(sk.array(x, "float32"), axis), x.cumsum(axis))
    np.testing.assert_array_equal(sk.cumprod(sk.array(x | 1), axis), (x | 1).cumprod(axis, "int32"))


@pytest.mark.parametrize(("shape", "axis"), [((17,), 0), ((2, 4097, 2), 1), ((140_000,), 0)])
def test_sorts_are_stable(shape, axis, device):
    x = RANDOM.integers(0, 99, shape).astype("float32")
    x[x == 7] = np.nan
    np.testing.assert_array_equal(sk.argsort(sk.array(x), axis), np.argsort(x, axis, kind="stable"))


@pytest.mark.parametrize(("shape", "axis"), [((50_000,), 0), ((2, 9000, 3), 1)])
def test_the_first_extreme_of_a_long_line_wins(shape, axis, device):
    x = RANDOM.integers(0, 3000, shape).astype("float32")
    np.testing.assert_array_equal(sk.argmax(sk.array(x), axis), x.argmax(axis))
    x[x == 1] = np.nan
    np.testing.assert_array_equal(sk.argmin(sk.array(x), axis), x.argmin(axis))


def test_the_first_bad_index_of_many_blocks_is_reported(device):
    ids = np.zeros(20_000, "int32")
    assert sk.take(sk.arange(5.0) + 1, ids).sum().item() == 20_000
    ids[[9000, 9001, 19_999]] = 7, 8, 9
    with pytest.raises(IndexError, match="index 7 in row 9000 is out of range"):
        sk.take(sk.ones(5), ids).numpy()


def test_no_kernel_has_more_arguments_than_opencl_promises(device):
    def many(x):
        return [sk.where(x[i] > x[i + 1], x[i + 2], x[i + 3]) for i in range(0, len(x), 4)]

    source = Program(many, [Spec((3,), "float32")] * 400).summarize().source
    assert 100 < max(line.count("GLOBAL") for line in re.findall("KERNEL kernel_.*", source)) <= 128
    x = RANDOM.normal(size=(400, 3)).astype("float32")
    found = sk.compile(many)(list(x))
    np.testing.assert_array_equal(found, np.where(x[::4] > x[1::4], x[2::4], x[3::4]))


@pytest.mark.parametrize("length", [300, 70_001])
def test_a_zero_outlasts_the_overflow_of_a_products_later_parts(length, device):
    x = np.full((3, length), 1e3, "float32")
    x[:, 3], x[1, 250], x[2, 250] = 0, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(sk.cumprod(sk.array(x), 1), np.cumprod(x, 1), rtol=1e-6)
    np.testing.assert_array_equal(sk.prod(sk.array(x), 1), [0, np.nan, np.nan])
