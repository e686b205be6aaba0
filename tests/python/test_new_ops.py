"""What Keras 3.16 added to keras.ops and keras.layers."""

import itertools

import keras
import numpy as np
import pytest
from edge_support import gradient, inf, nan
from keras import layers, ops
from scipy import special
from support import labelled_rows, since_keras

import stoker as sk

pytestmark = since_keras(3, 16)
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-14)])
def test_lgamma_and_its_derivatives(dtype, tolerance):
    x = np.array([*np.geomspace(1e-30, 1e30, 61), *np.arange(1, 120) / 10, 1.0001, 1.9999], dtype)
    negative = np.array([-1e-20, -0.3, -0.5, -0.999, -1.5, -7.25, -1000.5], dtype)
    for given, atol in ((x, 0), (negative, tolerance)):
        exact, ours = given.astype("float64"), sk.array(given, dtype)
        found, slopes = sk.compile(lambda x: (ops.lgamma(x), gradient(ops.lgamma, x)))(ours)
        np.testing.assert_allclose(found, special.gammaln(exact), rtol=tolerance, atol=1e-15)
        np.testing.assert_allclose(slopes, special.digamma(exact), rtol=10 * tolerance, atol=tolerance + atol)
    second = gradient(lambda x: gradient(ops.lgamma, x), sk.array([1, 2.5, 30], dtype))
    np.testing.assert_allclose(second, special.polygamma(1, [1, 2.5, 30]), rtol=100 * tolerance)


def test_lgamma_at_its_poles(run):
    np.testing.assert_equal(run(ops.lgamma, [0, -1, -1e20, inf, -inf, nan]).numpy(), [inf] * 5 + [nan])
    assert ops.lgamma([1, 2]).tolist() == [0, 0]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-10)])
def test_gammainc_and_its_derivatives(dtype, tolerance):
    shapes = [1e-6, 0.1, 0.5, 1, 2.5, 9.9, 10, 47, 1e3, 1e4]
    pairs = [
        *itertools.product(shapes, [1e-8, 0.3, 1, 2, 2.01, 5, 30, 1e3, 1e30]),
        *((a, a + k * a**0.5) for a in shapes[5:] for k in (-3, -1, -0.01, 0, 1, 5)),
    ]
    a, x = exact = np.array(pairs, dtype).T.astype("float64")

    def both(pairs):
        return ops.gammainc(*pairs), gradient(lambda pairs: ops.gammainc(*pairs), pairs)

    found, (of_a, of_x) = sk.compile(both)(sk.array(exact, dtype))
    np.testing.assert_allclose(found, special.gammainc(a, x), rtol=tolerance, atol=1e-35)
    density = np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))
    np.testing.assert_allclose(of_x, density, rtol=10 * tolerance, atol=tolerance / 100)
    step = 1e-4 * np.sqrt(a).clip(max=a)
    change = (special.gammaincc(a - step, x) - special.gammaincc(a + step, x)) / (2 * step)
    np.testing.assert_allclose(of_a, change, rtol=1e-3, atol=2e-6)


def test_gammainc_at_its_edges(run):
    values = np.float32([-1, 0, 1, inf, nan])
    found = run(ops.gammainc, values[:, None], values)
    np.testing.assert_allclose(found, special.gammainc(values[:, None], values), rtol=1e-6)
    assert gradient(lambda x: ops.gammainc(np.float32([1, 2]), x), sk.zeros(2)).tolist() == pytest.approx(
        [1, 0]
    )
    assert ops.gammainc(sk.array(1, "float16"), 2).dtype == "float16"


@pytest.mark.parametrize("n", [-3, 0, 1, 2, 7])
def test_matrix_power(n, run):
    a = (RANDOM.normal(size=(2, 3, 3)) + 3 * np.eye(3)).astype("float32")
    expected = np.linalg.matrix_power(a.astype("float64"), n)
    found = run(lambda a: ops.matrix_power(a, n), a)
    np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())
    assert ops.matrix_power(np.int32([[1, 1], [1, 0]]), 40).tolist()[0][1] == 102_334_155


@pytest.mark.parametrize("name", ["column_stack", "copysign", "cov", "float_power"])
def test_the_functions_of_numpy(name, run):
    a, b = np.float32([[1, -2, 0], [4, 0.5, -0.0]]), np.float32([[2, 3, 1], [-0.0, -1, 2]])

    def call(library, a, b):
        arguments = {"column_stack": [[a, b[:, 0]]], "cov": [a]}.get(name, [a, b])
        return getattr(library, name)(*arguments)

    np.testing.assert_allclose(run(lambda a, b: call(ops, a, b), a, b), call(np, a, b), rtol=1e-6)


def test_grad(run):
    def f(x, pair, unused, scale=1):
        return scale * x * pair["a"] ** 2

    def gradients(x, a):
        return ops.grad(f)(x, {"a": a}, x), ops.grad(f, (-1, 1))(x, {"a": a}, x, scale=2)

    of_x, (of_unused, of_pair) = run(gradients, [1.0, 2.0], [3.0, 4.0])
    assert (of_x.tolist(), of_unused.tolist(), of_pair["a"].tolist()) == ([9, 16], [0, 0], [12, 32])
    assert ops.grad(ops.grad(lambda x: x**3))(keras.Variable(2.0)).item() == 12
    for argnums, error in ((1, ValueError), ((0, -1), ValueError), ("x", TypeError)):
        with pytest.raises(error, match="argnums"):
            ops.grad(ops.tanh, argnums)(1.0)


def test_top_k_is_stable():
    assert ops.top_k(np.float32([1, 2, 2, 2]), 2, is_stable=True)[1].tolist() == [1, 2]


def test_a_blurs_first_size_is_its_height():
    dot = np.pad(np.ones((1, 1, 1), "float32"), [(2, 2), (2, 2), (0, 0)])
    assert np.count_nonzero(ops.image.gaussian_blur(dot, (3, 1)).numpy()[:, 2]) == 3


def test_patches_are_put_together_again(run):
    image = RANDOM.normal(size=(2, 4, 6, 3)).astype("float32")
    found = run(lambda x: ops.image.reconstruct_patches(ops.image.extract_patches(x, 2), 2, (4, 6)), image)
    np.testing.assert_array_equal(found, image)


def test_a_ternary_layer_trains_in_a_compiled_step():
    model = keras.Sequential([keras.Input((6,)), layers.TernaryDense(32, activation="relu"), layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(True))
    before, losses = model.get_weights()[0], model.fit(*labelled_rows(), epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert (model.get_weights()[0] != before).any()
