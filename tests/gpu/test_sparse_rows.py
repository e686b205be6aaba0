"""SciPy's matrices on GPUs, held to dense rows on the CPU."""

import keras
import numpy as np
import pytest
from keras import layers
from parallel_support import assert_agree
from scipy import sparse
from sparse_support import bag_model, counts, dense_work, hashed, trained

import stoker as sk


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_product_reads_the_nonzeros(training_device, optimizer):
    x, y = counts(32)
    with sk.device("cpu"):
        expected = trained(bag_model(optimizer=optimizer), x.toarray(), y)
    model = bag_model(optimizer=optimizer)
    assert_agree(trained(model, x, y), expected)
    assert not dense_work(model, x, y)


def test_sgd_stores_no_gradient_and_leaves_other_rows_alone(training_device):
    x, y = hashed(32, 100_000)
    model = bag_model(100_000)
    kernel, unused = model.layers[0].kernel, np.setdiff1d(np.arange(100_000), x.indices)
    start = kernel.numpy().copy()
    start.view("uint32")[unused] = 0x7F800001  # a pass over these would make the NaN quiet
    kernel.assign(start)
    model.fit(x, y, verbose=0)
    np.testing.assert_array_equal(kernel.numpy().view("uint32")[unused], 0x7F800001)
    assert (kernel.numpy()[x.indices] != start[x.indices]).any(1).all()
    step = sk.inspect(model)
    assert step.workspace_bytes < step.variable_bytes / 8


def test_a_long_row_beside_empty_ones(training_device):
    """Its sum has two levels of spans, and ends where the padding begins."""
    x = np.zeros((4, 9000), "float32")
    x[1, ::1000], x[3] = 2, 1
    model = keras.Sequential([layers.Dense(2, kernel_initializer="ones")])
    assert model.predict_on_batch(sparse.csr_array(x)).tolist() == [[0, 0], [18, 18], [0, 0], [9000, 9000]]


def test_any_other_first_use_sees_dense_rows(training_device):
    x = counts(32)[0]
    with sk.device("cpu"):
        expected = bag_model(first=layers.UnitNormalization).predict(x.toarray(), verbose=0)
    assert_agree(
        [bag_model(first=layers.UnitNormalization).predict(x.astype("uint8"), verbose=0)], [expected]
    )
