import gc
import threading
import weakref

import keras
import numpy as np
import pytest
from keras import layers, ops
from processes import run_python
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk

X, Y = labelled_rows()


def row_losses(model, x, y):
    return -np.log(model.predict(x, verbose=0)[np.arange(len(y)), y])


class RowRecorder(keras.Model):
    """Its step logs the rows that it was given."""

    def call(self, x):
        return x

    def train_step(self, data):
        return {"first": data[0, 0], "size": ops.shape(data)[0]}


def first_rows(model=None, **options):
    model = model or RowRecorder()
    model.compile()
    seen = []
    record = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: seen.append(int(logs["first"]))
    )
    model.fit(np.arange(20.0)[:, None], verbose=0, callbacks=[record], **options)
    return seen


def test_fit_equals_train_on_batch_with_a_ragged_last_batch():
    fitted, stepped = classifier(), classifier()
    history = fitted.fit(X, Y, shuffle=False, verbose=0).history
    logs = [stepped.train_on_batch(X[i : i + 32], Y[i : i + 32]) for i in range(0, 100, 32)]
    assert_same_weights(fitted, stepped)
    np.testing.assert_allclose(
        [*history["loss"], *history["accuracy"]], np.average(logs, 0, [32, 32, 32, 4]), rtol=1e-6
    )


def test_every_way_to_predict_and_evaluate_agrees():
    model = classifier()
    w1, b1, w2, b2 = model.get_weights()
    powers = np.exp(np.maximum(X @ w1 + b1, 0) @ w2 + b2)
    expected = powers / powers.sum(1, keepdims=True)
    for found in (
        model.predict(X, verbose=0),
        model.predict(X, 1000, verbose=0),
        model.predict_on_batch(X),
        model(X),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert model.predict(X, 32, verbose=0, steps=2).shape == (64, 3)
    scores = [row_losses(model, X, Y).mean(), (expected.argmax(1) == Y).mean()]
    np.testing.assert_allclose(model.evaluate(X, Y, verbose=0), scores, rtol=1e-5)
    np.testing.assert_allclose(model.test_on_batch(X, Y), scores, rtol=1e-5)
    assert list(model.test_on_batch(X, Y, return_dict=True)) == ["accuracy", "loss"]


def test_each_epoch_has_a_new_order_of_all_rows():
    keras.utils.set_random_seed(3)
    at_once = first_rows(batch_size=1, epochs=2)
    assert sorted(at_once[:20]) == sorted(at_once[20:]) == list(range(20))
    assert at_once[:20] != at_once[20:]
    keras.utils.set_random_seed(3)
    model = RowRecorder()
    assert first_rows(model, batch_size=1) + first_rows(model, batch_size=1) == at_once
    keras.utils.set_random_seed(3)
    assert first_rows(batch_size=1, initial_epoch=1, epochs=2) == at_once[20:]


def test_steps_per_epoch_carries_on_through_the_data():
    assert first_rows(batch_size=5, steps_per_epoch=2, epochs=3, shuffle=False) == [0, 5, 10, 15, 0, 5]
    with pytest.warns(UserWarning, match="ran out 2 steps"):
        assert first_rows(batch_size=5, steps_per_epoch=6, shuffle=False) == [0, 5, 10, 15]


def test_validation_split_holds_out_the_tail():
    split, explicit = classifier(), classifier()
    a = split.fit(
        X, Y, epochs=4, validation_split=0.25, validation_freq=2, class_weight={0: 3}, verbose=0
    ).history
    b = explicit.fit(
        X[:75],
        Y[:75],
        epochs=4,
        validation_data=(X[75:], Y[75:]),
        validation_freq=2,
        class_weight={0: 3},
        verbose=0,
    )
    assert a == b.history
    assert len(a["val_loss"]) == 2
    assert a["val_loss"][-1] == pytest.approx(row_losses(split, X[75:], Y[75:]).mean(), rel=1e-5)


def test_sample_and_class_weights():
    by_class, by_sample = classifier(), classifier()
    weights = np.array([0.5, 1, 4])[Y]
    expected = (row_losses(by_class, X, Y) * weights).mean()
    assert by_class.evaluate(X, Y, sample_weight=weights, verbose=0)[0] == pytest.approx(expected, rel=1e-5)
    by_class.fit(X, Y, class_weight={0: 0.5, 2: 4}, verbose=0)
    by_class.train_on_batch(X, Y, class_weight={0: 0.5, 2: 4})
    by_sample.fit(X, Y, sample_weight=weights, verbose=0)
    by_sample.train_on_batch(X, Y, sample_weight=weights)
    assert_same_weights(by_class, by_sample)


def test_several_inputs_and_outputs():
    a, b = keras.Input((2,), name="a"), keras.Input((4,), name="b")
    joined = layers.Concatenate()([a, b])
    model = keras.Model(
        {"a": a, "b": b}, [layers.Dense(1, name="first")(joined), layers.Dense(2, name="rest")(joined)]
    )
    model.compile(keras.optimizers.Adam(0.05), ["mse", "mse"])
    x = {"a": X[:, :2], "b": X[:, 2:]}
    history = model.fit(x, [X[:, 0], X[:, 4:]], sample_weight=np.ones(100), epochs=300, verbose=0).history
    assert set(history) == {"loss", "first_loss", "rest_loss"}
    np.testing.assert_allclose(model.predict(x, verbose=0)[1], X[:, 4:], atol=0.1)


class Rows(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        return X[32 * i : 32 * i + 32], Y[32 * i : 32 * i + 32]


def test_batches_from_python_train_like_arrays():
    arrays, dataset, generated = classifier(), classifier(), classifier()
    arrays.fit(X, Y, epochs=2, shuffle=False, verbose=0)
    dataset.fit(Rows(), epochs=2, shuffle=False, verbose=0)
    generated.fit((Rows()[i % 4] for i in range(100)), epochs=2, steps_per_epoch=4, shuffle=False, verbose=0)
    assert_same_weights(arrays, dataset)
    assert_same_weights(arrays, generated)
    np.testing.assert_array_equal(dataset.predict(Rows(), verbose=0), arrays.predict(X, verbose=0))


def test_assigned_weights_and_learning_rates_need_no_new_trace():
    calls = []
    model = keras.Sequential(
        [keras.Input((6,)), layers.Lambda(lambda x: calls.append(1) or x), layers.Dense(1)]
    )
    model.compile("sgd", "mse")
    model.fit(X[:64], Y[:64], verbose=0)
    traces = len(calls)
    model.set_weights([np.zeros((6, 1)), np.ones(1)])
    snapshot = model.weights[1].value
    model.optimizer.learning_rate = 0.25
    model.fit(0 * X[:64], 0 * Y[:64], verbose=0)
    assert (model.get_weights()[1].item(), snapshot.item(), len(calls)) == (0.25, 1, traces)


def test_a_frozen_layer_stops_changing():
    model = classifier()
    model.fit(X, Y, verbose=0)
    before = model.get_weights()
    model.layers[1].trainable = False
    model.fit(X, Y, verbose=0)
    assert [np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)] == [
        True,
        True,
        False,
        False,
    ]


def test_dropout_draws_anew_at_each_step_and_only_in_training():
    model = keras.Sequential([keras.Input((1000,)), layers.Dropout(0.25)])
    step = sk.compile(lambda x: model(x, training=True))
    first, second = step(np.ones((4, 1000))).numpy(), step(np.ones((4, 1000))).numpy()
    assert set(first.flat) == {0, np.float32(4 / 3)}
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.025)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.0625, abs=0.015)
    assert model.predict(np.ones((4, 1000)), verbose=0).min() == 1


@pytest.mark.parametrize(
    ("activation", "loss", "target"),
    [
        ("softmax", "sparse_categorical_crossentropy", [1]),
        ("softmax", "categorical_crossentropy", [[0, 1]]),
        ("sigmoid", "binary_crossentropy", [[0, 0.5]]),
    ],
)
def test_cross_entropy_recovers_saturated_logits(activation, loss, target):
    model = keras.Sequential([keras.Input((2,)), layers.Activation(activation)])
    model.compile(loss=loss)
    expected = 30 if activation == "softmax" else (30 + np.log(2)) / 2
    assert model.evaluate([[30.0, 0.0]], target, verbose=0) == pytest.approx(expected)


def test_kernels_know_their_layer_and_line():
    class Doubler(keras.Layer):
        def call(self, x):
            return x * 2

    model = keras.Sequential(
        [keras.Input((6,)), layers.Dense(4, name="wide"), Doubler(name="twice")], name="net"
    )
    model.compile("sgd", "mse")
    model.fit(X, X[:, :4], batch_size=100, verbose=0)
    (compiled,) = model.train_function.in_loop._programs._compiled.values()
    forward = compiled.program.describe().splitlines()[0]
    assert forward.startswith("matmul [add multiply")
    assert "net/wide " in forward
    assert f"net/twice {__file__}:{Doubler.call.__code__.co_firstlineno + 1}" in forward
    assert "net/wide (backward)" in compiled.program.describe()


def test_a_deleted_model_is_freed():
    model = classifier()
    model.fit(X, Y, validation_split=0.2, verbose=0)
    model.predict(X, verbose=0)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_threads_can_predict_on_one_model():
    model = classifier(inputs=(3000,))
    x, _ = labelled_rows(500, 3000)
    results = []
    threads = [
        threading.Thread(target=lambda: results.extend(model.predict(x, verbose=0) for _ in range(5)))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(results, [model.predict(x, verbose=0)] * 15)


def test_a_saved_model_trains_on_as_if_never_saved_and_opens_under_jax(tmp_path):
    model = classifier()
    model.fit(X, Y, verbose=0)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", X)
    code = """
    import sys, keras, numpy as np
    model = keras.saving.load_model(f"{sys.argv[1]}/model.keras")
    np.save(f"{sys.argv[1]}/y.npy", model.predict(np.load(f"{sys.argv[1]}/x.npy"), verbose=0))
    print(keras.backend.backend(), int(model.optimizer.iterations))
    """
    assert run_python(code, tmp_path, KERAS_BACKEND="jax").stdout == "jax 4\n"
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), model.predict(X, verbose=0), atol=1e-6)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(X, Y, shuffle=False, verbose=0)
    assert_same_weights(model, loaded)
