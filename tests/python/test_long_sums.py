"""Equal terms are the worst case for a float32 running total: every addition rounds the same way."""

import edge_support
import numpy as np
import pytest

import stoker as sk


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", edge_support.LONG_SUMS)
def test_long_sums_do_not_drift(name, dtype):
    edge_support.check_long_sum(name, dtype, 2**20)


def test_a_running_total_counts_past_two_to_the_24():
    assert sk.cumsum(sk.array([2.0**24] + [1] * 1000))[-1].item() == 2**24 + 1000


def test_deep_batched_products_keep_their_batches_apart_on_any_number_of_threads():
    a, b = (np.random.default_rng(0).normal(size=s).astype("float32") for s in ((3, 5, 9001), (3, 9001, 7)))
    found = []
    for threads in (1, 3):
        sk.configure(threads=threads)
        found.append(sk.compile(lambda a, b: sk.relu(a @ b))(a, b).numpy())
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], np.maximum(a.astype("float64") @ b, 0), atol=1e-3)


@pytest.mark.parametrize("columns", [7, 16, 531])
def test_one_row_by_a_transposed_matrix_has_the_bits_of_a_stored_one(columns, every_target):
    row, table = (np.random.default_rng(n).normal(size=(n, 260)).astype("float32") for n in (1, columns))
    for finish in (lambda y: y, sk.tanh):
        viewed = sk.compile(lambda a, b, finish=finish: finish(a @ b.T))(row, table)
        np.testing.assert_array_equal(viewed, finish(sk.array(row) @ sk.array(table.T.copy())))
