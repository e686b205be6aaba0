"""Every trainable layer of Keras, with its output and gradients on any backend. As a script, saves them."""

import functools
import pickle
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers as L
from keras import ops

SEQUENCE, IMAGE, VOLUME = (7, 4), (8, 7, 4), (5, 4, 6, 2)
FIRST = {"data_format": "channels_first"}
TOKENS = np.array([[3, 1, 4, 1, 5, 0, 0], [0, 2, 6, 0, 5, 3, 5], [8, 9, 7, 9, 3, 2, 3]])
PRESENT = TOKENS > 0


def plain(layer, x):
    return layer(x)


def training(layer, x):
    return layer(x, training=True)


def masked(layer, x):
    return layer(x, mask=ops.array(PRESENT))


def attending(**options):
    return lambda layer, x: layer(x, ops.tanh(x), **options)


def looking_up(layer, x):
    return layer(ops.array(TOKENS)) * x


def one_step(layer, x):
    return layer(x[:, 0], [x[:, 1], x[:, 2]][: len(keras.tree.flatten(layer.state_size))])[0]


def from_a_state(layer, x):
    count = len(keras.tree.flatten(layer.cell.state_size))
    sequence, *state = layer(x, initial_state=[x[:, i] for i in range(count)], mask=ops.array(PRESENT))
    return ops.concatenate([sequence, ops.stack(state, 1)], 1)


def twice(layer, x):
    layer.reset_state()
    first = layer(x[:, :3])
    for state in layer.states:  # JAX alone differentiates through an assignment
        state.assign(ops.stop_gradient(state.value))
    return first + layer(x[:, 3:6])


def dropping(cls, **options):
    """Backends draw different numbers, so the masks are fixed."""
    layer = cls(5, dropout=0.5, recurrent_dropout=0.5, return_sequences=True, **options)
    count = getattr(layer.cell, "dropout_mask_count", None)

    def masks(like, rate):
        drawn = 2.0 * np.random.default_rng(0).integers(0, 2, (count or 1, *like.shape))
        return [ops.array(mask, "float32") for mask in drawn] if count else ops.array(drawn[0], "float32")

    layer.cell._create_dropout_mask = masks
    return layer


def built(layer):
    layer.build((3, *SEQUENCE))
    return layer


def with_lora(layer):
    built(layer).enable_lora(2)
    return layer


# name: (the layer, the shape of a sample, how it is called)
LAYERS = {
    "Dense": (lambda: L.Dense(5, "gelu"), SEQUENCE, plain),
    "Dense with LoRA": (lambda: with_lora(L.Dense(5)), SEQUENCE, plain),
    "TernaryDense": (lambda: L.TernaryDense(5), SEQUENCE, plain),
    "EinsumDense": (lambda: L.EinsumDense("abc,cde->abde", (7, 2, 3), bias_axes="e"), SEQUENCE, plain),
    "Embedding": (lambda: L.Embedding(10, 4), SEQUENCE, looking_up),
    "ReversibleEmbedding": (
        lambda: L.ReversibleEmbedding(10, 4),
        SEQUENCE,
        lambda layer, x: layer(looking_up(layer, x), reverse=True),
    ),
    "PReLU": (lambda: L.PReLU(shared_axes=[1]), SEQUENCE, plain),
    "Conv1D": (lambda: L.Conv1D(5, 3, padding="causal", dilation_rate=2), SEQUENCE, plain),
    "Conv2D": (lambda: L.Conv2D(5, 3, strides=(2, 1), padding="same"), IMAGE, plain),
    "Conv2D grouped": (lambda: L.Conv2D(6, 2, groups=2, **FIRST), IMAGE, plain),
    "Conv3D": (lambda: L.Conv3D(3, 2, strides=2, padding="same"), VOLUME, plain),
    "Conv1DTranspose": (lambda: L.Conv1DTranspose(3, 2, strides=3), SEQUENCE, plain),
    "Conv2DTranspose": (lambda: L.Conv2DTranspose(3, 3, 2, "same", output_padding=1), IMAGE, plain),
    "Conv2DTranspose dilated": (lambda: L.Conv2DTranspose(3, 2, dilation_rate=2, **FIRST), IMAGE, plain),
    "Conv3DTranspose": (lambda: L.Conv3DTranspose(2, 2, 2, "same"), VOLUME, plain),
    "DepthwiseConv1D": (lambda: L.DepthwiseConv1D(3, dilation_rate=2, **FIRST), (4, 7), plain),
    "DepthwiseConv2D": (lambda: L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2), IMAGE, plain),
    "SeparableConv1D": (lambda: L.SeparableConv1D(5, 2, 2), SEQUENCE, plain),
    "SeparableConv2D": (lambda: L.SeparableConv2D(5, 3, padding="same", depth_multiplier=2), IMAGE, plain),
    "BatchNormalization": (lambda: L.BatchNormalization(), IMAGE, training),
    "BatchNormalization in inference": (
        lambda: L.BatchNormalization(axis=1),
        IMAGE,
        lambda f, x: f(x, training=False),
    ),
    "LayerNormalization": (lambda: L.LayerNormalization(axis=(1, 3)), IMAGE, plain),
    "GroupNormalization": (lambda: L.GroupNormalization(2), IMAGE, plain),
    "RMSNormalization": (lambda: L.RMSNormalization(), SEQUENCE, plain),
    "SpectralNormalization": (
        lambda: L.SpectralNormalization(L.Dense(3)),
        SEQUENCE,
        lambda f, x: f(x, training=False),
    ),
    "Attention": (
        lambda: L.Attention(use_scale=True, score_mode="concat"),
        SEQUENCE,
        lambda f, x: f([x, x * x]),
    ),
    "AdditiveAttention": (
        lambda: L.AdditiveAttention(),
        SEQUENCE,
        lambda f, x: f([x, x * x], use_causal_mask=True),
    ),
    "MultiHeadAttention": (lambda: L.MultiHeadAttention(2, 3), SEQUENCE, attending(use_causal_mask=True)),
    "MultiHeadAttention masked": (
        lambda: L.MultiHeadAttention(2, 3),
        SEQUENCE,
        attending(attention_mask=PRESENT[:, None] & PRESENT[..., None]),
    ),
    "MultiHeadAttention over images": (
        lambda: L.MultiHeadAttention(2, 3, 5, attention_axes=(1, 2)),
        IMAGE,
        attending(),
    ),
    "GroupQueryAttention": (lambda: L.GroupQueryAttention(3, 4, 2), SEQUENCE, attending()),
    "SimpleRNN": (lambda: L.SimpleRNN(5, go_backwards=True, return_sequences=True), SEQUENCE, masked),
    "LSTM": (lambda: L.LSTM(5, return_sequences=True), SEQUENCE, masked),
    "GRU": (lambda: L.GRU(5, unroll=True), SEQUENCE, plain),
    "Bidirectional": (lambda: L.Bidirectional(L.GRU(3, return_sequences=True)), SEQUENCE, masked),
    "RNN": (lambda: L.RNN(L.StackedRNNCells([L.LSTMCell(3), L.GRUCell(2)])), SEQUENCE, plain),
    **{
        f"{cls.__name__} {name}": (functools.partial(make, cls), SEQUENCE, apply)
        for cls in (L.SimpleRNN, L.GRU, L.LSTM)
        for name, make, apply in [
            ("with dropouts", dropping, training),
            ("from a state", lambda cls: cls(4, return_sequences=True, return_state=True), from_a_state),
            ("backwards", lambda cls: cls(5, "relu", go_backwards=True, use_bias=False), masked),
            ("stateful", lambda cls: built(cls(5, stateful=True)), twice),
        ]
    },
    "LSTM with hard gates": (lambda: L.LSTM(5, "softsign", "hard_sigmoid"), SEQUENCE, plain),
    "LSTMs stacked": (
        lambda: keras.Sequential([L.Bidirectional(L.LSTM(3, return_sequences=True)), L.LSTM(2)]),
        SEQUENCE,
        plain,
    ),
    "SimpleRNNCell": (lambda: L.SimpleRNNCell(4), SEQUENCE, one_step),
    "LSTMCell": (lambda: L.LSTMCell(4), SEQUENCE, one_step),
    "GRUCell": (lambda: L.GRUCell(4, reset_after=False), SEQUENCE, one_step),
    "ConvLSTM1D": (lambda: L.ConvLSTM1D(2, 3), (3, *SEQUENCE), plain),
    "ConvLSTM2D": (lambda: L.ConvLSTM2D(2, 2, padding="same", return_sequences=True), (3, *IMAGE), plain),
    "ConvLSTM3D": (lambda: L.ConvLSTM3D(2, 2), (2, *VOLUME), plain),
    "TimeDistributed": (lambda: L.TimeDistributed(L.Conv1D(3, 2)), IMAGE, plain),
    "STFTSpectrogram": (lambda: L.STFTSpectrogram("magnitude", 8, 4, 8, trainable=True), (24, 1), plain),
    # These have no weights, but gradients pass through them.
    "MaxPooling2D": (lambda: L.MaxPooling2D(3, 2, "same"), IMAGE, plain),
    "AveragePooling3D": (lambda: L.AveragePooling3D(2, 1, "same", **FIRST), VOLUME, plain),
    "AdaptiveAveragePooling2D": (lambda: L.AdaptiveAveragePooling2D((3, 4)), IMAGE, plain),
    "UpSampling2D": (lambda: L.UpSampling2D(2, interpolation="bicubic"), IMAGE, plain),
    "Resizing": (lambda: L.Resizing(3, 9, antialias=True), IMAGE, plain),
    "an affine warp": (
        L.Identity,
        IMAGE,
        lambda _, x: ops.image.affine_transform(
            x,
            ops.pad(x[:, :6, 0, 0] * 0.1 + np.float32([1, 0, 0, 0, 1, 0]), [(0, 0), (0, 2)]),
            fill_mode="reflect",
        ),
    ),
    "a CTC loss": (
        L.Identity,
        (7, 10),
        lambda _, x: ops.ctc_loss(ops.array(TOKENS[:, 1:3]), x, ops.array([2, 2, 1]), ops.array([7, 5, 6])),
    ),
}


class Probe(keras.Model):
    """Its input is a weight, so that one step of gradient descent shows every gradient."""

    def __init__(self, layer, shape, apply):
        super().__init__()
        self.layer, self.apply = layer, apply
        self.sample = self.add_weight((3, *shape), "zeros")

    def call(self, ones):
        return ops.reshape(self.apply(self.layer, self.sample * ones[0]), (3, -1))


def output_and_gradients(name):
    make, shape, apply = LAYERS[name]
    model, ones, random = Probe(make(), shape, apply), np.ones(3, "float32"), np.random.default_rng(0)
    keras.src.backend.compute_output_spec(model, keras.KerasTensor((3,)))
    for weight in model.weights:
        low = -1 if weight.trainable else 0.5
        weight.assign(random.uniform(low, 1, weight.shape))
    output = model.predict_on_batch(ones)
    before = [weight.numpy() for weight in model.trainable_weights]
    model.compile(keras.optimizers.SGD(1.0), lambda weights, y: ops.sum(weights * y, -1))
    model.train_on_batch(ones, random.normal(size=output.shape))
    return [output, *(b - weight.numpy() for b, weight in zip(before, model.trainable_weights, strict=True))]


def assert_close(found, expected):
    # A gradient that is zero in exact arithmetic is rounding of the size of the others.
    largest = max(abs(gradient).max() for gradient in expected[1:])
    assert largest > 0.01
    for i, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        size = largest if i else abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * size, rtol=1e-5, err_msg=f"result {i}")


if __name__ == "__main__":
    results = {name: output_and_gradients(name) for name in LAYERS}
    Path(sys.argv[1]).write_bytes(pickle.dumps((keras.backend.backend(), results)))
