"""A file that holds the training step."""

import keras
import numpy as np
import pytest
from export_support import MODELS, chain, data_for, two_towers, unsettled
from keras import layers
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.stoker"


def assert_same_steps(model, loaded, batches):
    for batch in batches:
        expected = model.train_on_batch(*batch, return_dict=True)
        assert loaded.train_on_batch(*batch) == {name: float(value) for name, value in expected.items()}
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


@pytest.mark.parametrize("name", ["mlp", "strided", "unet", "recurrent", "transformer"])
def test_a_file_takes_the_steps_of_train_on_batch(name, path):
    make, sizes = MODELS[name]
    model = unsettled(make())
    model.compile(keras.optimizers.AdamW(global_clipnorm=1), "mse", metrics=["mae"])
    model.export(path, training=True)
    loaded, inputs = sk.load(path), [data_for(model, *size) for size in sizes[:2]]
    assert_same_steps(model, loaded, [(x, np.ones_like(loaded.predict(x))) for x in inputs * 2])
    np.testing.assert_equal(loaded.predict(inputs[0]), model.predict(inputs[0], verbose=0))


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 5), momentum=0.9),
        lambda: keras.optimizers.Adam(gradient_accumulation_steps=2, use_ema=True),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.RMSprop(), dynamic_growth_steps=2),
    ],
)
def test_an_optimizer_goes_on_from_where_fit_left_it(optimizer, path):
    model, (x, y) = classifier(optimizer()), labelled_rows()
    model.fit(x[:96], y[:96], verbose=0)
    model.export(path, training=True)
    assert_same_steps(model, sk.load(path), [(x[:rows], y[:rows]) for rows in (7, 40, 7, 7)])


def test_several_targets_and_sample_weights(path):
    model = unsettled(two_towers())
    model.compile("adam", {"score": "mse", "kind": "sparse_categorical_crossentropy"})
    model.export(path, training=True, weight_signature=keras.InputSpec("float32", (None,)))
    loaded, x = sk.load(path), data_for(model, 6, 3)
    y = {"score": x["age"], "kind": np.arange(6) % 3}
    assert_same_steps(model, loaded, [(x, y, np.arange(6, dtype="float32"))] * 2)
    with pytest.raises(ValueError, match="needs sample_weight"):
        loaded.train_on_batch(x, y)


def test_targets_by_the_names_of_listed_outputs(path):
    x = keras.Input((6,))
    model = keras.Model(x, [layers.Dense(1, name="size")(x), layers.Dense(3, "softmax", name="kind")(x)])
    model.compile("adam", {"size": "mse", "kind": "sparse_categorical_crossentropy"})
    model.export(path, training=True)
    rows, labels = labelled_rows()
    assert_same_steps(model, sk.load(path), [(rows, {"kind": labels, "size": rows[:, :1]})])


def test_frozen_layers_stay_frozen(path):
    model = unsettled(chain((6,), layers.Dense(8, trainable=False), layers.Dense(1)))
    model.compile("adam", "mse")
    model.export(path, training=True)
    loaded, frozen = sk.load(path), model.get_weights()[0]
    assert_same_steps(model, loaded, [labelled_rows()] * 2)
    np.testing.assert_array_equal(loaded.get_weights()[0], frozen)


def test_keras_goes_on_from_a_trained_file(path):
    model, resumed, batch = classifier(), classifier(), labelled_rows()
    model.export(path, training=True)
    loaded = sk.load(path)
    assert_same_steps(model, loaded, [batch] * 3)
    loaded.save(path)
    resumed.load_weights(path)
    for one in (model, resumed):
        one.train_on_batch(*batch)
    assert_same_weights(model, resumed)


def test_the_weights_of_another_model_are_refused_whole(path):
    chain((6,), layers.Dense(16), layers.Dense(4)).export(path)
    model = classifier()
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"has shape \(16, 3\), not \(16, 4\)"):
        model.load_weights(path)
    np.testing.assert_equal(model.get_weights(), before)


def test_a_bad_label_changes_nothing(path):
    model, (x, y) = classifier(), labelled_rows()
    model.export(path, training=True)
    loaded = sk.load(path)
    with pytest.raises(ValueError, match="label"):
        loaded.train_on_batch(x, y + 1)
    assert_same_steps(model, loaded, [(x, y)])


def test_a_file_with_no_step_says_how_to_get_one(path):
    classifier().export(path)
    with pytest.raises(ValueError, match="training=True"):
        sk.load(path).train_on_batch(*labelled_rows())
