"""tf.GradientTape, tf.function, tf.Variable and control flow, with Keras' models."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import stoker as sk

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = X[:, :1] * 2
each_mode = pytest.mark.parametrize("run_eagerly", [False, True])


def network(kind=keras.Sequential):
    keras.utils.set_random_seed(0)
    return kind([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(1)])


def on_tensorflow(model):
    """The same function, of TensorFlow's own variables."""
    w = [tf.Variable(value) for value in model.get_weights()]
    return (lambda x: tf.tanh(x @ w[0] + w[1]) @ w[2] + w[3]), w


def assert_close(found, expected):
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-4, atol=1e-5)


def of_weights(model, weights, x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(x) - Y))
    return loss, tape.gradient(loss, weights)


def of_inputs(model, weights, x):
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        score = tf.reduce_sum(model(x))
    return tape.gradient(score, x)


def of_an_inner_tensor(model, weights, x):
    with tf.GradientTape(persistent=True) as tape:
        inner = model(x)
        score = tf.reduce_sum(tf.sin(inner))
    return tape.gradient(score, inner), tape.gradient(score, weights[0])


def gradient_penalty(model, weights, x):
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(x)
            score = model(x)
        penalty = tf.reduce_mean(tf.square(inner.gradient(score, x)))
    return outer.gradient(penalty, weights, unconnected_gradients="zero")


def physics(model, weights, x):
    """Second derivatives, for inputs that meet TensorFlow's own ops first."""
    a, b = x[:, :1], x[:, 1:]
    with tf.GradientTape() as training:
        with tf.GradientTape() as second:
            second.watch(a)
            with tf.GradientTape() as first:
                first.watch([a, b])
                u = model(tf.concat([tf.sin(a) * a, b], 1))
            u_a, u_b = first.gradient(u, [a, b])
        u_aa = second.gradient(u_a, a)
        loss = tf.reduce_mean(tf.square(u_aa + u_b))
    return u_a, u_aa, training.gradient(loss, weights[:3])


def jacobians(model, weights, x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = model(x)
    return tape.batch_jacobian(y, x), tape.jacobian(y, weights[1]), len(tape.watched_variables())


@pytest.mark.parametrize("decorate", [lambda f: f, tf.function], ids=["eager", "tf.function"])
@pytest.mark.parametrize(
    "use", [of_weights, of_inputs, of_an_inner_tensor, gradient_penalty, physics, jacobians]
)
def test_a_tape_gives_what_tensorflows_does(use, decorate):
    model, x = network(), tf.constant(X)
    expected = use(*on_tensorflow(model), x)
    assert not any(isinstance(leaf, sk.Array) for leaf in tf.nest.flatten(expected))
    assert_close(decorate(use)(model, model.trainable_weights, x), expected)


def test_a_tape_serves_once_unless_it_is_persistent():
    model = network()
    with tf.GradientTape() as tape:
        with tape.stop_recording():
            unseen = model(X)
        loss = tf.reduce_sum(unseen)
    assert tape.gradient(loss, model.weights) == [None] * 4
    with pytest.raises(RuntimeError, match="persistent"):
        tape.gradient(loss, model.weights)


class OwnStep(keras.Sequential):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=y, y_pred=self(x, training=True))
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.weights), self.weights, strict=True))
        return {"loss": loss}


@each_mode
def test_a_train_step_with_a_tape_equals_keras_own(run_eagerly):
    models = network(), network(OwnStep)
    for model in models:
        model.compile("adam", "mse", run_eagerly=run_eagerly)
        model.fit(X, Y, batch_size=4, epochs=2, shuffle=False, verbose=0)
    assert_close(*(model.get_weights() for model in models))


def test_tf_function_is_one_program_with_its_optimizer_and_metrics():
    plain, model, traces = network(), network(), []
    optimizer, mean, steps = keras.optimizers.Adam(), keras.metrics.Mean(), tf.Variable(0)

    @tf.function
    def step(x, y):
        traces.append(1)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - y))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights, strict=True))
        mean.update_state(loss)
        steps.assign_add(1)
        return {"loss": loss, "nothing": None}

    for x, y in tf.data.Dataset.from_tensor_slices((X, Y)).batch(2):
        logs = step(x, y)
    plain.compile("adam", "mse")
    expected = plain.fit(X, Y, batch_size=2, shuffle=False, verbose=0).history["loss"]
    assert_close([model.get_weights(), [mean.result()]], [plain.get_weights(), expected])
    assert (len(traces), steps.numpy(), logs["nothing"]) == (1, 4, None)
    assert isinstance(logs["loss"].numpy(), np.float32)


def test_a_function_with_no_keras_in_it_stays_tensorflows():
    count = tf.Variable(1.0)
    shout = tf.function(lambda text: (tf.strings.upper(text), count.assign_add(1)))
    scaled = tf.function(lambda x: ops.sum(x) * count)
    assert scaled(np.float32([3])) == 3
    text, total = shout(tf.constant("a"))
    assert (text.numpy(), total.numpy(), isinstance(total, tf.Tensor)) == (b"A", 2, True)
    assert scaled(np.float32([3])) == 6
    doubled = tf.data.Dataset.range(3).map(tf.function(lambda i: i * 2 if i > 1 else i))
    assert list(doubled.as_numpy_iterator()) == [0, 1, 4]


def test_methods_and_signatures():
    class Scorer(keras.Model):
        def __init__(self, gain):
            super().__init__()
            self.gain = self.add_weight((), keras.initializers.Constant(gain))

        @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
        def score(self, x):
            return x * self.gain

    assert [Scorer(gain).score([1, 2]).numpy().tolist() for gain in (2, 3)] == [[2, 4], [3, 6]]
    with pytest.raises(ValueError, match="incompatible"):
        Scorer(1).score(X)

    class Plain:
        gain = 2

        @tf.function
        def score(self, x):
            return ops.multiply(x, self.gain)

    first = Plain()
    assert first.score(np.float32([1])) == 2
    for second in (copy.copy(first), copy.deepcopy(first)):
        second.gain = 5
        assert second.score(np.float32([1])) == 5


def branch_on_a_value(model, x):
    return model(x) if tf.reduce_sum(x) > 0 else -model(x)


def loop_on_a_value(model, x):
    while tf.reduce_sum(tf.square(x)) > 1:
        x = x / 2
    return model(x)


@pytest.mark.parametrize("function", [branch_on_a_value, loop_on_a_value])
def test_what_autograph_would_convert_runs_eagerly_with_a_warning(function):
    model, decorated = network(), tf.function(function)
    with pytest.warns(sk.PerformanceWarning, match=rf"{__file__}:\d+"):
        decorated(model, tf.constant(X))
    for x in (X, -3 * X):
        assert_close(decorated(model, tf.constant(x)), function(on_tensorflow(model)[0], tf.constant(x)))


def test_a_data_set_inside_a_function_is_not_frozen():
    batches = iter(tf.data.Dataset.range(5))
    take = tf.function(lambda: ops.add(next(batches), 10))
    with pytest.warns(sk.PerformanceWarning):
        assert [int(take()) for _ in range(3)] == [10, 11, 12]


@pytest.mark.parametrize("decorate", [lambda f: f, tf.function], ids=["eager", "tf.function"])
def test_an_optimizer_trains_a_tf_variable(decorate):
    def trained(model, image, decorate=lambda f: f):
        optimizer = keras.optimizers.Adam(0.1)

        @decorate
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(tf.sin(image) * 2)) + tf.reduce_sum(image[0] * image[1])
            optimizer.apply_gradients([(tape.gradient(loss, image), image)])

        step()
        image.assign(image * 0.5)
        step()
        return image.numpy()

    model = network()
    assert_close(trained(model, tf.Variable(X), decorate), trained(model, keras.Variable(X)))


@each_mode
def test_a_step_sees_a_tf_variable_that_a_callback_assigns(run_eagerly):
    weight, calls = tf.Variable(0.0, trainable=False), tf.Variable(0, trainable=False)

    def loss(y, found):
        calls.assign_add(1)
        return 0 * found + weight

    model = network()
    model.compile("sgd", loss, run_eagerly=run_eagerly)
    model.evaluate(X, Y, verbose=0)
    calls.assign(0)
    hook = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: weight.assign(epoch))
    assert model.fit(X, Y, 4, epochs=3, callbacks=[hook], verbose=0).history["loss"] == [0, 1, 2]
    assert (calls.numpy(), tf.math.zeta(tf.cast(calls, "float32"), 1.0).numpy()) == (
        6,
        pytest.approx(np.pi**6 / 945),
    )


@tf.custom_gradient
def reversed_gradient(x, scale):
    return x * scale, lambda upstream: (-3 * upstream, None)


def with_a_list(x):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False)
    write = lambda i, rows: (i + 1, rows.write(i, x[i] * tf.cast(i, "float32")))  # noqa: E731
    return tf.while_loop(lambda i, _: i < 3, write, (0, rows))[1].stack()


def is_large(x):
    return tf.reduce_sum(tf.square(x)) > 1


CONTROL_FLOW = {
    "cond": lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x * x, lambda: tf.sin(x)),
    "case": lambda x: tf.case([(x[0, 0] > 0, lambda: x * 2), (x[0, 1] > 0, lambda: x * 3)], lambda: x * 4),
    "switch_case": lambda x: tf.switch_case(tf.cast(x[0, 0] * 9, tf.int32), [lambda: x, lambda: x * x]),
    "a counted loop": lambda x: tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, tf.sin(x)), [0, x])[1],
    "a bounded loop": lambda x: tf.while_loop(is_large, lambda x: [x / 2], [x], maximum_iterations=9)[0],
    "a growing loop": lambda x: tf.while_loop(lambda x: len(x) < 20, lambda x: [tf.concat([x, x], 0)], [x])[
        0
    ],
    "TensorArray": with_a_list,
    "map_fn": lambda x: tf.map_fn(lambda pair: pair[0] * pair[1], (x, x), fn_output_signature=tf.float32),
    "scan": lambda x: tf.scan(lambda total, row: tf.sin(total) + row, x, reverse=True),
    "foldl": lambda x: tf.foldl(lambda total, row: total * row, x, x[0]),
    "vectorized_map": lambda x: tf.vectorized_map(lambda row: row * tf.reduce_sum(row), x),
    "custom_gradient": lambda x: reversed_gradient(x, 2.0),
    "stop_gradient": lambda x: x * tf.stop_gradient(x),
}


@pytest.mark.parametrize("function", CONTROL_FLOW.values(), ids=CONTROL_FLOW)
def test_control_flow_agrees_in_value_and_gradient(function):
    def both(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return y, tf.convert_to_tensor(tape.gradient(y, x))

    compiled = sk.compile(both)
    for x in (X, -X):
        expected = both(tf.constant(x))
        assert isinstance(expected[0], tf.Tensor)
        assert_close(compiled(x), expected)
        assert_close(both(sk.array(x)), expected)


def test_a_custom_gradient_may_give_those_of_variables():
    layer = layers.Dense(1, use_bias=False)
    layer.build((None, 3))

    @tf.custom_gradient
    def apply(x):
        return layer(x), lambda upstream, variables: (None, [ops.ones_like(v) * 7 for v in variables])

    with tf.GradientTape() as tape:
        y = apply(sk.array(X))
    assert tape.gradient(y, layer.kernel).numpy().tolist() == [[7]] * 3


def test_tensors_answer_as_tensorflows_do():
    def ask(x):
        rows = tf.shape(x)[0]
        assert (x.shape.rank, x.get_shape().as_list(), x.shape[1:].as_list()) == (2, [8, 3], [3])
        assert x.shape == [8, 3]
        assert x.shape[:1] + [1] == [8, 1]  # noqa: RUF005
        assert x.dtype == tf.float32
        assert tf.is_tensor(x)
        half = tf.constant([1.0, 2, 3]) * x[: rows // 2, tf.newaxis] + tf.cast(rows, x.dtype)
        return half, tf.constant(X)[tf.cast(x[0, 0] > 0, tf.int32)]

    assert_close(sk.compile(ask)(X), ask(tf.constant(X)))
    assert layers.Dense(2)(X).shape.ndims == network().weights[0].shape.rank == 2


def test_functions_on_a_functional_models_tensors_become_layers(tmp_path):
    x = keras.Input((3,))
    model = keras.Model(x, tf.reduce_sum(tf.concat([tf.sin(x), tf.cast(x, tf.float32)], 1), axis=1))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert model.output_shape == (None,)
    assert_close(loaded.predict(X, verbose=0), (np.sin(X) + X).sum(1))


def test_a_step_written_for_keras_2():
    class Model(keras.Sequential):
        def train_step(self, data):
            x, y = data
            with tf.GradientTape() as tape:
                predicted = self(x)
                loss = self.compiled_loss(y, predicted, regularization_losses=self.losses)
            self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
            self.compiled_metrics.update_state(y, predicted)
            return self.get_metrics_result()

    found = []
    for model in (network(Model), network()):
        model.compile("sgd", "mse", metrics=["mae"])
        found.append([model.train_on_batch(X, Y, return_dict=True)["mae"], model.get_weights()])
    assert_close(*found)


def test_tensorflows_files_refuse_what_they_would_leave_out(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    path = tf.train.Checkpoint(module=module).save(tmp_path / "plain")
    module.scale.assign(0.0)
    tf.train.Checkpoint(module=module).restore(path)
    assert module.scale == 2
    module.parts = [network()]
    for held in (module, network(), [keras.optimizers.Adam()], keras.Variable(1.0)):
        with pytest.raises(NotImplementedError, match="save_weights"):
            tf.train.Checkpoint(held=held)
        with pytest.raises(NotImplementedError, match="save_weights"):
            tf.train.Checkpoint().held = held
        with pytest.raises(NotImplementedError, match=r"\.keras file"):
            tf.saved_model.save(held, tmp_path / "exported")


def test_a_function_writes_a_summary_at_each_call(tmp_path):
    model, writer = network(), tf.summary.create_file_writer(str(tmp_path))

    @tf.function
    def step(x, number):
        with writer.as_default():
            tf.summary.scalar("sum", tf.reduce_sum(model(x)), step=number // 2)

    with pytest.warns(sk.PerformanceWarning, match="tf.summary.scalar"):
        step(X, tf.constant(2, tf.int64))
    step(-X, tf.constant(4, tf.int64))
    writer.close()
    events = list(tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir()))))[1:]
    found = {event.step: tf.make_ndarray(event.summary.value[0].tensor) for event in events}
    assert_close(found, {1: ops.sum(model(X)), 2: ops.sum(model(-X))})


def test_keras_tensorboard_callback_counts_validation_by_the_optimizers_steps(tmp_path):
    model = network()
    model.compile("sgd", "mse")
    targets = np.zeros(model(X).shape, "float32")
    board = keras.callbacks.TensorBoard(tmp_path, histogram_freq=1)
    model.fit(X, targets, len(X), 2, verbose=0, callbacks=[board], validation_data=(X, targets))
    events = tf.compat.v1.train.summary_iterator(str(next((tmp_path / "validation").iterdir())))
    steps = [e.step for e in events for v in e.summary.value if v.tag == "evaluation_loss_vs_iterations"]
    assert steps == [1, 2]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "same", [tf.identity, lambda x: tf.reshape(x, x.shape), lambda x: tf.tile(x, [1, 1])]
)
def test_a_function_that_changes_nothing_has_a_gradient_of_its_own(same, compiled):
    model = network()

    def gradients(x):
        y = model(x)
        with tf.GradientTape() as tape:
            tape.watch(y)
            branch = same(y)
            loss = 3 * branch + 10 * y
        return tape.gradient(loss, [branch, y])

    found = (tf.function(gradients) if compiled else gradients)(X)
    assert [np.unique(gradient).tolist() for gradient in found] == [[3], [13]]


@pytest.mark.parametrize("trainable", [False, True])
def test_an_op_that_reads_a_variable_by_itself_is_refused_in_a_step_and_sees_its_writes(trainable):
    model, scale = network(), tf.Variable(0.0, trainable=trainable)
    model.compile("sgd", lambda y, p: tf.reduce_mean(p) * tf.math.bessel_i0(scale))
    with pytest.raises(NotImplementedError, match=r"tf\.Variable is given to a function"):
        model.test_on_batch(X, Y)

    @tf.function
    def step(x):
        scale.assign_add(2.0)
        return model(x)

    step(X)
    assert_close([tf.math.bessel_i0(scale), tf.square(scale)], [np.i0(2), 4])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("mapping", ["vectorized_map", "map_fn"])
def test_each_row_of_a_map_has_its_own_draws(mapping, compiled):
    model = network()

    def noisy(x):
        return getattr(tf, mapping)(lambda row: row + tf.random.normal([]), 0 * model(x))

    assert len(np.unique((tf.function(noisy) if compiled else noisy)(X))) == len(X)


def test_assigning_to_a_part_of_a_variable_gives_the_remedy():
    model, queue = network(), tf.Variable(np.zeros((2, 1), "float32"))
    with pytest.raises(AttributeError, match="Assign the whole variable"):
        tf.function(lambda x: queue[:1].assign(model(x)[:1]))(X)
