import edge_support
import keras
import numpy as np
import pytest
from edge_support import gradient
from keras import ops
from scipy import special

import stoker as sk


@pytest.mark.parametrize("name", edge_support.EDGES)
def test_value_and_gradient(name, run):
    edge_support.check_edge(name, run)


def test_ctc_loss(run):
    edge_support.check_ctc(run)


def test_gamma_variates_move_as_their_quantiles(run):
    edge_support.check_gamma_gradient(run)


def test_beta_has_an_unbiased_gradient():
    slopes = gradient(lambda p: keras.random.beta((50_000,), p[0], p[1], seed=1) / 5e4, sk.array([1.0, 1.0]))
    np.testing.assert_allclose(slopes, [0.25, -0.25], rtol=0.01)


def test_a_tiny_alpha_has_the_right_tail_and_a_finite_gradient():
    def draw(alpha):
        return keras.random.gamma((200_000,), alpha, seed=1)

    assert (draw(1e-3).numpy() > 1e-30).mean() == pytest.approx(special.gammaincc(1e-3, 1e-30), rel=0.03)
    assert gradient(draw, sk.array(1e-25)).item() == 0
    assert np.isnan(draw(-0.5).numpy()).all()


def test_the_second_derivative_of_a_gamma_variate_is_refused(run):
    def slope(alpha):
        return gradient(lambda a: keras.random.gamma((3,), a, seed=1), alpha)

    with pytest.raises(NotImplementedError, match="gamma"):
        run(sk.grad(slope), 2.0)


def test_a_gradient_penalty_through_a_zero_row_is_finite(run):
    def penalty(x):
        return ops.square(gradient(lambda x: ops.norm(x, axis=1) + ops.normalize(x)[:, 0], x))

    assert np.isfinite(run(lambda x: gradient(penalty, x), np.float32([[0, 0], [3, 4]])).numpy()).all()


@pytest.mark.parametrize("name", ["fmod", "gcd", "lcm"])
def test_integer_extremes(name):
    values = np.int32([0, 1, -1, 2, -7, 32, 2**31 - 1, -(2**31)])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(values[:, None], values)
    np.testing.assert_array_equal(getattr(ops, name)(values[:, None], values), expected)


@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 5)])
def test_the_gradient_of_pinv_matches_differences(shape):
    a, direction, weights = np.random.default_rng(0).normal(size=(3, *shape))
    weights = weights.swapaxes(-1, -2)
    slope = gradient(lambda a: ops.pinv(a) * weights, sk.array(a, "float64")).numpy()
    change = (np.linalg.pinv(a + 1e-6 * direction) - np.linalg.pinv(a - 1e-6 * direction)) / 2e-6
    assert (slope * direction).sum() == pytest.approx((change * weights).sum(), rel=1e-6)


def test_the_norm_of_a_complex_vector():
    assert ops.norm(ops.view_as_complex(np.float32([[0, 3], [4, 0]])), 2).item() == 5


def test_uniform_leaves_out_its_upper_end():
    assert keras.random.uniform((20_000,), 1.0, 2.0, "float16", seed=1).numpy().max() < 2


def test_categorical_with_large_logits():
    drawn = keras.random.categorical([[1e10, 1e10, -np.inf]], 10_000, seed=1).numpy()[0]
    np.testing.assert_allclose(np.bincount(drawn, minlength=3), [5000, 5000, 0], rtol=0.05)


def test_binomial_does_not_hide_nan():
    assert np.isnan(keras.random.binomial((2,), [5, -5], [np.nan, 0.5], seed=1).numpy()).all()


@pytest.mark.parametrize(("label", "length", "cause"), [(-1, 1, "label -1"), (1, 2, "label length 2")])
def test_ctc_loss_refuses_bad_labels(label, length, cause):
    with pytest.raises(sk.OutOfRangeError, match=cause):
        ops.ctc_loss([[label]], ops.zeros((1, 3, 2)), [length], [3]).numpy()
