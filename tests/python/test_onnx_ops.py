"""The engine's primitives in ONNX, where their meaning differs from that of ONNX's own."""

import keras
import numpy as np
import pytest
from keras import ops
from onnx_support import Exported, assert_agree

import stoker as sk
from stoker._core import ops as engine
from stoker._keras.text import hashes

FLOATS = [
    -np.inf,
    -30,
    -3.5,
    -1,
    -0.999,
    -0.5,
    -1e-6,
    -0.0,
    0,
    1e-6,
    0.02,
    0.3,
    0.9999,
    1,
    1.4,
    1.6,
    2.5,
    8,
    np.inf,
]


class Function(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, inputs):
        return self.function(*inputs) if isinstance(inputs, list | tuple) else self.function(inputs)


def exported(function, inputs, folder, free=1, **options):
    """The first `free` axes are free."""
    specs = [keras.InputSpec(x.dtype.name, (None,) * free + x.shape[free:]) for x in inputs]
    return Exported(Function(function), folder, input_signature=[specs], **options)


def check(function, inputs, folder, **options):
    file = exported(function, inputs, folder, **options)
    file.check(inputs if len(inputs) > 1 else inputs[0])
    return file


def pairs(numbers, dtype):
    return [x.ravel() for x in np.meshgrid(*[np.array(numbers, dtype)] * 2)]


def test_functions_of_floats(tmp_path):
    names = [
        "negative", "abs", "sign", "square", "relu", "floor", "ceil", "trunc", "rint", "sqrt", "rsqrt",
        "cbrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh",
        "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "sigmoid", "softplus", "erf", "erfc", "erfinv",
    ]  # fmt: skip
    x = np.array(FLOATS, "float32")
    file = exported(lambda x: [getattr(engine, name)(x) for name in names], [x], tmp_path)
    for name, found, expected in zip(names, file(x), file.model.predict_on_batch(x), strict=True):
        # Only ONNX Runtime's own sigmoid loses the digits of a tiny result.
        np.testing.assert_allclose(found, expected, 1e-4, 1e-7 if name == "sigmoid" else 0, err_msg=name)


def test_functions_of_two_floats(tmp_path):
    names = [
        "add", "divide", "floor_divide", "mod", "power", "maximum", "minimum", "arctan2", "hypot",
        "not_equal", "less_equal",
    ]  # fmt: skip
    check(
        lambda a, b: [getattr(engine, name)(a, b) for name in names], pairs(FLOATS[1:-1], "float32"), tmp_path
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_functions_of_integers(dtype, tmp_path):
    names = [
        "add", "subtract", "multiply", "floor_divide", "mod", "maximum", "minimum", "equal", "less",
        "greater_equal", "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
    ]  # fmt: skip
    limits = np.iinfo("uint8" if dtype == "bool" else dtype)
    numbers = [n for n in (-7, -1, 0, 1, 2, 5, 31, 33, 64) if n >= limits.min] + [limits.min, limits.max - 2]

    def function(a, b):
        unary = [-a, abs(a), ops.relu(a), a**3, a ** ops.mod(b, 9), ops.where(a < b, a, b), a.astype("int8")]
        return [getattr(engine, name)(a, b) for name in names] + unary

    check(function, pairs(numbers, dtype), tmp_path)


def test_casts_to_integers_saturate(tmp_path):
    x = np.array([*FLOATS, np.nan, 300, -300, 3e9, -3e9, 1e30], "float32")
    dtypes = ["bool", "uint8", "int8", "int32", "uint32", "int64", "uint64", "float16", "float64"]
    check(lambda x: [x.astype(dtype) for dtype in dtypes], [x], tmp_path)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "bool", "uint8", "int32", "uint32", "int64", "uint64"]
)
def test_reductions_and_sorting(dtype, tmp_path):
    def function(x):
        found = [
            getattr(ops, name)(x, 1) for name in ("sum", "prod", "max", "min", "argmax", "argmin", "cumsum")
        ]
        return [*found, ops.cumprod(x, 1), ops.argsort(x, 1), ops.sort(x, 0), ops.max(x, (0, 2)), ops.any(x)]

    x = np.random.default_rng(0).integers(-3, 4, (5, 4, 3))
    if "int" in dtype:  # large enough to wrap, and to lose digits in a float
        x = x * (np.iinfo(dtype).max // 13 if dtype != "uint64" else 2**59 + 1)
    check(function, [x.astype(dtype)], tmp_path)


def test_slices_of_a_free_axis(tmp_path):
    def function(x):
        return [x[:, 1:], x[:, :-1], x[:, ::-2], x[:, -3:], x[:, 2:4], x[:, -1], ops.roll(x, 1, 1), x[::-1]]

    x = np.arange(78, dtype="float32").reshape(3, 13, 2)
    file = check(function, [x], tmp_path, free=2)
    for length in (1, 2, 3, 5):
        file.check(x[:, :length])


def test_indexing(tmp_path):
    def function(x, at):
        rows = at[:, :1] % 2
        return [
            ops.take(x, at[0], 1),
            ops.take_along_axis(x, at[..., None], 1),
            ops.slice(x, [0, at[0, 0] % 2, 1], [1, 2, 2]),
            ops.slice_update(x, [0, 1, 0], x[:1, :2] * 2),
            *(ops.scatter_update(x[0], rows, x[:, 1], how) for how in (None, "add", "mul", "max", "min")),
            *(ops.pad(x, [(0, 0), (2, 1), (0, 3)], mode) for mode in ("constant", "reflect", "symmetric")),
            ops.pad(x > 0, [(1, 0), (0, 0), (0, 1)]),
            ops.one_hot(at, 3),
            ops.top_k(x, 2)[1],
            ops.tril(x),
            ops.extract_sequences(x, 2, 1),
            ops.sparse_categorical_crossentropy(at[:, 0] % 3, x[:, 0], from_logits=True),
        ]

    random = np.random.default_rng(0)
    check(
        function, [random.normal(size=(5, 4, 3)).astype("float32"), random.integers(-4, 4, (5, 2))], tmp_path
    )


def test_products(tmp_path):
    def function(x, whole):
        table = ops.array(np.arange(-128, 128).reshape(64, 4), "int8")
        products = [
            x @ ops.swapaxes(x, 1, 2),
            ops.einsum("bij,bik->jk", x, x),
            ops.matmul(x[0, :, :3], x[:, :3]),
        ]
        return [*products, ops.matmul(whole, table), *ops.fft((x, x * x)), ops.irfft(ops.rfft(x))]

    random = np.random.default_rng(0)
    inputs = [
        random.normal(size=(5, 4, 6)).astype("float32"),
        random.choice([-128, 127], (5, 64)).astype("int8"),
    ]
    assert "MatMulInteger" in check(function, inputs, tmp_path).ops


def test_gradients_in_the_forward_pass(tmp_path):
    kernel = np.random.default_rng(1).normal(size=(3, 2, 2)).astype("float32")

    def loss(x):
        y = ops.max_pool(ops.conv(x, kernel, 2, "same"), 2)
        doubled = ops.while_loop(lambda i, z: i < 3, lambda i, z: (i + 1, ops.sin(z)), (0, y), 5)[1]
        return ops.sum(doubled * ops.average_pool(x[:, ::2], 2))

    check(sk.grad(loss), [np.random.default_rng(0).normal(size=(5, 8, 2)).astype("float32")], tmp_path)


def test_a_fixed_seed_gives_the_same_numbers(tmp_path):
    def function(x):
        draws = [keras.random.uniform, keras.random.normal, keras.random.truncated_normal]
        others = [keras.random.randint(x.shape, 0, 100, seed=4), keras.random.dropout(x, 0.5, seed=5)]
        return [*(draw(x.shape, seed=3) for draw in draws), *others]

    check(function, [np.ones((5, 40), "float32")], tmp_path)


def test_hashes_keep_all_their_bits(tmp_path):
    def function(x):
        return [
            hashes.hashed(x, 1009, None),
            hashes.hashed(x, 1009, (1, 2)),
            hashes.crossed([x, x + 1], 1009),
        ]

    check(function, [np.array([0, -1, 7, 1234, 123456789, -(2**62), 2**63 - 2])], tmp_path)


@pytest.mark.parametrize("opset", [18, 23])
def test_attention(opset, tmp_path):
    def function(query, key):
        mask = (query[:, None, :, :1, 0] > -0.5) & (
            key[:, None, None, :, 0, 0] > -0.5
        )  # some queries see no key
        attend = lambda **options: ops.dot_product_attention(query, key, key * key, **options)  # noqa: E731
        bias = key[:, None, None, :, 0, 1]
        return [attend(is_causal=True), attend(mask=mask), attend(bias=bias, is_causal=True, scale=0.3)]

    random = np.random.default_rng(0)
    query, key = (random.normal(size=shape).astype("float32") for shape in [(5, 3, 4, 2), (5, 6, 2, 2)])
    file = check(function, [query, key], tmp_path, opset_version=opset)
    assert file.ops.count("Attention") == (3 if opset == 23 else 0)


def test_control_flow(tmp_path):
    def function(x):
        branches = [lambda y: y, ops.sin, lambda y: y * ops.sum(y)]
        chosen = ops.map(lambda row: ops.switch(ops.cast(row[0] * 2, "int32"), branches, row), x)
        halved = ops.while_loop(lambda y: ops.max(y) > 0.1, lambda y: (y / 2,), (x,))
        never = ops.fori_loop(0, ops.cast(x[0, 0] * 0, "int32"), lambda i, y: y + 1, x)
        backwards = ops.scan(lambda total, row: (total + row, total * row), x[0], x[1:], reverse=True)
        return [chosen, halved, never, *backwards]

    x = np.random.default_rng(0).uniform(-1, 2, (11, 3)).astype("float32")
    file = check(function, [x], tmp_path)
    file.check(x[:1])


def test_a_wrong_answer_would_be_seen():
    with pytest.raises(AssertionError):
        assert_agree(np.float32([1e-6, 2e-6]), np.float32([1e-6, 2.01e-6]))
