import os

import keras
import numpy as np
import pytest
from processes import run_python

import stoker as sk


@pytest.fixture(autouse=True)
def _unbounded():
    yield
    sk.configure(inter_op_threads=0, intra_op_threads=0)


def sum_of_random_matrices():
    return sum(keras.random.normal((100, 100), seed=seed) for seed in range(80))


def threads_that_compute(function, *arguments):
    with sk.profile() as p:
        result = function(*arguments).numpy()
    rows = [row for row in p._recording.rows if any(total.site.work for total in row.totals)]
    return len(rows), result


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"threads": 2}, 2),
        ({"threads": 48}, 48),
        ({"threads": 6, "intra_op_threads": 1}, 6),
        ({"threads": 6, "intra_op_threads": 1, "inter_op_threads": 3}, 3),
        ({"threads": 6, "intra_op_threads": 2, "inter_op_threads": 2}, 4),
        ({"threads": 6, "intra_op_threads": 1, "inter_op_threads": 1}, 1),
    ],
    ids=str,
)
def test_independent_branches_spread_over_the_threads(settings, expected):
    total = sk.compile(sum_of_random_matrices)
    sk.configure(threads=1)
    alone = total().numpy()
    sk.configure(**settings)
    count, result = threads_that_compute(total)
    assert count == expected
    np.testing.assert_array_equal(result, alone)


def test_towers_of_layers_run_side_by_side():
    inputs = keras.Input((128,))
    towers = [keras.Sequential([keras.layers.Dense(128, "tanh") for _ in range(3)])(inputs) for _ in range(4)]
    model = sk.compile(keras.Model(inputs, keras.layers.Add()(towers)))
    x = sk.array(np.ones((256, 128), "float32"))
    expected = model(x).numpy()
    sk.configure(threads=4, intra_op_threads=1)
    count, result = threads_that_compute(model, x)
    assert count == 4
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(("most", "expected"), [(0, 5), (3, 3), (99, 5)])
def test_a_large_op_is_split(most, expected):
    sk.configure(threads=5, intra_op_threads=most)
    assert sk.settings().intra_op_threads == most
    assert threads_that_compute(sk.tanh, sk.array(np.ones(1 << 20, "float32")))[0] == expected


def test_the_defaults_follow_affinity_and_the_variables():
    code = f"""
        import os
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        import stoker as sk
        print(sk.settings().threads, sk.settings().inter_op_threads)
    """
    assert run_python(code, STOKER_THREADS=None, STOKER_INTER_OP_THREADS="3").stdout.split() == ["1", "3"]
    with pytest.raises(ValueError, match=r"inter_op_threads .* is -1"):
        sk.configure(inter_op_threads=-1)
