"""MultiHeadAttention under dropout gives what Keras' own formula does, with the same weights dropped."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import stoker as sk

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 40, 8)).astype("float32")
SOME = RANDOM.random((3, 40, 40)) > 0.3
SOME[1, 2] = False


@pytest.mark.parametrize("training", [True, False, None])
@pytest.mark.parametrize("use_causal_mask", [False, True])
@pytest.mark.parametrize("mask", [None, SOME, SOME[:, None, :1].astype("float32")], ids=["none", "3D", "4D"])
def test_outputs_and_gradients_are_those_of_the_written_scores(mask, use_causal_mask, training):
    def run(**options):
        keras.utils.set_random_seed(0)
        layer, x = layers.MultiHeadAttention(2, 5, dropout=0.4, seed=1), ops.array(X)
        with sk.GradientTape() as tape:
            tape.watch(x)
            y = layer(
                x, x, attention_mask=mask, use_causal_mask=use_causal_mask, training=training, **options
            )
            y = y[0] if options else y
        return y, tape.gradient(y, x, X)

    for fused, written in zip(run(), run(return_attention_scores=True), strict=True):
        np.testing.assert_allclose(fused, written, atol=3e-6)


def test_the_scores_are_never_stored():
    inputs = keras.Input((40, 8))
    model = keras.Model(inputs, layers.MultiHeadAttention(2, 5, dropout=0.4)(inputs, inputs))
    model.compile("sgd", "mse")
    assert (3, 2, 40, 40) not in [shape for step in sk.inspect(model, X, X).steps for shape in step.shapes]


def test_a_subclass_still_gets_the_scores():
    class Showing(layers.MultiHeadAttention):
        def _compute_attention(self, *args, **kwargs):
            output, self.scores = super()._compute_attention(*args, **kwargs)
            return output, self.scores

    layer = Showing(2, 5, dropout=0.4)
    expected = layer(X, X, use_causal_mask=True, return_attention_scores=True)[1]
    layer(X, X, use_causal_mask=True, training=True)
    np.testing.assert_allclose(layer.scores, expected, atol=1e-6)


def test_dropout_is_unbiased_and_independent_across_places_and_steps():
    seeds = keras.random.SeedGenerator(0)
    kept = np.stack([keras.random.dropout(ops.ones((256, 256)), 0.3, seed=seeds) for _ in range(16)]) > 0
    assert abs(kept.mean() - 0.7) < 4 * np.sqrt(0.21 / kept.size)
    centred = (kept - 0.7) / np.sqrt(0.21)
    for axis, lag in [(axis, lag) for axis in range(3) for lag in (1, 2, 3, 7)]:
        assert abs(np.mean(centred * np.roll(centred, lag, axis))) < 4.5 / np.sqrt(kept.size)
    assert 0.9 < centred.sum(1).std() / 16 < 1.1
