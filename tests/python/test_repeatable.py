import keras
import numpy as np
import pytest
from keras import layers
from processes import run_python
from support import assert_same_weights, labelled_rows

import stoker as sk

# Each is large enough for five threads to share its kernels.
NETWORKS = {
    "dense": lambda: ((3000,), [layers.Dense(96, "relu"), layers.BatchNormalization(), layers.Dense(200)]),
    "convolutions": lambda: (
        (20, 20, 3),
        [
            layers.RandomFlip(),
            layers.Conv2D(24, 3, activation="relu"),
            layers.BatchNormalization(),
            layers.DepthwiseConv2D(3, 2, "same"),
            layers.MaxPooling2D(),
            layers.Conv2D(20, 3, padding="same"),
        ],
    ),
    "recurrent": lambda: (
        (20, 8),
        [layers.LSTM(40, recurrent_dropout=0.2, return_sequences=True), layers.GRU(33)],
    ),
    "attention": lambda: ((40,), [layers.Embedding(9, 48), SelfAttention(), layers.LayerNormalization()]),
}


class SelfAttention(layers.Layer):
    def build(self, shape):
        self.attention = layers.MultiHeadAttention(4, 12)
        self.attention.build(shape, shape)

    def call(self, x):
        return self.attention(x, x)


def trained(name, threads, **options):
    sk.configure(threads=threads)
    keras.utils.set_random_seed(4)
    shape, hidden = NETWORKS[name]()
    model = keras.Sequential(
        [keras.Input(shape), *hidden, layers.Flatten(), layers.Dropout(0.3), layers.Dense(2)]
    )
    model.compile(keras.optimizers.Adam(global_clipnorm=1), "mse")
    x = np.random.default_rng(0).uniform(0, 8, (150, *shape)).astype("float32")
    x = np.floor(x) if name == "attention" else x
    model.fit(x, x.reshape(150, -1)[:, :2], epochs=2, **options)
    return model


@pytest.mark.parametrize("name", NETWORKS)
def test_results_do_not_depend_on_threads_verbosity_or_callbacks(name, tmp_path):
    alone = trained(name, 1, verbose=0)
    assert_same_weights(alone, trained(name, 2, verbose=1, callbacks=[keras.callbacks.TerminateOnNaN()]))
    watchers = [
        sk.callbacks.NaNGuard(),
        sk.callbacks.Checkpoint(tmp_path / "run", 3),
        sk.callbacks.Summaries(tmp_path / "logs", sk.summary.Group(2, logs=True, gradients=True)),
    ]
    assert_same_weights(alone, trained(name, 5, verbose=2, callbacks=watchers))


def test_two_processes_give_the_same_bits():
    code = f"""
        import sys
        sys.path.insert(0, {__file__.rpartition("/")[0]!r})
        from test_repeatable import trained
        print([w.tobytes().hex()[:999] for w in trained("convolutions", 2, verbose=0).get_weights()])
    """
    assert run_python(code, PYTHONHASHSEED="1").stdout == run_python(code, PYTHONHASHSEED="2").stdout


def test_a_seed_reaches_a_model_that_was_loaded(tmp_path):
    model = keras.Sequential([keras.Input((6,)), layers.Dropout(0.5), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.save(tmp_path / "model.keras")

    def trained(seed):
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        keras.utils.set_random_seed(seed)
        loaded.fit(*labelled_rows(), verbose=0)
        return loaded.get_weights()[0].tolist()

    assert trained(1) != trained(2) == trained(2)


def test_the_first_model_of_a_functional_subclass_shuffles_as_the_later_ones():
    class Own(keras.Model):
        pass

    def losses():
        keras.utils.set_random_seed(0)
        inputs, x = keras.Input((6,)), np.random.default_rng(0).random((64, 6))
        model = Own(inputs, keras.layers.Dense(1)(inputs))
        model.compile("adam", "mse")
        return model.fit(x, x[:, :1], epochs=2, verbose=0).history

    assert losses() == losses()
