"""Shortcuts that spare a large copy give what the copy would."""

import keras
import numpy as np
import pytest
from keras import ops

import stoker as sk

X = np.random.default_rng(0).normal(size=(300, 250)).astype("float32")


def test_a_large_transpose_keeps_its_values_whenever_it_is_read():
    variable = keras.Variable(X)
    first, later = ops.transpose(variable), ops.transpose(variable)
    variable.assign(ops.zeros(X.shape))
    with sk.GradientTape() as tape:
        tape.watch(first)
        product = X[:2] @ first
    np.testing.assert_allclose(product, X[:2] @ X.T, atol=1e-4)
    np.testing.assert_allclose(tape.gradient(product, first)[:, 0], X[:2].sum(0), atol=1e-6)
    for read in (
        np.asarray,
        lambda x: x + 0,
        lambda x: x.reshape(-1).reshape(x.shape),
        sk.compile(lambda x: x),
    ):
        np.testing.assert_array_equal(read(later), X.T)
        np.testing.assert_array_equal(read(ops.transpose(sk.array(X))), X.T)


def test_it_does_not_see_what_another_library_writes_later():
    source = sk.array(X)
    before = ops.transpose(source)
    shared = np.from_dlpack(source)
    after = ops.transpose(source)
    shared[:] = 0
    np.testing.assert_array_equal([before, after], [X.T, X.T])


def test_the_gradient_of_many_slices():
    spans = [(0, 2), (5, 6), (1, 4), (5, 6), (7, 9)]
    expected = np.zeros((10, 3))
    for number, (start, end) in enumerate(spans):
        expected[start:end] += number + 1
    expected[:, 1] += 1

    def total(x):
        return (
            sum(ops.sum(x[start:end]) * (number + 1) for number, (start, end) in enumerate(spans))
            + x[:, 1].sum()
        )

    np.testing.assert_array_equal(sk.grad(total)(sk.ones((10, 3))), expected)
    np.testing.assert_array_equal(sk.grad(lambda x: total(x * 2))(sk.ones((10, 3))), 2 * expected)


@pytest.mark.parametrize("steps", [0, 1, 4, 5])
@pytest.mark.parametrize("reads_old_rows", [False, True])
def test_a_loop_that_fills_a_buffer(steps, reads_old_rows):
    def body(i, carried):
        rows, total = carried
        changed = ops.slice_update(rows, [i + 1, 0], ops.slice(rows, [i, 0], (1, 250)) * 2)
        return changed, total + ops.sum((rows if reads_old_rows else changed) * changed)

    start, total, rows = sk.array(X[:6]), 0.0, X[:6].copy()
    for i in range(steps):
        old = rows.copy()
        rows[i + 1] = rows[i] * 2
        total += np.sum((old if reads_old_rows else rows) * rows)
    found = sk.compile(lambda x, count: ops.fori_loop(0, count, body, (x, 0.0)))(start, sk.array(steps))
    np.testing.assert_array_equal(found[0], rows)
    assert float(found[1]) == pytest.approx(total, rel=1e-5)
    np.testing.assert_array_equal(start, X[:6])
