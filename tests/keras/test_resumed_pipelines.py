"""Checkpoint and Summaries with the input pipelines of TensorFlow and PyTorch."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

import stoker as sk

X = np.random.default_rng(0).normal(size=(60, 4)).astype("float32")


def tf_data(rows):
    return (
        tf.data.Dataset.from_tensor_slices((X[rows], X[rows, :1])).shuffle(60, seed=1).batch(10).prefetch(1)
    )


def data_loader(rows):
    torch.manual_seed(0)
    everything = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(X[:, :1]))
    return torch.utils.data.DataLoader(torch.utils.data.Subset(everything, rows), 10, shuffle=True)


def fit(pipeline, callbacks, epochs=3, fold=0):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    data = pipeline(np.flatnonzero(np.arange(60) % 3 != fold))
    model.fit(data, epochs=epochs, callbacks=callbacks, shuffle=False, verbose=0)
    return model.get_weights()


@pytest.mark.parametrize("pipeline", [tf_data, data_loader])
def test_a_seeded_pipeline_resumes_exactly_and_another_fold_is_refused(pipeline, tmp_path):
    checkpoint = [sk.callbacks.Checkpoint(tmp_path)]
    fit(pipeline, checkpoint, epochs=2)
    np.testing.assert_equal(fit(pipeline, checkpoint), fit(pipeline, []))
    with pytest.raises(ValueError, match="of another run: training data"):
        fit(pipeline, checkpoint, fold=1)


def test_summaries_leave_a_pipelines_order_alone(tmp_path):
    def summaries(data):
        return [sk.callbacks.Summaries(tmp_path, sk.summary.Group(3, evaluate=data))]

    np.testing.assert_equal(fit(data_loader, summaries(data_loader(range(20)))), fit(data_loader, []))
    shuffled = tf_data(np.arange(20))
    with pytest.raises(ValueError, match="changes its order"):
        fit(lambda _: shuffled, summaries(shuffled))
