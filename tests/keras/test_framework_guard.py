"""TensorFlow and PyTorch neither cut a gradient nor freeze a value."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers, ops

import stoker as sk

pytestmark = pytest.mark.filterwarnings("ignore::stoker.PerformanceWarning")
each_mode = pytest.mark.parametrize("run_eagerly", [False, True])

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
HERE = rf"{__file__}:\d+"
TF_VARIABLE, TF_GENERATOR = tf.Variable(0.7), tf.random.Generator.from_seed(0)
UNKNOWN = tf.math.special.bessel_j0  # not in Stoker's table
PARAMETER, TORCH_LAYER = torch.nn.Parameter(torch.ones(4)), torch.nn.Linear(4, 4)


def trained(function=lambda x: x, dense=(), optimizer="sgd", loss="mse", **options):
    keras.utils.set_random_seed(0)
    last = layers.Lambda(function, output_shape=lambda shape: shape)
    model = keras.Sequential([layers.Dense(4, name="first", **dict(dense)), last])
    model.compile(optimizer, loss, **options)
    model.fit(X, X, batch_size=4, shuffle=False, verbose=0)
    return model.get_weights()[0]


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return UNKNOWN(tf.cast(step, "float32"))


@each_mode
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda: {"dense": {"activation": UNKNOWN}}, r"tf\.bessel_j0 .*/first'"),
        (lambda: {"function": UNKNOWN}, r"tf\.bessel_j0 .*/lambda"),
        (
            lambda: {"function": lambda x: tf.linalg.eig(x)[1]},
            rf"tf\.(linalg\.)?eig .*{HERE}.*keras\.ops\.eig",
        ),
        (lambda: {"loss": lambda y, p: UNKNOWN(p - y)}, rf"tf\.bessel_j0 .*{HERE}"),
        (lambda: {"metrics": [lambda y, p: UNKNOWN(p)]}, rf"tf\.bessel_j0 .*{HERE}"),
        (lambda: {"dense": {"kernel_regularizer": lambda w: UNKNOWN(w)}}, rf"tf\.bessel_j0 .*{HERE}"),
        (lambda: {"dense": {"kernel_regularizer": lambda w: torch.sum(w)}}, rf"torch\.sum .*{HERE}"),
        (lambda: {"dense": {"kernel_constraint": lambda w: UNKNOWN(w)}}, HERE),
        (lambda: {"optimizer": keras.optimizers.SGD(Schedule())}, rf"tf\.bessel_j0 .*{HERE}"),
        (lambda: {"function": lambda x: torch.tensor(x.numpy()).sin()}, rf"{HERE}.*stop_gradient"),
        (lambda: {"function": lambda x: x + torch.from_dlpack(x).sin()}, HERE),
        (lambda: {"function": lambda x: x + UNKNOWN(x.numpy())}, rf"{HERE}.*stop_gradient"),
        (lambda: {"function": lambda x: x * UNKNOWN(TF_VARIABLE)}, rf"tf\.Variable .*{HERE}"),
        (lambda: {"function": lambda x: x * PARAMETER.exp()}, rf"PyTorch parameter.*{HERE}"),
        (lambda: {"function": lambda x: x * TORCH_LAYER(torch.ones(4))}, rf"PyTorch parameter.*{HERE}"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_its_place(options, words, run_eagerly):
    with pytest.raises(NotImplementedError, match=words):
        trained(**options(), run_eagerly=run_eagerly)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: tf.random.poisson([], 1000.0),
        lambda: TF_GENERATOR.truncated_normal([4]),
        lambda: torch.randn(4),
        lambda: torch.empty(4).uniform_(),
        lambda: torch.distributions.Normal(0.0, 1.0).sample(),
    ],
)
def test_their_draws_are_refused_in_a_trace_and_fresh_in_eager_steps(draw):
    model = keras.Sequential([keras.Input((4,)), layers.Lambda(lambda x: x + draw(), (4,))])
    with pytest.raises(NotImplementedError, match=rf"{HERE}.*keras\.random"):
        model.predict(X, verbose=0)
    model.run_eagerly = True
    assert len(set(model.predict(X * 0, batch_size=1, verbose=0)[:, 0])) > 4


@each_mode
@pytest.mark.parametrize("make", [tf.constant, torch.tensor])
def test_their_constants_work_on_either_side_of_an_operator(make, run_eagerly):
    found = trained(lambda x: make(3.0) * x - make([0.5] * 4) + ops.array(make(1.0)), run_eagerly=run_eagerly)
    np.testing.assert_allclose(found, trained(lambda x: 3 * x + 0.5), atol=1e-6)


@pytest.mark.parametrize("make", [tf.constant, torch.tensor])
def test_a_loop_may_look_before_it_uses_their_targets(make):
    layer, targets = layers.Dense(4), make(X)
    with sk.GradientTape() as tape:
        predicted = layer(X)
        assert np.isfinite(predicted.numpy()).all()
        loss = ops.sum(predicted * targets)
    np.testing.assert_allclose(tape.gradient(loss, layer.bias), X.sum(0), rtol=1e-5)


def test_their_differentiation_is_pointed_to_stokers():
    model, x = keras.Sequential([keras.Input((4,)), layers.Dense(1)]), tf.ones((2, 4))
    with tf.autodiff.ForwardAccumulator(x, x), pytest.raises(NotImplementedError, match=r"sk\.GradientTape"):
        model(x)
    with pytest.raises(NotImplementedError, match=r"sk\.GradientTape"):
        model(torch.ones((2, 4), requires_grad=True))
    with tf.GradientTape(), pytest.raises(NotImplementedError, match=HERE):
        UNKNOWN(model(x))
