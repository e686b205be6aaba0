"""The table's functions where scripts use them: in layers and losses, and beside TensorFlow itself."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow.experimental.numpy as tnp
from keras import layers, ops
from tensorflow.keras import backend as K
from tensorflow.math import sin

import stoker as sk

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
HERE = rf"{__file__}:\d+"
each_mode = pytest.mark.parametrize("run_eagerly", [False, True])


def trained(function=lambda x: x, dense=(), loss="mse", **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(4, **dict(dense)), layers.Lambda(function)])
    model.compile("sgd", loss, **options)
    logs = model.fit(X, X, batch_size=5, shuffle=False, verbose=0).history
    return np.concatenate([model.get_weights()[0].ravel(), sorted(np.ravel([*logs.values()]))])


def masked_mean(y, p):
    return ops.sum(ops.abs(p - y) * (y > 0)) / ops.sum(y > 0)


def by_shape(x):
    rows = tf.shape(x)[0]
    pairs = tf.reshape(x, (rows * 2, tf.shape(x)[-1] // 2))[: rows * 2, tf.newaxis]
    return tf.reshape(pairs, tf.concat([[rows], [-1]], 0)) / tf.cast(rows, x.dtype) + tf.constant(1.0)


def fourier_mixing(x):
    spectrum = tf.signal.fft2d(tf.cast(x, tf.complex64))
    return tf.math.real(spectrum) + tf.abs(spectrum * spectrum + 1)


def fourier_mixing_in_keras(x):
    a, b = ops.fft2((x, ops.zeros_like(x)))
    return a + ops.sqrt((a * a - b * b + 1) ** 2 + (2 * a * b) ** 2)


@each_mode
@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        ({"function": sin}, {"function": ops.sin}),
        ({"function": K.square}, {"function": ops.square}),
        ({"function": lambda x: tnp.maximum(x, 0.1)}, {"function": lambda x: ops.maximum(x, 0.1)}),
        ({"function": by_shape}, {"function": lambda x: x / len(x) + 1}),
        ({"function": fourier_mixing}, {"function": fourier_mixing_in_keras}),
        (
            {"function": lambda x: x * tf.signal.hann_window(tf.shape(x)[1])},
            {"function": lambda x: x * [0, 0.5, 1, 0.5]},
        ),
        ({"dense": {"activation": tf.math.erf}}, {"dense": {"activation": ops.erf}}),
        (
            {"dense": {"kernel_regularizer": lambda w: K.mean(w)}},
            {"dense": {"kernel_regularizer": lambda w: ops.mean(w)}},
        ),
        (
            {"dense": {"kernel_constraint": lambda w: tf.abs(w)}},
            {"dense": {"kernel_constraint": lambda w: ops.abs(w)}},
        ),
        ({"loss": lambda y, p: K.mean(K.abs(y - p), axis=-1)}, {"loss": "mae"}),
        ({"loss": tf.math.squared_difference}, {}),
        ({"metrics": [lambda y, p: tf.reduce_mean(tf.abs(y - p), -1)]}, {"metrics": ["mae"]}),
    ],
)
def test_a_model_trains_as_its_twin_in_keras_ops_does(ours, plain, run_eagerly):
    np.testing.assert_allclose(
        trained(**ours, run_eagerly=run_eagerly), trained(**plain), rtol=1e-4, atol=1e-5
    )


def checked(x):
    tf.debugging.assert_less(x, 100.0)
    return tf.debugging.check_numerics(x, "x")


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        ({"loss": lambda y, p: tf.reduce_mean(tf.boolean_mask(tf.abs(p - y), y > 0))}, {"loss": masked_mean}),
        ({"function": checked}, {}),
        (
            {"function": lambda x: tf.py_function(lambda x: x * 2, [x], tf.float32)},
            {"function": lambda x: x * 2},
        ),
        ({"metrics": [lambda y, p: tf.numpy_function(np.abs, [y - p], tf.float32)]}, {"metrics": ["mae"]}),
    ],
)
def test_what_needs_values_runs_op_by_op_with_a_warning(ours, plain):
    with pytest.warns(sk.PerformanceWarning, match=HERE):
        np.testing.assert_allclose(trained(**ours), trained(**plain), rtol=1e-4, atol=1e-5)


def test_print_prints_at_every_step(capfd):
    with pytest.warns(sk.PerformanceWarning):
        trained(loss=lambda y, p: tf.print("rows", tf.shape(y)[0]) or tf.square(y - p))
    assert capfd.readouterr().err.splitlines()[-2:] == ["rows 5", "rows 3"]


def test_a_functional_model_is_built_with_them_and_saved(tmp_path):
    inputs = keras.Input((4,))
    hidden = layers.Dense(6, activation=tf.nn.leaky_relu, name="hidden")(inputs)
    left, right = tf.split(layers.Activation(tf.math.erf)(hidden), 2, axis=-1)
    rows = tf.shape(left)[0]
    column = tf.reshape(K.mean(left * right, -1), [rows, 1]) + tf.ones((rows * 1, 1), tf.float32)
    ranks = tf.cast(tf.math.top_k(hidden, 2).indices, tf.float32)
    outputs = tf.multiply(tf.concat([column, ranks], 1), tf.constant(4.0)) * tf.constant(0.5)
    assert outputs.shape == (None, 3)
    assert not tf.is_tensor(outputs)
    model = keras.Model(inputs, outputs)
    h = np.asarray(model.get_layer("hidden")(X))
    e = np.asarray(ops.erf(h))
    expected = 2 * np.c_[(e[:, :3] * e[:, 3:]).mean(1) + 1, np.argsort(-h)[:, :2]]
    np.testing.assert_allclose(model.predict(X, batch_size=5, verbose=0), expected, rtol=1e-5)
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras", custom_objects={"erf": tf.math.erf})
    np.testing.assert_allclose(loaded(X), expected, rtol=1e-5)


def test_tensors_answer_as_tensorflows_do():
    def answers(x):
        return [
            x.get_shape().as_list(),
            (x.shape.rank, x.shape.ndims, x.shape.num_elements(), x.shape[1:].as_list(), x.shape == [8, 4]),
            (x.dtype == tf.float32, x.dtype != tf.int32, x.dtype in (tf.float16, tf.float32), x.dtype.name),
            (x.dtype.is_floating, x.dtype.base_dtype, x.dtype.max, x.dtype.as_numpy_dtype, x.dtype.size),
            (K.int_shape(x), K.ndim(x), K.dtype(x), tf.is_tensor(x), tf.TensorShape(x.shape).as_list()),
            tf.cast(1, x.dtype).dtype.name,
            x[: tf.shape(x)[0] // 2, tf.newaxis, tf.constant(1) :].numpy().tolist(),
            (tf.constant(2.0) * x - tf.ones(4)).numpy().tolist(),
            (type(x[0, 0].numpy()), K.get_value(x).tolist(), K.eval(x[0]).tolist()),
        ]

    assert answers(ops.array(X)) == answers(tf.constant(X))
    assert np.zeros(1, ops.array(X).dtype).dtype == "float32"


def test_tensorflow_stays_itself_on_its_own_tensors_and_in_pipelines():
    def augmented(x):
        x = tf.nn.relu(x) + tf.random.uniform([], 1, 2) * K.sum(x) * 0
        assert tf.is_symbolic_tensor(x)
        return x

    def loss(y, p):
        assert tf.concat([["a"], ["b"]], 0).numpy().tolist() == [b"a", b"b"]
        return tf.square(y - p)

    assert isinstance(tf.reduce_sum(tf.constant(X)), tf.Tensor)
    assert isinstance(tf.random.normal([2]), tf.Tensor)
    rows = tf.data.Dataset.from_tensor_slices(ops.array(X)).map(augmented).batch(8)
    np.testing.assert_array_equal(next(iter(rows)), np.maximum(X, 0))
    np.testing.assert_array_equal(trained(loss=loss), trained())
    words = tf.gather(tf.constant(["a", "b"]), tf.argmax(ops.array([[0, 1], [1, 0]]), 1))
    assert words.numpy().tolist() == [b"b", b"a"]


@each_mode
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: tf.linalg.lstsq(x, x), rf"{HERE}.*keras\.ops\.lstsq"),
        (lambda x: tf.math.igamma(x, x), rf"tf\.igamma .*{HERE}.*keras\.ops\.gammainc"),
        (lambda x: tnp.sinc(x), rf"tf\.sinc .*{HERE}.*keras\.ops\.sinc"),
        (lambda x: tf.math.zeta(x, 2.0), rf"tf\.zeta .*{HERE}.*docs/tensorflow\.md"),
        (lambda x: tf.linalg.diag_part(x, k=(0, 1)), rf"tf\.linalg\.diag_part .*{HERE}.*one diagonal"),
        (lambda x: tf.matmul(x, x, output_type=tf.int32), rf"tf\.matmul .*{HERE}.*`output_type`"),
    ],
)
def test_what_is_outside_the_table_names_the_line_and_the_remedy(function, words, run_eagerly):
    with pytest.raises(NotImplementedError, match=words):
        trained(loss=lambda y, p: function(p), run_eagerly=run_eagerly)


def test_a_lambda_shows_why_a_call_is_refused():
    with pytest.raises(NotImplementedError, match=rf"tf\.zeta .*{HERE}"):
        trained(lambda x: tf.math.zeta(x, 2.0))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: tf.linalg.diag_part(x, k=(0, 1)),
        lambda x: tf.math.zeta([tf.reduce_max(x), 3.0], 2.0),
        lambda x: K.ctc_decode(tf.nn.softmax(x)[None], [8])[0][0],
        tf.function(lambda x: tf.math.bessel_i1(tf.abs(x))),
    ],
)
def test_outside_a_step_tensorflow_takes_what_the_table_does_not(use):
    np.testing.assert_allclose(use(ops.array(X)), use(tf.constant(X)), rtol=1e-6)
