"""Void labels, bad labels, and classes that are masked by -inf."""

import keras
import numpy as np
import pytest
from keras import layers, losses, metrics, ops
from support import since_keras

import stoker as sk

X = np.random.default_rng(0).normal(size=(4, 3, 2)).astype("float32")
Y = np.array([[0, 1, 2], [2, 1, 0], [1, 1, 0], [2, 0, 0]], "float32")
COUNTS = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1], [0, 0, 0]], "float32")
MASKED = np.float32([[1, 2, -np.inf]])


def tagger(loss, *first, **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3, 2)), *first, layers.Dense(3, "softmax")])
    model.compile("sgd", loss, **options)
    return model


def sparse_metrics():
    return [
        "accuracy",
        metrics.SparseCategoricalCrossentropy(),
        metrics.SparseTopKCategoricalAccuracy(2),
    ]


def assert_trains_alike(make, x, labels, **arguments):
    model, clean = make(), make()
    logs = model.train_on_batch(x, labels, **arguments)
    np.testing.assert_allclose(logs, clean.train_on_batch(x, Y, **arguments), equal_nan=False)
    for found, wanted in zip(model.get_weights(), clean.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, equal_nan=False)


@pytest.mark.parametrize("void", [255, -1, np.nan, 0.5])
@pytest.mark.parametrize("way", ["weight", "mask", "eager", "generalized"])
def test_a_label_that_does_not_count_may_be_anything(void, way):
    def make():
        loss = losses.CategoricalGeneralizedCrossEntropy() if way == "generalized" else "crossentropy"
        first = [layers.Masking()] * (way == "mask")
        return tagger(loss, *first, weighted_metrics=sparse_metrics(), run_eagerly=way == "eager")

    weights = {} if way == "mask" else {"sample_weight": COUNTS}
    assert_trains_alike(make, X * COUNTS[..., None], np.where(COUNTS, Y, void), **weights)


@pytest.mark.parametrize("void", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("loss", ["mse", "huber", "binary_crossentropy", "categorical_crossentropy"])
def test_a_target_that_does_not_count_may_be_anything(void, loss):
    def logs_and_weights(filler):
        model = keras.Sequential(
            [keras.Input((2,)), layers.Dense(3, "softmax", kernel_initializer="identity")]
        )
        watched = ["mae", metrics.RootMeanSquaredError(), metrics.R2Score(), metrics.F1Score("macro"), "auc"]
        model.compile("sgd", loss, weighted_metrics=watched)
        targets = np.where(COUNTS[:, :1], np.eye(4, 3), filler)
        return [model.train_on_batch(X[:, 0], targets, COUNTS[:, 0]), *model.get_weights()]

    for found, wanted in zip(logs_and_weights(void), logs_and_weights(0), strict=True):
        np.testing.assert_allclose(found, wanted, equal_nan=False)
    masked = tagger(loss, layers.Masking(), metrics=["mae"])
    logs = [
        masked.test_on_batch(X * COUNTS[..., None], np.where(COUNTS[..., None], [1, 0, 0], v))
        for v in (void, 0)
    ]
    np.testing.assert_allclose(*logs, equal_nan=False)


@pytest.mark.parametrize("void", [255, -1, np.nan])
def test_ignore_class_beside_metrics(void):
    watched = [metrics.SparseTopKCategoricalAccuracy(3), metrics.MeanIoU(3, sparse_y_pred=False)]
    model = tagger(losses.SparseCategoricalCrossentropy(ignore_class=void), metrics=watched)
    loss, top_k, _ = model.test_on_batch(X, np.where(COUNTS, Y, void))
    each = -np.log(np.take_along_axis(model.predict_on_batch(X), Y.astype(int)[..., None], -1))
    assert loss == pytest.approx(each[COUNTS > 0].mean(), rel=1e-5)
    assert top_k == pytest.approx(COUNTS.mean())
    assert watched[1].total_cm.numpy().sum() == COUNTS.sum()
    iou = metrics.MeanIoU(3, ignore_class=255)
    iou.update_state([[0, 255], [2, 1]], [[0, 1], [2, 1]], np.int32([[1, 1], [2, 3]]))
    assert iou.total_cm.numpy().tolist() == [[1, 0, 0], [0, 3, 0], [0, 0, 2]]


@pytest.mark.parametrize("bad", [255, -1, np.nan, 0.5, 1.9999999])
@pytest.mark.parametrize(
    "loss", [losses.SparseCategoricalCrossentropy, losses.CategoricalGeneralizedCrossEntropy]
)
def test_a_bad_label_that_counts_stops_the_step(bad, loss):
    model, labels = tagger(loss()), np.where(COUNTS, Y, 255)
    labels[2, 1] = bad
    before = model.get_weights()
    with pytest.raises(sk.OutOfRangeError, match="in row 2 is"):
        model.fit(X, labels, sample_weight=COUNTS, verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


@since_keras(3, 16)
@pytest.mark.parametrize("void", [255, np.nan, 0.5])
def test_the_sparse_focal_loss_treats_labels_as_the_others_do(void):
    focal, labels = losses.SparseCategoricalFocalCrossentropy, np.where(COUNTS, Y, void)
    assert_trains_alike(lambda: tagger(focal()), X, labels, sample_weight=COUNTS)
    with pytest.raises(sk.OutOfRangeError, match="in row 0 is"):
        tagger(focal()).train_on_batch(X, labels)
    ignoring, weighted = tagger(focal(ignore_class=void, reduction="sum")), tagger(focal(reduction="sum"))
    assert ignoring.train_on_batch(X, labels) == pytest.approx(weighted.train_on_batch(X, Y, COUNTS))
    np.testing.assert_allclose(ignoring.get_weights()[0], weighted.get_weights()[0], rtol=1e-5)


@since_keras(3, 16)
def test_sparse_labels_are_smoothed_as_one_hot_ones_are():
    sparse = tagger(losses.SparseCategoricalCrossentropy(False, 255, "sum", label_smoothing=0.2))
    dense = tagger(losses.CategoricalCrossentropy(label_smoothing=0.2, reduction="sum"))
    found = sparse.train_on_batch(X, np.where(COUNTS, Y, 255))
    assert found == pytest.approx(dense.train_on_batch(X, np.eye(3)[Y.astype(int)], COUNTS), rel=1e-5)
    np.testing.assert_allclose(sparse.get_weights()[0], dense.get_weights()[0], rtol=1e-5)


def test_a_mask_of_the_users_own_is_told_of_ignore_class():
    model = tagger(lambda t, p: losses.sparse_categorical_crossentropy(t, p) * ops.cast(t != 255, "float32"))
    with pytest.raises(sk.OutOfRangeError, match="ignore_class"):
        model.train_on_batch(X, np.where(COUNTS, Y, 255))


def test_metrics_neither_wrap_nor_truncate_labels():
    scores = np.float32([[0, 1, 0]])
    iou = metrics.MeanIoU(3, sparse_y_pred=False)
    for metric in (metrics.SparseTopKCategoricalAccuracy(1), iou):
        assert float(metric(np.int64([2**32 + 1]), scores)) == 0
        with pytest.raises(sk.OutOfRangeError, match="not a whole number"):
            metric(np.float32([1.5]), scores)
    with pytest.raises(sk.OutOfRangeError, match="not a whole number"):
        metrics.BinaryIoU()(np.float32([0.5]), np.float32([0.9]))
    assert float(metrics.BinaryIoU([1])(np.int64([2**32 + 1]), np.float32([0.9]))) == 0
    assert float(metrics.Accuracy()(np.int64([2**32 + 1, 1]), np.int32([1, 1]))) == 0.5
    assert float(metrics.Accuracy()(np.float32([1.5, 1]), np.int32([1, 1]))) == 0.5
    with pytest.raises(sk.OutOfRangeError, match="not a whole number"):
        losses.CTC()(np.float32([[1.5]]), X[:1])
    with pytest.raises(sk.OutOfRangeError, match="since float32 rounds"):
        losses.Circle()(np.int64([2**24, 2**24 + 1]), np.eye(2, dtype="float32"))


def test_labels_are_not_compared_in_the_predictions_half_precision():
    scores = ops.cast(np.eye(1000)[[256, 998]], "bfloat16")
    assert metrics.sparse_categorical_accuracy(np.array([257, 998]), scores).tolist() == [0, 1]
    found = losses.sparse_categorical_crossentropy(np.array([999, 997]), scores, True, ignore_class=999)
    assert (np.asarray(found) > 0).tolist() == [False, True]


def test_changed_functions_are_saved_under_keras_names():
    for function in (losses.sparse_categorical_crossentropy, losses.circle):
        assert losses.deserialize(losses.serialize(function)) is function
    saved = keras.saving.serialize_keras_object(metrics.sparse_top_k_categorical_accuracy)
    assert saved["config"] == "sparse_top_k_categorical_accuracy"
    assert keras.saving.deserialize_keras_object(saved) is metrics.sparse_top_k_categorical_accuracy


def value_and_gradient(run, loss, logits=MASKED):
    return run(sk.value_and_grad(lambda x: ops.sum(loss(x))), logits)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: losses.categorical_crossentropy(np.float32([[1, 0, 0]]), x, from_logits=True),
        lambda x: losses.categorical_crossentropy(np.float32([[1, 0, 0]]), ops.softmax(x)),
        lambda x: losses.categorical_focal_crossentropy(np.float32([[1, 0, 0]]), x, from_logits=True),
        lambda x: losses.sparse_categorical_crossentropy(np.int32([0]), ops.softmax(x)),
        lambda x: losses.kl_divergence(np.float32([[0.5, 0.5, 0]]), ops.softmax(x)),
        lambda x: losses.binary_crossentropy(np.float32([[1, 0, 0]]), x, from_logits=True),
        lambda x: losses.binary_crossentropy(np.float32([[0, 1, 1]]), ops.sigmoid(-x)),
        lambda x: losses.binary_focal_crossentropy(np.float32([[1, 0, 0]]), x, from_logits=True),
    ],
)
def test_a_class_masked_by_minus_infinity_is_one_that_is_far_below(run, loss):
    near = value_and_gradient(run, loss, np.float32([[1, 2, -60]]))
    for found, wanted in zip(value_and_gradient(run, loss), near, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6, equal_nan=False)


def test_smoothed_targets_meet_a_masked_probability_as_keras_clips_it(run):
    targets, p = np.array([0.8, 0.1, 0.1]), np.exp([1, 2]) / np.exp([1, 2]).sum()
    value, gradient = value_and_gradient(
        run, lambda x: losses.categorical_crossentropy([[1, 0, 0]], ops.softmax(x), label_smoothing=0.3)
    )
    assert float(value) == pytest.approx(-targets @ np.log([*p, 1e-7]))
    np.testing.assert_allclose(gradient[0], [*(0.9 * p - targets[:2]), 0], atol=1e-6)


@pytest.mark.parametrize("labels", [np.int32([0, 2, 2]), np.eye(3, dtype="float32")[[0, 2, 2]]])
def test_a_row_of_no_weight_may_mask_its_own_class_or_all(run, labels):
    loss = losses.SparseCategoricalCrossentropy if labels.ndim == 1 else losses.CategoricalCrossentropy
    logits = np.concatenate([MASKED, MASKED, np.full_like(MASKED, -np.inf)])
    weighted = loss(from_logits=True, reduction="sum")
    value, gradient = value_and_gradient(run, lambda x: weighted(labels, x, np.float32([1, 0, 0])), logits)
    assert float(value) == pytest.approx(1.3132617)
    np.testing.assert_allclose(gradient, [[-0.7310586, 0.7310586, 0], [0, 0, 0], [0, 0, 0]], atol=1e-6)
