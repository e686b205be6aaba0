"""Every layer of Keras, and some of its applications, in both formats of export."""

import inspect

import keras
import numpy as np
import pytest
from export_support import data_for, unsettled
from keras import layers as L
from keras import ops
from onnx_support import Exported

import stoker as sk

ROW, SEQUENCE, IMAGE, VOLUME = (5,), (None, 4), (None, None, 3), (None, 4, 6, 2)
FIXED_SEQUENCE, FIXED_IMAGE = (7, 4), (8, 7, 3)
FIRST = {"data_format": "channels_first"}
BY_RANK = {1: SEQUENCE, 2: (None, 7, 3), 3: VOLUME}


def plain(layer, x):
    return layer(x)


def paired(layer, x):
    return layer([x, ops.tanh(x)])


def attending(**options):
    return lambda layer, x: layer(x, ops.tanh(x[:, 1:]), **options)


def masked(layer, x):
    """With holes anywhere, and rows that are all masked."""
    return layer(x, mask=(x[..., 0] > -0.5) & (x[:, :1, 1] > -1))


def whole(layer, x):
    return layer(ops.cast(ops.minimum(ops.abs(x) * 5, 9), "int32"))


def pixels(layer, x):
    return layer(ops.sigmoid(x) * 255)


def inside_another(layer, x):
    """For one that Keras cannot put in a functional model."""
    return pixels(L.Lambda(lambda y: layer(y), x.shape[1:]), x)


def one_step(layer, x):
    return layer(x[:, 0], [x[:, 1], x[:, 2]][: len(keras.tree.flatten(layer.state_size))])[0]


def from_a_state(layer, x):
    count = len(keras.tree.flatten(layer.cell.state_size))
    return list(layer(x, initial_state=[x[:, i] for i in range(count)], mask=x[..., 0] > 0.8))


def with_boxes(layer, x):
    boxes = {"boxes": x, "labels": x[..., 0]}
    return layer({"images": x[..., None] * np.ones(3, "float32"), "bounding_boxes": boxes})["bounding_boxes"]


def for_each_rank(name, *args, shapes=BY_RANK, **options):
    def make(rank):
        return lambda: getattr(L, name.format(rank))(*args, **options)

    return {
        f"{name.format(n)} {' '.join(map(str, args))}".strip(): (make(n), x, plain) for n, x in shapes.items()
    }


# These change their input only in training.
AUGMENTATIONS = {
    "ActivityRegularization": (), "AlphaDropout": (0.5,), "AugMix": (), "CutMix": (), "Dropout": (0.5,),
    "GaussianDropout": (0.5,), "GaussianNoise": (1.0,), "Identity": (), "MixUp": (), "Mosaic": (),
    "RandAugment": (), "RandomBrightness": (0.5,), "RandomColorDegeneration": (0.5,), "RandomColorJitter": (),
    "RandomContrast": (0.5,), "RandomElasticTransform": (), "RandomErasing": (), "RandomFlip": (),
    "RandomGaussianBlur": (), "RandomGrayscale": (), "RandomHue": (0.5,), "RandomInvert": (),
    "RandomPerspective": (), "RandomPosterization": (3,), "RandomRotation": (0.5,),
    "RandomSaturation": (0.5,), "RandomSharpness": (0.5,), "RandomShear": (0.5,),
    "RandomTranslation": (0.5, 0.5), "RandomZoom": (0.5,), "Solarization": (), "SpatialDropout2D": (0.5,),
}  # fmt: skip
ACTIVATIONS = sorted(
    name
    for name, function in vars(keras.activations).items()
    if inspect.isfunction(function) and name not in ("get", "serialize", "deserialize", "threshold")
)

# name: (the layer, the shape of a sample, how it is called)
LAYERS = {
    "Dense": (lambda: L.Dense(5, "gelu"), SEQUENCE, plain),
    "TernaryDense": (lambda: L.TernaryDense(5), ROW, plain),
    "EinsumDense": (lambda: L.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="e"), SEQUENCE, plain),
    "Embedding": (lambda: L.Embedding(10, 4), (None,), whole),
    "ReversibleEmbedding": (
        lambda: L.ReversibleEmbedding(10, 4),
        ROW,
        lambda f, x: f(whole(f, x), reverse=True),
    ),
    "Activation": (
        lambda: [L.Activation(name) for name in ACTIVATIONS],
        (6,),
        lambda f, x: [g(x * 4) for g in f],
    ),
    "ELU": (lambda: L.ELU(0.7), ROW, plain),
    "LeakyReLU": (lambda: L.LeakyReLU(0.1), ROW, plain),
    "PReLU": (lambda: L.PReLU("ones", shared_axes=[1]), FIXED_SEQUENCE, plain),
    "ReLU": (lambda: L.ReLU(1.5, 0.1, 0.2), ROW, plain),
    "Softmax": (lambda: L.Softmax(1), SEQUENCE, lambda f, x: f(x, mask=x > -1)),
    "Lambda": (lambda: L.Lambda(lambda x: x * x), ROW, plain),
    "Masking": (
        lambda: [L.Masking(), L.GlobalAveragePooling1D()],
        (None, 2),
        lambda f, x: f[1](f[0](ops.relu(x))),
    ),
    **for_each_rank("Conv{}D", 4, 3, 2, "same"),
    "Conv1D causal": (lambda: L.Conv1D(5, 3, padding="causal", dilation_rate=2), SEQUENCE, plain),
    "Conv1D with a long stride": (lambda: L.Conv1D(5, 2, 3, "same"), SEQUENCE, plain),
    "Conv2D grouped": (lambda: L.Conv2D(6, 2, groups=2, **FIRST), (4, None, 6), plain),
    **for_each_rank("Conv{}DTranspose", 3, 3, 2, "same"),
    "Conv1DTranspose with gaps": (lambda: L.Conv1DTranspose(3, 2, strides=3), SEQUENCE, plain),
    "Conv2DTranspose padded": (lambda: L.Conv2DTranspose(3, 3, 2, output_padding=1), FIXED_IMAGE, plain),
    "Conv2DTranspose dilated": (
        lambda: L.Conv2DTranspose(3, 2, dilation_rate=2, **FIRST),
        FIXED_IMAGE,
        plain,
    ),
    "DepthwiseConv1D": (lambda: L.DepthwiseConv1D(3, dilation_rate=2, **FIRST), (4, None), plain),
    "DepthwiseConv2D": (lambda: L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2), FIXED_IMAGE, plain),
    "SeparableConv1D": (lambda: L.SeparableConv1D(5, 2, 2), SEQUENCE, plain),
    "SeparableConv2D": (lambda: L.SeparableConv2D(5, 3, padding="same", depth_multiplier=2), IMAGE, plain),
    **for_each_rank("MaxPooling{}D", 3, 2, "same"),
    **for_each_rank("AveragePooling{}D", 3, 2, "same"),
    "MaxPooling2D first": (lambda: L.MaxPooling2D(**FIRST), (3, None, 5), plain),
    "AveragePooling2D valid": (lambda: L.AveragePooling2D(3, 2), (None, 7, 3), plain),
    **for_each_rank("GlobalMaxPooling{}D"),
    **for_each_rank("GlobalAveragePooling{}D"),
    **for_each_rank("AdaptiveMaxPooling{}D", 3, shapes={1: (7, 4), 2: (8, 7, 3), 3: (5, 4, 6, 2)}),
    **for_each_rank("AdaptiveAveragePooling{}D", 3, shapes={1: (7, 4), 2: (8, 7, 3), 3: (5, 4, 6, 2)}),
    **for_each_rank("Cropping{}D", 1),
    **for_each_rank("ZeroPadding{}D", 2),
    **for_each_rank("UpSampling{}D", 2),
    "UpSampling2D bicubic": (lambda: L.UpSampling2D(2, interpolation="bicubic"), FIXED_IMAGE, plain),
    "Flatten": (L.Flatten, IMAGE, plain),
    "Permute": (lambda: L.Permute((2, 1)), SEQUENCE, plain),
    "RepeatVector": (lambda: L.RepeatVector(3), ROW, plain),
    "Reshape": (lambda: L.Reshape((2, -1)), SEQUENCE, plain),
    "BatchNormalization": (L.BatchNormalization, SEQUENCE, plain),
    "BatchNormalization first": (lambda: L.BatchNormalization(axis=1, scale=False), (3, 4, 5), plain),
    "LayerNormalization": (L.LayerNormalization, SEQUENCE, plain),
    "LayerNormalization apart": (lambda: L.LayerNormalization(axis=(1, 3)), FIXED_IMAGE, plain),
    "GroupNormalization": (lambda: L.GroupNormalization(2), SEQUENCE, plain),
    "RMSNormalization": (L.RMSNormalization, SEQUENCE, plain),
    "UnitNormalization": (L.UnitNormalization, SEQUENCE, plain),
    "SpectralNormalization": (lambda: L.SpectralNormalization(L.Dense(3)), ROW, plain),
    **{
        name: (getattr(L, name), ROW, paired)
        for name in ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")
    },
    "Concatenate": (lambda: L.Concatenate(1), SEQUENCE, paired),
    "Dot": (lambda: L.Dot(2, normalize=True), FIXED_SEQUENCE, paired),
    "Attention": (lambda: L.Attention(use_scale=True, score_mode="concat"), SEQUENCE, paired),
    "AdditiveAttention": (L.AdditiveAttention, SEQUENCE, lambda f, x: f([x, x * x], use_causal_mask=True)),
    "MultiHeadAttention": (lambda: L.MultiHeadAttention(2, 3, 5), SEQUENCE, attending(use_causal_mask=True)),
    "MultiHeadAttention masked": (
        lambda: L.MultiHeadAttention(2, 3),
        SEQUENCE,
        lambda f, x: f(x, x, query_mask=x[..., 0] > -1, value_mask=x[..., 1] > 0, use_causal_mask=True),
    ),
    "MultiHeadAttention over images": (
        lambda: L.MultiHeadAttention(2, 3, attention_axes=(1, 2)),
        FIXED_IMAGE,
        attending(return_attention_scores=True),
    ),
    "GroupQueryAttention": (lambda: L.GroupQueryAttention(3, 4, 2), FIXED_SEQUENCE, attending()),
    "SimpleRNN": (lambda: L.SimpleRNN(5, "relu", go_backwards=True, return_sequences=True), SEQUENCE, masked),
    "LSTM": (lambda: L.LSTM(4, return_sequences=True, return_state=True), SEQUENCE, from_a_state),
    "LSTM with hard gates": (
        lambda: L.LSTM(5, "relu", "hard_sigmoid", use_bias=False),
        FIXED_SEQUENCE,
        plain,
    ),
    "LSTM as a loop": (lambda: L.LSTM(4, "softsign", return_state=True), SEQUENCE, from_a_state),
    "GRU": (lambda: L.GRU(4, return_sequences=True, return_state=True), SEQUENCE, from_a_state),
    "GRU as a loop": (lambda: L.GRU(5, "selu", return_sequences=True), FIXED_SEQUENCE, plain),
    "Bidirectional": (lambda: L.Bidirectional(L.GRU(3, return_sequences=True)), SEQUENCE, masked),
    "RNN": (lambda: L.RNN(L.StackedRNNCells([L.LSTMCell(3), L.GRUCell(2)])), SEQUENCE, plain),
    "SimpleRNNCell": (lambda: L.SimpleRNNCell(4), FIXED_SEQUENCE, one_step),
    "LSTMCell": (lambda: L.LSTMCell(4), FIXED_SEQUENCE, one_step),
    "GRUCell": (lambda: L.GRUCell(4, reset_after=False), FIXED_SEQUENCE, one_step),
    "ConvLSTM1D": (lambda: L.ConvLSTM1D(2, 3, go_backwards=True), (None, 7, 2), plain),
    "ConvLSTM2D": (lambda: L.ConvLSTM2D(2, 2, padding="same", return_sequences=True), (3, 4, 5, 2), plain),
    "ConvLSTM3D": (lambda: L.ConvLSTM3D(2, 2), (2, 3, 4, 3, 2), plain),
    "TimeDistributed": (lambda: L.TimeDistributed(L.Conv1D(3, 2)), (4, None, 3), plain),
    "AutoContrast": (L.AutoContrast, FIXED_IMAGE, pixels),
    "CategoryEncoding": (lambda: L.CategoryEncoding(10, "count"), ROW, whole),
    "CenterCrop": (lambda: L.CenterCrop(4, 5), FIXED_IMAGE, plain),
    "CLAHE": (
        lambda: L.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 2)),
        (8, 8, 3),
        pixels,
    ),
    "Discretization": (lambda: L.Discretization([-1, 0, 0.5]), ROW, plain),
    "Equalization": (L.Equalization, FIXED_IMAGE, inside_another),
    "MaxNumBoundingBoxes": (
        lambda: L.MaxNumBoundingBoxes(9, bounding_box_format="xyxy"),
        FIXED_SEQUENCE,
        with_boxes,
    ),
    "MelSpectrogram": (lambda: L.MelSpectrogram(128, 32, num_mel_bins=6), (400,), plain),
    "Normalization": (lambda: L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]), SEQUENCE, plain),
    "Pipeline": (lambda: L.Pipeline([L.Rescaling(2.0, 1.0), L.RandomCrop(4, 4)]), FIXED_IMAGE, plain),
    "Resizing": (lambda: L.Resizing(3, 9), IMAGE, plain),
    "Resizing smoothly": (lambda: L.Resizing(3, 9, "lanczos3", antialias=True), FIXED_IMAGE, plain),
    "STFTSpectrogram": (lambda: L.STFTSpectrogram("log", 8, 4, 8), (None, 1), plain),
    "SpatialDropout1D": (lambda: L.SpatialDropout1D(0.5), FIXED_SEQUENCE, plain),
    "SpatialDropout3D": (lambda: L.SpatialDropout3D(0.5), (2, 2, 2, 2), plain),
    "augmentations": (
        lambda: [getattr(L, name)(*args) for name, args in AUGMENTATIONS.items() if hasattr(L, name)],
        FIXED_IMAGE,
        lambda stack, x: [pixels(layer, x) for layer in stack],
    ),
}


def check_both_formats(model, folder, sizes):
    exported = Exported(model, folder)
    model.export(folder / "model.stoker", verbose=False)
    loaded = sk.load(folder / "model.stoker")
    for size in sizes:
        x = data_for(model, *size)
        expected = exported.check(x)
        for ours, theirs in zip(*map(keras.tree.flatten, (loaded.predict(x), expected)), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    return exported


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, tmp_path):
    make, shape, apply = LAYERS[name]
    x = keras.Input(shape)
    check_both_formats(unsettled(keras.Model(x, apply(make(), x))), tmp_path, [(1, 9, 10), (59, 14, 11)])


def test_time_distributed_keeps_its_steps_free(tmp_path):
    x = keras.Input((None, 6, 3))
    steps = L.TimeDistributed(L.Dense(40, "tanh"))(x)
    summaries = L.TimeDistributed(L.GRU(4))(steps, mask=x[..., 0] > 0)
    check_both_formats(unsettled(keras.Model(x, [steps, summaries])), tmp_path, [(1, 1), (5, 13)])


def test_the_table_has_every_layer():
    def kinds(made):
        return {type(inner) for layer in keras.tree.flatten(made) for inner in layer._flatten_layers()}

    classes = {cls for cls in vars(L).values() if inspect.isclass(cls) and issubclass(cls, keras.Layer)}
    tried = set().union(*(kinds(make()) for make, *_ in LAYERS.values()))
    other_frameworks = {"FlaxLayer", "JaxLayer", "TFSMLayer", "TorchModuleWrapper"}
    # Keras makes these only beside TensorFlow: see tests/keras/test_onnx_lookups.py.
    lookups = {"HashedCrossing", "Hashing", "IntegerLookup", "StringLookup", "TextVectorization"}
    bases = {"InputLayer", "Layer", "Wrapper"}
    assert {cls.__name__ for cls in classes - tried} == other_frameworks | lookups | bases


def application(name, side, **options):
    """With the statistics of real activations, so that no signal dies out on its way through."""
    body = getattr(keras.applications, name)(weights=None, input_shape=(side, side, 3), **options)
    random = np.random.default_rng(0)
    for weight in body.trainable_weights:
        if weight.ndim == 1:
            weight.assign(weight.numpy() + random.uniform(0, 0.1, weight.shape))
    for layer in body.layers:
        if isinstance(layer, L.BatchNormalization):
            layer.momentum = 0.0
    image = keras.Input((side, side, 3))
    model = keras.Model(image, pixels(body, image))
    model(data_for(model, 16, 64, 64), training=True)
    return model


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


LOGITS = {"classes": 10, "classifier_activation": None}


@pytest.mark.parametrize(
    ("name", "side", "options"),
    [
        ("MobileNet", 64, {"alpha": 0.25, **LOGITS}),
        ("MobileNetV3Small", 64, LOGITS),
        slow("MobileNetV2", None, {"alpha": 0.35, "include_top": False, "pooling": "avg"}),
        *(slow(name, 64, LOGITS) for name in ("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "ResNet50V2")),
    ],
)
def test_application(name, side, options, tmp_path):
    model = application(name, side, **options)
    exported = check_both_formats(model, tmp_path, [(5, 70, 45)])
    assert model.predict_on_batch(data_for(model, 5, 70, 45)).std(0).mean() > 1e-2
    assert name == "ConvNeXtTiny" or exported.ops.count("Transpose") == 1
