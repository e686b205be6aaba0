"""Indices and integer inputs are used as they are, or refused."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import stoker as sk


def lookup(dtype, rows=5):
    table = layers.Embedding(rows, 1, weights=np.arange(rows, dtype="float32")[:, None], name="words")
    return keras.Sequential([keras.Input((1,), dtype=dtype), table])


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
@pytest.mark.parametrize("index", [-1, 5, np.nan, 0.5, 2**32 + 1])
def test_a_bad_embedding_index_is_refused_by_every_route(dtype, index):
    model, x = lookup(dtype), np.array([[1], [index]])
    for route in (model, model.predict_on_batch, lambda x: model.predict(x, verbose=0)):
        with pytest.raises(sk.OutOfRangeError, match=r"in row 1 is .*Correct the data"):
            route(x)
    assert model.predict_on_batch(np.array([[4.0], [0.0]])).ravel().tolist() == [4, 0]


@pytest.mark.parametrize("kind", ["lora", "int8", "int4", "reversible", "reversible int8"])
def test_the_kin_of_embedding_refuse_minus_one(kind):
    layer = (layers.ReversibleEmbedding if "reversible" in kind else layers.Embedding)(5, 4)
    layer.build()
    if kind == "lora":
        layer.enable_lora(2)
    elif kind != "reversible":
        layer.quantize(kind.split()[-1])
    if "reversible" in kind:
        assert layer(np.full((1, 4), -0.5, "float32"), reverse=True).shape == (1, 5)
    assert layer(np.array([4])).shape == (1, 4)
    with pytest.raises(sk.OutOfRangeError, match="index -1"):
        layer(np.array([-1]))


def test_take_still_counts_from_the_end(run):
    assert run(lambda i: ops.take(ops.arange(5), i), -1).item() == 4


@pytest.mark.parametrize(("dtype", "largest"), [("bfloat16", 255), ("float16", 2047)])
def test_an_index_that_a_float_may_have_rounded_is_refused(dtype, largest):
    model = lookup(dtype, 3000)
    assert model.predict_on_batch(np.array([[largest]])).item() == largest
    with pytest.raises(sk.OutOfRangeError, match=f"since {dtype} rounds"):
        model.predict_on_batch(np.array([[largest + 2]]))


@pytest.mark.parametrize(
    ("dtype", "given", "good", "bad"),
    [
        ("uint8", "int32", 255, 300),
        ("uint8", "int8", 127, -1),
        ("int32", "int64", -(2**31), 2**31),
        ("int32", "uint32", 2**31 - 1, 2**31),
        ("int32", "float64", 2**24 + 1, 0.5),
        ("int32", "float32", 2**24 - 1, 2**24),
        ("uint32", "int64", 2**32 - 1, -1),
        ("int64", "float64", 2**53 - 1, np.nan),
        ("int64", "float32", -7, 1.5),
        ("int64", "uint64", 2**62 + 1, 2**63),
        ("uint64", "int64", 2**62 + 1, -1),
    ],
)
def test_an_integer_input_holds_a_value_whole_or_refuses_it(dtype, given, good, bad):
    ids = keras.Input((1,), dtype=dtype, name="ids")
    for model in (keras.Model(ids, layers.Identity()(ids)), keras.Sequential([ids, layers.Identity()])):
        assert model(np.array([[good]], given)).item() == good
        with pytest.raises(sk.OutOfRangeError, match="Input 'ids': value"):
            model(np.array([[bad]], given))
        with pytest.raises(sk.OutOfRangeError, match="Input 'ids': value"):
            sk.compile(model)(sk.array([[bad]], given))


def test_an_explicit_cast_truncates():
    assert ops.cast(np.float32([0.5, -1.5]), "int32").tolist() == [0, -1]


def test_wide_positions_do_not_wrap(run):
    far = np.int64([2**32 + 1])
    assert run(lambda i: ops.one_hot(i, 3), far).tolist() == [[0, 0, 0]]
    assert run(lambda i: ops.one_hot(i, 3), np.float32([np.nan, 2])).tolist() == [[0, 0, 0], [0, 0, 1]]
    assert run(lambda i: ops.one_hot(i, 300), np.uint8([255])).tolist()[0].index(1) == 255
    assert run(lambda i: ops.slice(ops.arange(5), i, [1]), far).tolist() == [4]
    assert run(lambda i: ops.switch(i[0], [lambda: 0, lambda: 1, lambda: 2]), far) == 2
    assert run(lambda i: ops.in_top_k(i, np.float32([[0, 1, 0]]), 1), far).tolist() == [False]
    with pytest.raises(sk.OutOfRangeError, match=r"0\.5 in row 0 is not a whole number"):
        run(lambda i: ops.one_hot(i, 3), np.float32([0.5]))
