import gc
import weakref

import keras
import numpy as np
import pytest
from support import assert_same_weights, classifier, labelled_rows

import stoker as sk


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "float64", "complex64"])
def test_a_round_trip_copies_nothing(dtype):
    source = np.arange(6).reshape(2, 3).astype(dtype)
    back = np.from_dlpack(sk.from_dlpack(source))
    assert (back.ctypes.data, back.dtype, back.tolist()) == (
        source.ctypes.data,
        source.dtype,
        source.tolist(),
    )
    assert not np.shares_memory(np.from_dlpack(sk.from_dlpack(source), copy=True), source)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_copy_keeps_every_bit(dtype):
    source = np.array([1e-42, -0.0, np.inf, np.nan], dtype)
    for shared in (sk.from_dlpack(source), sk.array(source)):
        copy = np.from_dlpack(shared, copy=True)
        assert copy.tobytes() == source.tobytes()
        assert not np.shares_memory(copy, np.from_dlpack(shared))


def test_an_empty_array_makes_the_round_trip():
    assert np.from_dlpack(sk.from_dlpack(np.ones((0, 3)))).shape == (0, 3)


def test_each_side_keeps_the_others_memory_alive():
    source = np.ones(1000, "float32")
    alive, array = weakref.ref(source), sk.from_dlpack(source)
    del source
    assert array.sum().item() == 1000
    del array
    assert alive() is None

    before = sk.memory.stats().in_use
    view = np.from_dlpack(sk.ones(1000) * 2)
    assert (sk.memory.stats().in_use - before, view.sum()) == (4000, 2000)
    del view
    assert sk.memory.stats().in_use == before


def test_a_view_of_a_weight_follows_training_and_writes_to_it():
    x, y = labelled_rows()
    model, expected = classifier(), classifier()
    snapshot = model.weights[0].value
    start = snapshot.numpy()
    view = np.from_dlpack(model.weights[0])
    for _ in range(2):
        model.fit(x, y, verbose=0)
        expected.fit(x, y, verbose=0)
        np.testing.assert_array_equal(view, expected.weights[0])
        later = model.weights[0].value
        view *= 0.5
        expected.weights[0].assign(expected.weights[0] * 0.5)
        np.testing.assert_array_equal(later, 2 * view)
    assert_same_weights(model, expected)
    np.testing.assert_array_equal(snapshot, start)
    model.weights[0].assign(start)
    np.testing.assert_array_equal(view, start)


def test_borrowed_memory_is_never_written():
    source = np.ones(4, "float32")
    variable = keras.Variable(np.zeros(4))
    variable.assign(sk.from_dlpack(source))
    gc.collect()
    sk.compile(lambda: variable.assign(variable * 3))()
    assert (source.tolist(), variable.numpy().tolist()) == ([1] * 4, [3] * 4)


def test_a_shared_batch_is_read_where_it_lies():
    x, y = labelled_rows(32)
    model, expected = classifier(), classifier()
    batch = sk.from_dlpack(x), sk.from_dlpack(y)
    for _ in range(2):
        assert model.train_on_batch(*batch) == expected.train_on_batch(x, y)
        x += 1


def test_what_cannot_be_shared_is_explained():
    with pytest.raises(ValueError, match="Make it contiguous"):
        sk.from_dlpack(np.ones((3, 3)).T)
    with pytest.raises(TypeError, match=r"Copy it with sk\.array"):
        sk.from_dlpack([1.0])
    assert not hasattr(sk.ones(2), "__cuda_array_interface__")
