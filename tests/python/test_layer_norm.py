"""Layer normalisation: a composite that has only a shape rule and a decomposition."""

import keras
import numpy as np
import pytest

import stoker as sk
from stoker._keras.ops.nn import layer_normalization

X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype("float32")


def reference(x, axes, gamma=1.0, beta=0.0):
    x = x.astype("float64")
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3) * gamma + beta


@pytest.mark.parametrize("axes", [(-1,), (1,), (1, 2), (0, 2)])
@pytest.mark.parametrize(("scales", "centers"), [(True, True), (True, False), (False, True), (False, False)])
def test_values(run, axes, scales, centers):
    gamma = 1 + X.mean(tuple(set(range(3)) - {axis % 3 for axis in axes}), keepdims=True)
    given = gamma.squeeze()
    found = run(
        lambda x: layer_normalization(x, given if scales else None, -given if centers else None, axes, 1e-3),
        X,
    )
    expected = reference(X, axes, gamma if scales else 1, -gamma if centers else 0)
    np.testing.assert_allclose(found.numpy(), expected, atol=2e-6)


def test_gradients_match_differences(run):
    gamma, weights = X[0, 0], X[::-1].copy()

    def gradients(x, scale):
        with sk.GradientTape() as tape:
            tape.watch([x, scale])
            loss = sk.sum(layer_normalization(x, scale, scale, -1, 1e-3) * weights)
        return tape.gradient(loss, [x, scale])

    def loss_at(step):
        scale = gamma + step * X[1, 1].astype("float64")
        return (reference(X + step * X.astype("float64") ** 2, -1, scale, scale) * weights).sum()

    of_x, of_scale = run(gradients, X, gamma)
    slope = (of_x.numpy() * X**2).sum() + (of_scale.numpy() * X[1, 1]).sum()
    assert slope == pytest.approx((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, rel=1e-5)


def test_a_constant_row_gives_the_offset():
    found = layer_normalization(sk.full((2, 4), 2.0**30), None, X[0, 0, :4])
    np.testing.assert_array_equal(found.numpy(), [X[0, 0, :4]] * 2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_rounded_once(dtype):
    x = sk.array(X * 300).astype(dtype)
    found = layer_normalization(x)
    assert found.dtype == x.dtype
    assert found.tolist() == layer_normalization(x.astype("float32")).astype(dtype).tolist()


def test_vectorized_map():
    found = keras.ops.vectorized_map(layer_normalization, sk.array(X))
    assert found.tolist() == layer_normalization(X).tolist()


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
def test_empty_input(shape):
    assert layer_normalization(sk.zeros(shape)).shape == shape


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gamma": np.ones(4)}, r"scale has shape \(4,\). It must have shape \(5,\)"),
        ({"axis": 3}, "axis 3 is out of bounds"),
        ({"axis": [2, -1]}, "given twice"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        layer_normalization(X, **options)


def test_keras_layer_is_the_engines_on_every_version():
    x = np.random.default_rng(0).normal(1000, 1, (4, 16)).astype("float32")
    expected = sk._core.parts.layer_norm(x, -1, None, None, 1e-3)
    np.testing.assert_array_equal(keras.layers.LayerNormalization()(x), expected)
