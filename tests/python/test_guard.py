"""NumPy, Python and JAX neither cut a gradient nor freeze a value."""

import math
import random
import sys
import threading
import warnings
from random import gauss

import jax
import keras
import numpy as np
import pytest
from keras import layers, ops

import stoker as sk

pytestmark = pytest.mark.filterwarnings("ignore::stoker.PerformanceWarning")

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
RNG = np.random.default_rng(0)


class Apply(keras.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)

    def compute_output_shape(self, shape):
        return shape


def trained(*functions, loss="mse", **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(4), *map(Apply, functions), layers.Dense(4)])
    model.compile("sgd", loss, **options)
    model.fit(X, X, batch_size=4, shuffle=False, verbose=0)
    return np.concatenate([w.ravel() for w in model.get_weights()])


def filled_by_rows(x):
    rows = np.zeros(x.shape)
    for i, row in enumerate(x):
        rows[i] = np.sin(row)
    return rows


def scaled_on_a_later_line(x):
    variance = float(ops.var(x))
    deviation = variance**0.5
    return x / deviation


def through_a_helper(x):
    def remember():
        kept.append(np.sin(x))

    kept = []
    remember()
    return x + kept[0]


ROUND_TRIPS = [
    filled_by_rows,
    np.sin,
    lambda x: x.numpy(),
    lambda x: x + np.tanh(ops.convert_to_numpy(x)),
    lambda x: ops.array(x.tolist()),
    lambda x: sk.from_dlpack(np.from_dlpack(x)),
    lambda x: x - np.asarray(x).mean(),
    lambda x: x / float(ops.max(x)),
    lambda x: x / math.sqrt(ops.var(x).item()),
    lambda x: jax.numpy.sin(x.numpy()),
    lambda x: ops.stack([np.asarray(row) * 2 for row in x]),
    lambda x: np.asarray(x).astype("float16"),
    scaled_on_a_later_line,
    through_a_helper,
]


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("function", ROUND_TRIPS)
def test_training_on_what_comes_back_is_refused(function, run_eagerly):
    with pytest.raises(NotImplementedError, match=rf"{__file__}:\d+, in '.*apply.*keras\.ops\.stop_gradient"):
        trained(function, run_eagerly=run_eagerly)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_it_is_refused_in_losses_tapes_and_grad():
    with pytest.raises(NotImplementedError, match="stop_gradient"):
        trained(loss=lambda y, p: np.square(np.asarray(y - p)).mean(-1))
    with pytest.raises(NotImplementedError, match="stop_gradient"):
        sk.grad(lambda x: ops.sum(x * np.square(x)))(sk.array([1.0, 2.0]))
    weight = keras.Variable(X)
    with sk.GradientTape(persistent=True) as tape:
        clean = ops.sum(weight)
        cut = clean + ops.sum(weight.numpy() ** 2)
    with pytest.raises(NotImplementedError, match="stop_gradient"):
        tape.gradient(cut, weight)
    with pytest.raises(NotImplementedError, match="computed outside"):
        tape.gradient(np.float32(1), weight)
    assert tape.gradient(clean, weight).min() == 1


@ops.custom_gradient
def numpy_sine(x):
    return ops.array(np.sin(x)), lambda upstream: upstream * ops.cos(x)


def peek(x):
    seen = [repr(x), float(x.sum()), np.asarray(x).std(), x.tolist(), f"{x.max():.2f}"]
    return x * np.float32(len(seen) / 2) * 0.3 + np.array([0.1, 0.2, 0.3, 0.4]) + X[:4] / 1 * 0 + X[4:]


@pytest.mark.parametrize(
    ("looking", "plain"),
    [
        (peek, lambda x: x * 2.5 * 0.3 + np.array([0.1, 0.2, 0.3, 0.4]) + X[4:]),
        (lambda x: x / math.sqrt(3) if x.sum() > -99 else x, lambda x: x / math.sqrt(3)),
        (lambda x: x * (np.asarray(x) > 0).astype("float32"), ops.relu),
        (lambda x: x + x[x > -99].mean(), lambda x: x + x.mean()),
        (lambda x: x + np.sin(ops.stop_gradient(x)), lambda x: x + ops.stop_gradient(ops.sin(x))),
        (lambda x: x + ops.stop_gradient(np.sin(x)), lambda x: x + ops.stop_gradient(ops.sin(x))),
        (numpy_sine, ops.sin),
    ],
)
def test_looking_trains_as_not_looking_does(looking, plain):
    def encode_positions(x):
        return x + np.sin(np.arange(4.0))

    np.testing.assert_allclose(
        trained(looking, encode_positions), trained(plain, encode_positions), atol=1e-5
    )


def test_a_loop_may_log_before_it_uses_its_numpy_targets():
    layer, seen = layers.Dense(4), []
    targets = X * 1.1
    with sk.GradientTape() as tape:
        predicted = layer(X)
        seen.append(np.abs(predicted.numpy() - targets).mean())
        loss = ops.sum(predicted * targets)
        seen.append(float(loss))
        loss = loss / math.pi
    np.testing.assert_allclose(tape.gradient(loss, layer.bias), targets.sum(0) / math.pi, rtol=1e-5)


def test_an_agent_may_sample_its_actions_under_the_tape():
    def episode(look):
        keras.utils.set_random_seed(0)
        policy, state, logs, total = layers.Dense(3, "softmax"), X[0], [], 0.0
        with sk.GradientTape() as tape:
            for _ in range(4):
                chances = policy(state[None])
                action = np.random.choice(3, p=np.squeeze(look(chances)))
                logs.append(ops.log(chances[0, action]))
                total += float(look(logs[-1]))
                state = np.sin(state + action)
            loss = ops.sum(logs) * np.float32(np.pi)
        return tape.gradient(loss, policy.kernel)

    np.testing.assert_array_equal(episode(lambda x: x), episode(ops.stop_gradient))


class Noise(keras.Layer):
    def __init__(self):
        super().__init__()
        self.rng = np.random.RandomState(0)

    def call(self, x):
        return x + self.rng.normal()


@pytest.mark.parametrize(
    "make",
    [
        Noise,
        lambda: Apply(lambda x: x + np.random.rand()),
        lambda: Apply(lambda x: x + RNG.normal(size=4)),
        lambda: Apply(lambda x: x + np.random.default_rng().normal()),
        lambda: Apply(lambda x: x + random.random()),
        lambda: layers.Lambda(lambda x: x + gauss(0, 1)),
    ],
)
def test_numpys_and_pythons_draws_are_made_at_each_step(make):
    model = keras.Sequential([keras.Input((4,)), make()])
    with pytest.warns(sk.PerformanceWarning):
        assert len(set(model.predict(np.zeros((5, 4)), batch_size=1, verbose=0)[:, 0])) == 5
    with pytest.raises(sk.TraceError, match=rf"{__file__}:\d+.*keras\.random"):
        sk.compile(model)(X)


def test_draws_in_build_and_on_other_threads_leave_the_step_compiled():
    class Projection(keras.Layer):
        def build(self, shape):
            self.matrix = np.random.normal(size=(4, 4))
            self.bias = self.add_weight((4,), initializer=lambda shape, dtype: RNG.normal(size=shape))

        def call(self, x):
            loader = threading.Thread(target=lambda: (np.random.rand(), random.random()))
            loader.start()
            loader.join()
            seeded = np.random.default_rng(0)
            return x @ self.matrix + seeded.normal() + self.bias + keras.random.normal((4,))

    tracer = sys.gettrace()
    with warnings.catch_warnings(action="error"):
        assert sk.compile(Projection())(X).shape == X.shape
    assert sys.gettrace() is tracer


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("function", [jax.numpy.sin, jax.nn.relu, lambda x: jax.numpy.sum(x, 0) + x])
def test_jaxs_functions_are_pointed_to_keras_ops(function, run_eagerly):
    with pytest.raises(NotImplementedError, match=r"jax\..* on a Stoker tensor.*keras\.ops"):
        trained(function, run_eagerly=run_eagerly)


def test_jaxs_draws_and_gradients_are_refused_and_its_constants_are_not():
    key, layer = jax.random.key(0), layers.Dense(1)
    with pytest.raises(NotImplementedError, match=r"drawn by jax.*keras\.random"):
        trained(lambda x: x + jax.random.normal(key, (4,)))
    with pytest.raises(NotImplementedError, match=r"sk\.GradientTape"):
        jax.grad(lambda x: layer(x).sum())(X)
    half = jax.numpy.full(4, 0.5)
    np.testing.assert_array_equal(trained(lambda x: half * x * half), trained(lambda x: x / 4))
