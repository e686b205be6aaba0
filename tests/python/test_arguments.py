"""Values are not narrowed, wrapped or reordered on their way into an op or a transformed function."""

import collections
import math

import keras
import numpy as np
import pytest
from keras import ops

import stoker as sk

STAMP = 1.7e9 + 5
each_way = pytest.mark.parametrize("transform", [lambda f: f, sk.compile], ids=["at once", "compiled"])


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("int32", 2**32 + 1), ("int32", -(2**31) - 1), ("uint8", 261), ("uint8", -1), ("uint32", -3)],
)
@each_way
def test_an_integer_that_does_not_fit_gives_the_true_answer(dtype, number, transform):
    def results(x, n):
        return [
            ops.less(x, n),
            x == n,
            ops.mod(x, n),
            n - x,
            ops.maximum(x, n),
            ops.where(x > 9, x, n),
            x // n,
        ]

    expected = [number > 5, False, 5 % number, number - 5, max(5, number), number, 5 // number]
    assert [y.item() for y in transform(results)(sk.array([5], dtype), number)] == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: sk.array(2**31, "int32"),
        lambda: sk.array([[1, -1]], "uint8"),
        lambda: sk.array(2**63, "int64"),
        lambda: sk.array([2**64]),
        lambda: ops.scatter_update(sk.ones(2, "int32"), [[0]], [2**32]),
        lambda: ops.slice_update(sk.ones(2, "uint8"), [0], [-1]),
        lambda: ops.max(sk.ones(2, "int32"), initial=2**32),
        lambda: ops.arange(2**32, 2**32 + 2, dtype="int32"),
        lambda: keras.random.randint((2,), 0, 2**34),
        lambda: sk.array([sk.ones((), "int32"), 2**32], "int32"),
        lambda: ops.full((2,), 300, "int8"),
        lambda: sk.full((2,), 300, "int8"),
        lambda: ops.pad(sk.ones(1, "int8"), [(1, 1)], constant_values=300),
        lambda: sk.ones(1, "int32") + 2**63,
        lambda: sk.ones(1, "uint64") + -1,
        lambda: sk.ones(2, "int32").at[0].set(2**40),
        lambda: keras.Variable(0, dtype="int32").assign(2**40),
    ],
)
def test_an_integer_that_no_dtype_at_hand_holds_is_refused(make):
    with pytest.raises(OverflowError, match="does not fit"):
        make()


def test_large_integers_keep_every_digit():
    assert (sk.ones(1, "uint64") + 2**63).item() == 2**63 + 1
    assert (sk.zeros(1, "float64") + (2**24 + 1)).item() == sk.full((), 2**24 + 1).item() == 2**24 + 1
    assert (sk.ones(1) * 2**70).item() == sk.array(2**70, "float32").item() == 2.0**70
    assert sk.add(2**40, 1).item() == sk.full((), 2**40 + 1).item() == 2**40 + 1
    assert ops.arange(2**31, 2**31 + 2).tolist() == [2**31, 2**31 + 1]
    assert ops.arange(2**60 + 1, 2**60 + 3).tolist() == [2**60 + 1, 2**60 + 2]
    assert ops.linspace(0, 2**24 + 1, 2, dtype="int64").tolist() == [0, 2**24 + 1]
    assert (sk.ones(1, "uint8") * 255).dtype == "uint8"


def test_masked_elements_are_refused_at_every_door():
    masked = np.ma.masked_equal([[1.0, -9999], [1, 2]], -9999)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    for door in (
        sk.array,
        ops.sum,
        model,
        sk.compile(lambda x: x),
        lambda x: sk.ones(2) * x,
        sk.grad(ops.sum),
    ):
        for given in (masked, list(masked)):
            with pytest.raises(ValueError, match=r"\.filled"):
                door(given)
    assert sk.array(masked[1]).tolist() == [1, 2]


@pytest.mark.parametrize("value", [np.array([STAMP]), STAMP, np.float64(STAMP), 2**24 + 1, 2**40 + 1])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int32"])
@pytest.mark.parametrize(
    "function",
    [lambda a, t: a + t, lambda a, t: (t - 1.7e9) * 2 + a, lambda a, t: ops.stack([a[0], ops.sum(t)])],
)
def test_a_compiled_function_gives_what_the_plain_one_does(function, dtype, value):
    plain, compiled = (f(sk.zeros(1, dtype), value) for f in (function, sk.compile(function)))
    assert (compiled.dtype, compiled.tolist()) == (plain.dtype, plain.tolist())


@pytest.mark.parametrize("value", [np.array(STAMP), STAMP])
@each_way
def test_a_gradient_keeps_float64_beside_float64(value, transform):
    origin = sk.array(1.7e9, "float64")
    found = transform(sk.grad(lambda t: (t - origin) ** 2))(value)
    assert (found.dtype, found.item()) == ("float64", 10)
    assert transform(sk.grad(lambda t: t * sk.ones(())))(value).dtype == "float32"


def test_changing_numbers_compile_once_for_each_way_through_the_function():
    traces = []

    def function(x, step, rate, axis):
        y = x * (rate * 0.5**step) + (step + 1)
        return ops.sum(y if step < 3 else -y, axis) * math.sqrt(axis + 1), step + 1, isinstance(step, int)

    compiled = sk.compile(lambda *args: traces.append(0) or function(*args))
    x = sk.arange(6.0).reshape(2, 3)
    for axis in (0, 1):
        for step in range(6):
            (found, *rest), (expected, *others) = (f(x, step, 0.1 * step, axis) for f in (compiled, function))
            assert (found.tolist(), rest) == (expected.tolist(), others)
    assert len(traces) == 4
    add = sk.compile(lambda x, n: x + n)
    assert [add(sk.ones(1, "int8"), n).item() for n in (1, 2, 300, 2**40)] == [2, 3, 301, 2**40 + 1]


def test_numbers_serve_wherever_python_takes_them():
    def function(x, n, rate):
        noise = keras.random.dropout(x, rate, seed=n)
        return [
            ops.reshape(x, (n, -1)),
            x[:n],
            ops.tile(x, [n]),
            ops.top_k(x, n)[0],
            ops.one_hot(1, n),
            noise,
        ]

    compiled = sk.compile(function)
    for n, rate in ((2, 0.5), (3, 0.25)):
        found, expected = ([y.tolist() for y in f(sk.arange(6.0), n, rate)] for f in (compiled, function))
        assert found == expected


def test_containers_and_constants_arrive_as_they_were_given():
    def function(parts, how="sum", twice=False, scale=None):
        joined = ops.concatenate(list(parts.values() if isinstance(parts, dict) else parts))
        return {"z": getattr(ops, how)(joined * (2 if twice is True else 1), 0), "a": scale, "how": how}

    compiled, a, b = sk.compile(function), sk.ones(1), sk.zeros(1)
    nests = [
        {"a": a, "b": b},
        {"b": b, "a": a},
        collections.OrderedDict(a=a, b=b),
        collections.OrderedDict(b=b, a=a),
    ]
    for parts in (*nests, collections.namedtuple("Pair", "b a")(b, a)):
        for options in (
            {},
            {"how": "cumsum"},
            {"how": "cumsum", "twice": True},
            {"how": "cumsum", "twice": 1},
        ):
            assert repr(compiled(parts, **options)) == repr(function(parts, **options))


def test_a_variable_arrives_as_itself():
    bump, counters = sk.compile(lambda v, by: v.assign_add(by)), [keras.Variable(0.0), keras.Variable(10.0)]
    for by in (1.0, 2.0):
        for counter in counters:
            bump(counter, by)
    assert list(map(float, counters)) == [3, 13]
