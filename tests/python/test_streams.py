"""Batches that Python makes."""

import gc
import threading

import keras
import numpy as np
import pytest
from keras import layers
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk
from stoker import _core
from stoker._keras.feeding import streams

X, Y = labelled_rows(320)


@pytest.fixture(autouse=True)
def _every_step_is_long_enough_to_overlap(monkeypatch):
    monkeypatch.setattr(streams, "_SHORTEST_OVERLAPPED_SECONDS", 0)


class Rows(keras.utils.PyDataset):
    def __len__(self):
        return 10

    def __getitem__(self, i):
        return X[32 * i : 32 * i + 32], Y[32 * i : 32 * i + 32]


def batches(count=10):
    yield from (Rows()[i] for i in range(count))


@pytest.mark.parametrize("make", [Rows, lambda: Rows(workers=2), batches])
def test_a_stream_trains_as_arrays_do(make):
    streamed, expected = classifier(), classifier()
    streamed.fit(make(), steps_per_epoch=10, shuffle=False, verbose=0)
    expected.fit(X, Y, shuffle=False, verbose=0)
    assert_same_weights(streamed, expected)


def test_the_next_batch_is_made_on_the_callers_thread_while_a_step_runs():
    wanted, threads, overlaps = threading.Event(), set(), []

    def wait_for_the_generator(arrays):
        if arrays[0].max() == 99:
            overlaps.append(wanted.wait(60))
        return arrays

    def stall(x):
        return _core.host_call("stall", wait_for_the_generator, [x], _core.specs_of([x]))[0]

    def generate():
        for i in range(8):
            threads.add(threading.get_ident())
            if i == 6:
                wanted.set()
            yield (np.full((2, 3), 99 if i == 5 else i, "float32"),)

    model = keras.Sequential([keras.Input((3,)), layers.Lambda(stall, (3,))])
    assert model.predict(generate(), steps=8, verbose=0)[::2, 0].tolist() == [0, 1, 2, 3, 4, 99, 6, 7]
    assert (overlaps, threads) == ([True], {threading.get_ident()})


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_exception_reaches_the_caller_with_every_earlier_step_done(error):
    def failing():
        yield from batches(7)
        raise error("the disk is gone")

    model, expected = classifier(), classifier()
    with pytest.raises(error, match="the disk is gone"):
        model.fit(failing(), shuffle=False, verbose=0)
    expected.fit(X[:224], Y[:224], shuffle=False, verbose=0)
    assert_same_weights(model, expected)


def test_a_bad_label_in_an_overlapped_step_is_reported():
    def mislabelled():
        yield from batches(7)
        yield X[:32], Y[:32] + 9
        yield from batches(2)

    model = classifier()
    with pytest.raises(sk.OutOfRangeError, match="label"):
        model.fit(mislabelled(), shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 7


def test_the_datas_on_epoch_end_sees_the_last_step_done():
    model, seen = classifier(), []

    class Watching(Rows):
        def on_epoch_end(self):
            seen.append(int(model.optimizer.iterations))

    model.fit(Watching(), epochs=2, verbose=0)
    assert seen[-2:] == [10, 20]


def test_batches_of_ever_new_shapes_take_bounded_memory():
    model = keras.Sequential([keras.Input((None, 8)), layers.Dense(8), layers.GlobalAveragePooling1D()])
    model.compile("sgd", "mse")

    def memory_after(lengths):
        data = ((np.ones((1, n, 8)), np.ones((1, 8))) for n in lengths)
        model.fit(data, steps_per_epoch=len(lengths), shuffle=False, verbose=0)
        gc.collect()
        return sk.memory.stats().in_use

    full = memory_after(range(600, 340, -1))  # 256 programs are kept
    with pytest.warns(sk.PerformanceWarning, match="Pad the batches"):
        assert memory_after(range(340, 80, -1)) <= full
