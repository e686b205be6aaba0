"""What the user asks to be float64 never passes through float32."""

import keras
import numpy as np
import pytest
from keras import layers, losses, metrics, ops
from processes import run_python
from support import since_keras

import stoker as sk

NOISE = np.random.default_rng(0).standard_normal((6, 4, 4))
STAMPS = NOISE + 1.7e9


@pytest.fixture(params=["floatx", "policy", "layers"])
def wide(request):
    """The options that make a layer float64, after what this way of asking sets globally."""
    if request.param == "floatx":
        keras.config.set_floatx("float64")
    if request.param != "layers":
        keras.config.set_dtype_policy("float64")
    yield {"dtype": "float64"} if request.param == "layers" else {}
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")


def standardised(axes):
    return (STAMPS - STAMPS.mean(axes, keepdims=True)) / np.sqrt(STAMPS.var(axes, keepdims=True) + 1e-3)


def test_normalisations(wide):
    given = layers.Normalization(mean=[1.7e9 + 0.5] * 4, variance=[4.0] * 4, **wide)
    adapted = layers.Normalization(**wide)
    adapted.adapt(STAMPS)
    for found, wanted in [
        (layers.BatchNormalization(**wide)(STAMPS, training=True), standardised((0, 1))),
        (layers.LayerNormalization(**wide)(STAMPS), standardised(2)),
        (layers.GroupNormalization(1, **wide)(STAMPS), standardised((1, 2))),
        (given(STAMPS), (NOISE - 0.5) / 2),
        (adapted(STAMPS), (NOISE - NOISE.mean((0, 1))) / NOISE.std((0, 1))),
    ]:
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert given.get_config()["mean"] == [1.7e9 + 0.5] * 4


def test_layers_answer_a_change_that_float32_cannot_hold(wide):
    attend = layers.MultiHeadAttention(2, 2, **wide)
    for layer in [
        layers.RMSNormalization(**wide),
        layers.UnitNormalization(**wide),
        layers.SpectralNormalization(layers.Dense(2, **wide), **wide),
        layers.Softmax(**wide),
        layers.AveragePooling1D(2, **wide),
        layers.GlobalMaxPooling1D(**wide),
        layers.Conv1D(2, 2, activation="gelu", **wide),
        layers.GRU(2, **wide),
        keras.Sequential([layers.Dense(2, **wide)]),
        lambda x: attend(x, x),
    ]:
        at, fine, coarse = (np.asarray(layer(NOISE + step * NOISE[::-1])) for step in (0, 1e-10, 1e-6))
        np.testing.assert_allclose((fine - at) / 1e-10, (coarse - at) / 1e-6, atol=1e-3, err_msg=str(layer))


def test_losses_and_metrics_of_float64_predictions(wide):
    stamps = sk.array(STAMPS[:, 0, :1], "float64")
    model = keras.Sequential([keras.Input((1,), dtype="float64"), layers.Identity(**wide)])
    model.compile(loss="mse", metrics=["mae", metrics.RootMeanSquaredError(), metrics.R2Score()])
    logs = model.test_step((stamps, stamps + 0.5))
    assert [float(logs[name]) for name in ("loss", "mae", "root_mean_squared_error")] == [0.25, 0.5, 0.5]
    near = stamps - 1.7e9 + 1e4
    assert float(metrics.R2Score()(near + 0.5, near)) == pytest.approx(
        1 - 0.25 / NOISE[:, 0, 0].var(), rel=1e-4
    )
    assert losses.MeanSquaredError(dtype="float32")(stamps, stamps).dtype == "float32"


def test_discretization(wide):
    assert layers.Discretization([1.7e9 + 1, 1.7e9 + 2], **wide)(np.array([0.5, 1.5]) + 1.7e9).tolist() == [
        0,
        1,
    ]


def test_promotion_keeps_64_bits_and_invents_none():
    pairs = [("float64", "float32"), ("int64", "int32"), ("int64", "float32"), ("uint32", "int32")]
    for a, b in pairs:
        assert keras.backend.result_type(a, b) == ops.add(sk.array(1, a), sk.array(1, b)).dtype


def test_metrics_keep_their_totals_in_float64(wide):
    for metric in (metrics.Mean(**wide), metrics.TruePositives(**wide)):
        assert {metric.dtype, *(variable.dtype for variable in metric.variables)} == {"float64"}


@since_keras(3, 16)
def test_wide_integers_become_floatx():
    for function in (ops.sqrt, lambda x: ops.float_power(x, x)):
        assert function(keras.Input((1,), dtype="int64")).dtype == "float32"
        assert function(np.int64([2])).dtype == "float32"


@since_keras(3, 16)
def test_sparse_focal_loss():
    scores = sk.array([[0.5 + 1e-12, 0.5 - 1e-12]], "float64")
    loss = losses.SparseCategoricalFocalCrossentropy()
    assert float(loss(np.array([0]), scores)) < float(loss(np.array([1]), scores))


@since_keras(3, 16)
def test_the_x64_mode_is_explicit():
    assert keras.config.x64_mode() == "explicit_x64"
    run_python("import keras; keras.config.set_x64_mode('explicit_x64')", KERAS_X64_MODE="explicit_x64")
