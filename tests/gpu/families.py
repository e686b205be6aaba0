"""One small program for each family of kernel, and for each of its variants. As a script, checks them all."""

import numpy as np

import stoker as sk
from stoker._core import parts, random

VALID = parts.Padding.VALID


def with_gradients(function):
    return lambda *x: (function(*x), *sk.grad(lambda x: sk.sin(function(*x)).sum())(x))


# name: (function, shapes of its float32 inputs)
FAMILIES = {
    "elementwise": (lambda a, b: sk.where(a > b, sk.tanh(a.T[::-1].T), b), [(9, 31), (31,)]),
    "vectorised elementwise": (lambda a, b: (a * b + 1, a[1:] > 0), [(67, 68), (68,)]),
    "random": (lambda: (random.bits([1, 2], (300,)), random.normal([3, 4], (4100,), "float32")), []),
    "narrow types": (
        lambda a: [(a * 40).astype(t) * 3 for t in ("float16", "bfloat16", "float8_e5m2", "int8", "uint16")],
        [(70,)],
    ),
    "float64": (lambda a: sk.exp(a.astype("float64") @ a.T.astype("float64") / 9).sum(0), [(5, 40)]),
    "rows": (lambda a: (a.sum(1), a.max(1), sk.argmin(a, 1)), [(5, 300)]),
    "columns": (lambda a: (a.sum(0), sk.argmax(a, 0)), [(90, 37)]),
    "two rounds": (lambda a: (a * a).mean(), [(20001,)]),
    "lines in registers": (
        lambda a: (*with_gradients(lambda x: sk.softmax(x * x.mean(1, keepdims=True)))(a), sk.softmax(a, 0)),
        [(21, 300)],
    ),
    "sums in parts": (lambda a: (a.mean(0), (a * a).mean(0)), [(520, 33)]),
    "running totals and sorting": (
        lambda a: (sk.cumsum(a, 0), sk.sort(a, 0), sk.argsort(sk.floor(a), 1)),
        [(37, 11)],
    ),
    "gather and scatter": (
        lambda a: sk.grad(lambda x: sk.sum(sk.take(x, np.arange(60) % 7, 0) ** 2))(a),
        [(9, 33)],
    ),
    "a long scatter, running total, sort and check": (
        lambda a: (
            sk.grad(lambda x: sk.sum(sk.take(x, np.arange(4200) ** 2 % 15 // 3) * a / 64))(a[:5]),
            sk.cumsum(a[:300] / 16),
            sk.argsort(a[:300]),
        ),
        [(4200,)],
    ),
    "concatenate": (lambda a, b: sk.concatenate([a, b, a], 1) + 1, [(4, 70), (4, 3)]),
    "product with an epilogue": (lambda a, b, c: sk.relu(a @ b + c), [(33, 40), (40, 70), (70,)]),
    "transposed products": (
        lambda a, b: sk.swapaxes(a, 1, 2) @ sk.swapaxes(b, 1, 2),
        [(2, 9, 33), (2, 5, 9)],
    ),
    "deep product": (lambda a, b: sk.tanh(a @ b / 20), [(8, 300), (300, 10)]),
    "large tiles": (lambda a, b: a @ b, [(128, 35, 3), (128, 3, 34)]),
    "convolution": (
        with_gradients(lambda x, k: parts.conv(x, k / 4, 2, 1, parts.Padding.SAME)),
        [(2, 7, 6, 3), (3, 3, 3, 5)],
    ),
    "depthwise convolution and pooling": (
        with_gradients(lambda x, k: parts.pool(parts.conv(x, k, 1, 1, VALID), 3, 2, VALID, False)),
        [(2, 7, 6, 3), (2, 2, 1, 3)],
    ),
    "max pooling": (with_gradients(lambda x: parts.pool(sk.relu(x), 2, 2, VALID, False)), [(2, 6, 4, 5)]),
    "attention": (
        with_gradients(lambda q, k, bias: parts.attention(q, k, k * 0.5, bias, is_causal=True)),
        [(1, 37, 2, 6), (1, 37, 2, 6), (37, 37)],
    ),
    "attention under dropout": (
        with_gradients(lambda q, k: parts.attention(q, k, k * 0.5, dropout=0.3, dropout_key=[5, 6])),
        [(2, 5, 2, 3), (2, 34, 2, 3)],
    ),
    "recurrence with its weights in registers": (
        with_gradients(
            lambda x, w, h: parts.recurrence(parts.Cell.LSTM, x, w / 3, [h, h], mask=x[..., 0] > -1)[0]
        ),
        [(3, 2, 20), (5, 20), (2, 5)],
    ),
    "recurrence with its weights in memory": (
        with_gradients(lambda x, w, h: parts.recurrence(parts.Cell.SIMPLE, x, w / 9, [h], dropout=h > 0)[0]),
        [(2, 1, 66), (66, 66), (1, 66)],
    ),
    "padding and bytes": (lambda a: (sk.pad(a, [(1, 2), (0, 3)], 7), parts.view(a, "uint8")), [(9, 11)]),
    "a chain in one block": (
        lambda a, b: sk.grad(lambda w: sk.sparse_cross_entropy(a @ w, np.arange(8) % 5).sum())(b),
        [(8, 6), (6, 5)],
    ),
}


def check(name):
    function, shapes = FAMILIES[name]
    inputs = [np.random.default_rng(i).normal(size=shape).astype("float32") for i, shape in enumerate(shapes)]
    found = sk.compile(function)(*inputs)
    with sk.device("cpu"):
        expected = sk.compile(function)(*inputs)
    for ours, theirs in zip(
        *(r if isinstance(r, tuple | list) else [r] for r in (found, expected)), strict=True
    ):
        assert ours.device != "cpu"
        assert ours.dtype == theirs.dtype
        exact = ours.dtype not in ("float32", "float64")
        np.testing.assert_allclose(
            *(x.numpy().astype("float64") for x in (ours, theirs)),
            rtol=0 if exact else 1e-5,
            atol=0 if exact else 1e-5,
        )


def train_a_little():
    """The feed's kernels, the optimizer's, and those that keep outputs."""
    import keras

    model = keras.Sequential([keras.layers.Dense(5, "relu"), keras.layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    x = np.random.default_rng(0).normal(size=(12, 4))
    assert 0 < model.fit(x, np.arange(12) % 3, batch_size=6, verbose=0).history["loss"][0] < 3
    np.testing.assert_allclose(model.predict(x, batch_size=6, verbose=0).sum(1), 1, rtol=1e-5)


if __name__ == "__main__":
    for family in FAMILIES:
        check(family)
    train_a_little()
    print(next(device.model for device in sk.devices() if device == sk.settings().device))
