import keras
import numpy as np
import pytest
from support import classifier, labelled_rows

import stoker as sk

X, Y = labelled_rows(100, 200)


def test_it_counts_the_step_and_trains_nothing():
    model = classifier("sgd", inputs=(200,))
    before = model.get_weights()
    found = sk.inspect(model, X, Y, batch_size=50)
    first = found.steps[0]
    assert (first.operations, first.shapes) == ("matmul [add relu]", [(50, 16)])
    assert first.layers == [f"{model.name}/{model.layers[1].name}"]
    assert (first.flops, first.bytes) == (
        2 * 50 * 200 * 16 + 2 * 50 * 16,
        4 * (50 * 200 + 200 * 16 + 16 + 50 * 16),
    )
    products = 2 * 50 * (2 * 200 * 16 + 3 * 16 * 3)
    assert products < found.flops < 1.05 * products
    assert found.variable_bytes >= 4 * model.count_params()
    assert (found.device, found.batch_shapes, found.source) == ("cpu", [(50, 200), (50,)], "")
    assert len(str(found).splitlines()) == len(found.steps) + 3
    np.testing.assert_equal(model.get_weights(), before)


def test_without_data_it_shows_the_last_fit():
    model = classifier(inputs=(200,))
    with pytest.raises(ValueError, match="Pass data"):
        sk.inspect(model)
    model.fit(X, Y, batch_size=16, verbose=0)
    assert sk.inspect(model).batch_shapes[0] == (16, 200)


def test_an_eager_model_has_no_step_to_show():
    with pytest.raises(ValueError, match="runs eagerly"):
        sk.inspect(classifier(inputs=(200,), run_eagerly=True), X, Y)


@pytest.mark.parametrize(("batch_size", "first"), [(32, "a"), (2048, "c")])
def test_an_update_with_large_operands_runs_before_the_next_layers_gradients(batch_size, first):
    layers = [keras.layers.Dense(64, "relu", name=name) for name in "abc"]
    model = keras.Sequential([keras.Input((64,)), *layers], name="model")
    model.compile("adam", "mse")
    x = np.ones((batch_size, 64), "float32")
    steps = sk.inspect(model, x, x, batch_size=batch_size).steps
    updates = [step for step in steps if step.operations.startswith("matmul") and "sqrt" in step.operations]
    assert (len(updates), updates[0].layers[0]) == (3, f"model/{first} (backward)")


def test_an_embedding_counts_only_the_rows_that_it_reads():
    model = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(5000, 8)])
    model.compile("sgd", "mse")
    found = sk.inspect(model, np.arange(10, dtype="int32"), np.ones((10, 8), "float32"), batch_size=10)
    assert [step.bytes for step in found.steps if step.operations == "gather"] == [4 * (10 + 2 * 10 * 8)]
