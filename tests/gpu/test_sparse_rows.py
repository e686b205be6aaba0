"""SciPy's matrices on GPUs, held to dense rows on the CPU."""

import pytest
from keras import layers
from parallel_support import assert_agree
from sparse_support import bag_model, counts, dense_work, trained

import stoker as sk


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_product_reads_the_nonzeros(training_device, optimizer):
    x, y = counts(32)
    with sk.device("cpu"):
        expected = trained(bag_model(optimizer=optimizer), x.toarray(), y)
    model = bag_model(optimizer=optimizer)
    assert_agree(trained(model, x, y), expected)
    assert not dense_work(model, x, y)


def test_any_other_first_use_sees_dense_rows(training_device):
    x = counts(32)[0]
    with sk.device("cpu"):
        expected = bag_model(first=layers.UnitNormalization).predict(x.toarray(), verbose=0)
    assert_agree(
        [bag_model(first=layers.UnitNormalization).predict(x.astype("uint8"), verbose=0)], [expected]
    )
