"""tf.random in steps: new numbers each time, which seeds and checkpoints decide."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.keras import backend as K

import stoker as sk

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
each_mode = pytest.mark.parametrize("run_eagerly", [False, True])


@tf.function
def decorated():
    return tf.random.normal([4])


DRAWS = {
    "plain": lambda: tf.random.uniform([4]),
    "seeded": lambda: tf.random.normal([4], seed=3),
    "integer": lambda: tf.cast(tf.random.uniform([], maxval=10**6, dtype=tf.int32), tf.float32) / 1e6,
    "backend": lambda: K.random_normal((4,)),
    "tf.function": decorated,
}


def noisy(draw, run_eagerly=False):
    dense = layers.Dense(4, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((4,)), layers.Lambda(lambda x: x + draw()), dense])
    model.compile("sgd", "mse", run_eagerly=run_eagerly)
    return model


def noise_of(model):
    return model.predict(X * 0, batch_size=1, verbose=0)[:, 0].tolist()


@each_mode
@pytest.mark.parametrize("set_seed", [tf.random.set_seed, keras.utils.set_random_seed])
@pytest.mark.parametrize("kind", DRAWS)
def test_each_step_draws_anew_and_a_seed_repeats_them(kind, set_seed, run_eagerly):
    DRAWS[kind]()  # a tf.function now has a graph of TensorFlow's
    set_seed(1)
    model = noisy(DRAWS[kind], run_eagerly)
    first = noise_of(model)
    assert len({*first, *noise_of(model)}) == 2 * len(X)
    set_seed(1)
    assert noise_of(noisy(DRAWS[kind], run_eagerly)) == first
    runs = [set_seed(seed) or noise_of(model) for seed in (2, 2, 3)]
    assert runs[0] == runs[1]
    assert not set(runs[0]) & set(runs[2])


@pytest.mark.parametrize("kind", ["plain", "seeded"])
def test_compiled_and_eager_steps_draw_alike(kind):
    def noise(run_eagerly):
        tf.random.set_seed(1)
        return noise_of(noisy(DRAWS[kind], run_eagerly))

    np.testing.assert_allclose(noise(False), noise(True), rtol=1e-5)


@each_mode
def test_calls_with_one_seed_draw_alike_as_an_image_and_its_mask_need(run_eagerly):
    assert noise_of(noisy(lambda: DRAWS["seeded"]() - DRAWS["seeded"](), run_eagerly)) == [0] * len(X)


@each_mode
def test_a_loop_draws_anew_at_each_turn_though_it_has_a_seed(run_eagerly):
    def draw():
        turns = tf.map_fn(lambda _: DRAWS["seeded"](), tf.zeros(2))
        return turns[0] - turns[1]

    assert 0 not in noise_of(noisy(draw, run_eagerly))


@pytest.mark.parametrize(
    ("kind", "run_eagerly"),
    [("plain", False), ("plain", True), ("seeded", False), ("seeded", True), ("generator", False)],
)
def test_a_resumed_run_draws_what_the_whole_one_does(kind, run_eagerly, tmp_path):
    def run(folder, epochs):
        keras.utils.set_random_seed(0)
        generator = tf.random.Generator.from_seed(0)
        model = noisy(DRAWS.get(kind, lambda: generator.normal([4])), run_eagerly)
        model.fit(X, X, batch_size=4, epochs=epochs, verbose=0, callbacks=[sk.callbacks.Checkpoint(folder)])
        return model.get_weights()[0]

    run(tmp_path / "cut", 2)
    np.testing.assert_array_equal(run(tmp_path / "cut", 4), run(tmp_path / "whole", 4))


@each_mode
def test_a_generator_gives_tensorflows_own_numbers(run_eagerly):
    def draw(generator, shape):
        return generator.normal(shape, stddev=2.0) + generator.uniform(shape, maxval=3)

    ours, theirs = (tf.random.Generator.from_seed(2**40 + 7) for _ in range(2))
    model = keras.Sequential([keras.Input((4,)), layers.Lambda(lambda x: x + draw(ours, tf.shape(x)), (4,))])
    model.run_eagerly = run_eagerly
    expected = np.concatenate([draw(theirs, (2, 4)) for _ in range(4)])
    np.testing.assert_allclose(model.predict(X * 0, batch_size=2, verbose=0), expected, atol=1e-5)
    np.testing.assert_array_equal(ours.normal([2]), theirs.normal([2]))
