import copy
import pickle

import numpy as np
from keras.src.backend.common import dtypes

import stoker as sk


def test_an_array_is_a_copy_both_ways():
    source = np.ones(3, "float32")
    x = sk.array(source)
    source[0] = 5
    x.numpy()[1] = 5
    assert x.tolist() == [1, 1, 1]


def test_attributes_and_conversions():
    x = sk.array([[1, 2, 3], [4, 5, 6]])
    assert (x.shape, x.size, x.ndim, x.dtype, len(x)) == ((2, 3), 6, 2, np.int32, 2)
    assert [row.tolist() for row in x] == [[1, 2, 3], [4, 5, 6]]
    assert (int(x[1, 1]), float(x.sum()), f"{x.mean():.2f}") == (5, 21.0, "3.50")
    assert repr(x[0]) == "Array([1, 2, 3], dtype=int32)"
    assert pickle.loads(pickle.dumps(x)).tolist() == copy.deepcopy(x).tolist() == x.tolist()


def test_float64_is_kept_only_when_asked_for():
    third = np.array([1 / 3])
    assert sk.array(third).dtype == (sk.ones(1) + third).dtype == (third * sk.ones(1)).dtype == "float32"
    assert (sk.zeros(1, "float64") + third).item() == sk.array(third, "float64").item() == 1 / 3
    assert sk.array([2**40]).item() == 2**40


def test_promotion_agrees_with_keras_below_64_bits():
    names = [
        "bool",
        "uint8",
        "uint16",
        "int8",
        "int16",
        "int32",
        "bfloat16",
        "float16",
        "float32",
        "complex64",
    ]
    for a in names:
        for b in names:
            assert (sk.ones(1, a) * sk.ones(1, b)).dtype == dtypes.result_type(a, b), (a, b)
        for number in (2, 2.5):
            assert (sk.ones(1, a) * number).dtype == dtypes.result_type(a, type(number)), (a, number)


def test_compile_traces_once_for_each_shape_and_keeps_few():
    traced = []

    @sk.compile
    def scale(pair, *, by):
        traced.append(pair["x"].shape)
        return {"y": pair["x"] * by, "nothing": None}

    for by in (2.0, 3.0):
        result = scale({"x": np.ones(1)}, by=by)
        assert (result["y"].tolist(), result["nothing"]) == ([by], None)
    assert traced == [(1,)]
    for size in [*range(2, 40), 1]:
        scale({"x": np.ones(size)}, by=1.0)
    assert traced.count((1,)) == 2


def test_grad_nests_and_carries_extras():
    assert sk.grad(sk.grad(sk.grad(lambda x: x**4)))(2.0).item() == 48
    (value, extra), gradient = sk.value_and_grad(lambda p: (p["a"] * 3, p["b"] + 1), has_aux=True)(
        {"a": 2.0, "b": 5.0}
    )
    assert (value.item(), extra.item(), gradient["a"].item(), gradient["b"].item()) == (6, 6, 3, 0)
