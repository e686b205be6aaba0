"""The table of op cases."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import stoker as sk
from stoker._core import parts
from stoker._tools.selftest.case import Case, Input, case, floats, integers, like_numpy, named
from stoker._tools.selftest.network_cases import NETWORK_CASES
from stoker._tools.selftest.recurrent_cases import RECURRENT_CASES

_erf = np.vectorize(math.erf)


def _erfinv(y: Any) -> Any:
    x = np.zeros_like(y)
    for _ in range(60):
        x -= (_erf(x) - y) * np.exp(x * x) * math.sqrt(math.pi) / 2
    return x


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _log_softmax(x: Any, axis: int = -1) -> Any:
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _scattered(ufunc: Any, x: Any, indices: Any, updates: Any) -> Any:
    result = x.copy()
    for place, update in zip(indices, updates, strict=True):
        result[tuple(place)] = update if ufunc is None else ufunc(result[tuple(place)], update)
    return result


# Long enough for every width of tile, and for a ragged tail after them.
_LONG = (379,)


def _unary() -> Iterator[Case]:
    for name in [
        "negative",
        "abs",
        "sign",
        "square",
        "floor",
        "ceil",
        "trunc",
        "rint",
        "exp",
        "exp2",
        "expm1",
        "sin",
        "cos",
        "arctan",
        "sinh",
        "cosh",
        "tanh",
        "arcsinh",
        "i0",
        "signbit",
    ]:
        yield named(name, Input(_LONG))
    for name in ("sqrt", "log", "log2", "log10", "log1p", "reciprocal", "cbrt"):
        yield named(name, Input(_LONG, 0.05, 9))
    for name in ("tan", "arcsin", "arccos", "arctanh"):
        yield named(name, Input(_LONG, -0.9, 0.9))
    yield named("arccosh", Input(_LONG, 1.1, 9))
    yield named("sin", Input(_LONG, -400, 400), label=" of large angles")
    yield named("rsqrt", Input(_LONG, 0.05, 9), reference=lambda x: x**-0.5)
    yield named("erfinv", Input(_LONG, -0.95, 0.95), reference=_erfinv)
    references: dict[str, Callable[[Any], Any]] = {
        "erf": _erf,
        "erfc": np.vectorize(math.erfc),
        "relu": lambda x: np.maximum(x, 0),
        "relu6": lambda x: np.clip(x, 0, 6),
        "leaky_relu": lambda x: np.maximum(x, 0.2 * x),
        "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
        "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
        "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
        "gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        "sigmoid": _sigmoid,
        "silu": lambda x: x * _sigmoid(x),
        "softplus": lambda x: np.logaddexp(x, 0),
        "softsign": lambda x: x / (1 + abs(x)),
        "log_sigmoid": lambda x: -np.logaddexp(-x, 0),
        "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
        "hard_silu": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    }
    for name, reference in references.items():
        yield named(name, Input(_LONG, -8, 8), reference=reference)
    yield case(
        "exact gelu", lambda x: sk.gelu(x, False), lambda x: x / 2 * (1 + _erf(x / 2**0.5)), Input(_LONG)
    )
    yield like_numpy("round", lambda m, x: m.round(x, 1), floats(20))
    yield like_numpy("clip", lambda m, x: m.clip(x, -1, 2), Input(_LONG))


def _binary() -> Iterator[Case]:
    comparisons = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    for name in (
        "add",
        "subtract",
        "multiply",
        "maximum",
        "minimum",
        "arctan2",
        "hypot",
        "logaddexp",
        *comparisons,
    ):
        yield named(name, Input(_LONG), Input(_LONG))
    for name in ("divide", "floor_divide", "mod", "fmod"):
        yield named(name, Input(_LONG), Input(_LONG, 0.5, 2))
    yield named("mod", Input(_LONG), Input(_LONG, -2, -0.5), label=" by negatives")
    yield named("power", Input(_LONG, 0.2, 3), Input(_LONG))
    for a, b in [
        ((9, 37), (37,)),
        ((9, 1), (9, 37)),
        ((), (5, 3)),
        ((4, 1, 6), (5, 1)),
        ((70, 300), (70, 1)),
        ((0, 3), (3,)),
    ]:
        yield named("multiply", Input(a), Input(b), label=f" {a} by {b}")
    for dtype in ("int8", "uint16", "int32", "uint32", "int64"):
        values = integers(_LONG, 0 if dtype[0] == "u" else -120, 120, dtype)
        for name in (
            "subtract",
            "multiply",
            "maximum",
            "less",
            "gcd",
            "bitwise_and",
            "bitwise_or",
            "bitwise_xor",
        ):
            yield named(name, values, values, label=f" {dtype}")
        for name in ("floor_divide", "mod", "power", "left_shift", "right_shift"):
            yield named(name, values, integers(_LONG, 1, 7, dtype), label=f" {dtype}")
        yield named("invert", values, label=f" {dtype}")
    flags = integers(_LONG, 0, 2, "bool")
    for name in ("logical_and", "logical_or", "logical_xor", "add"):
        yield named(name, flags, flags, label=" bool")
    yield named("logical_not", flags)
    yield named("where", flags, floats(3, 1), Input(_LONG))
    yield like_numpy("isclose", lambda m, a, b: m.isclose(a, b, 0.3, 0.2), Input(_LONG), Input(_LONG))
    yield case(
        "divide_no_nan",
        lambda a, b: sk.divide_no_nan(a, b),
        lambda a, b: np.where(b == 0, 0, a / np.where(b == 0, 1, b)),
        Input(_LONG),
        integers(_LONG, 0, 3),
    )
    for dtype in ("bool", "int8", "int64"):
        yield like_numpy(f"cast to {dtype}", lambda m, x, to=dtype: x.astype(to), Input(_LONG, -100, 100))


def _shaping() -> Iterator[Case]:
    expressions: dict[str, Callable[..., Any]] = {
        "reshape": lambda m, x: m.reshape(m.transpose(x, (1, 0, 2)), (-1, 10)),
        "transpose": lambda m, x: m.transpose(x, (2, 0, 1)),
        "swapaxes": lambda m, x: m.swapaxes(x, 0, -1),
        "moveaxis": lambda m, x: m.moveaxis(x, (0, 1), (-1, 0)),
        "expand_dims and squeeze": lambda m, x: m.squeeze(m.expand_dims(x, (0, -1)), 0),
        "broadcast_to": lambda m, x: m.broadcast_to(x[:, :1], (2, 4, 3, 6)),
        "concatenate": lambda m, x: m.concatenate([x, x[:, :2] * 2, x[:, :0]], 1),
        "stack": lambda m, x: m.stack([x, -x], -2),
        "split": lambda m, x: m.split(x, 3, -1)[1] * m.split(x, [1, 3], 2)[1],
        "unstack": lambda m, x: m.unstack(x, axis=1)[3],
        "tile": lambda m, x: m.tile(x, (2, 1, 1, 3)),
        "repeat": lambda m, x: m.repeat(x, 2, 1),
        "flip": lambda m, x: m.flip(x, (0, 2)),
        "roll": lambda m, x: m.roll(m.roll(x, -7, 1), 3),
        "pad": lambda m, x: m.pad(x, [(1, 0), (0, 0), (2, 3)]),
        "tril and triu": lambda m, x: m.tril(x, 1) + 2 * m.triu(x, -2),
        "diagonal": lambda m, x: m.diagonal(x, -1, 2, 0),
        "eye": lambda m, x: x * m.eye(5, 6, 1, dtype=x.dtype),
        "arange": lambda m, x: x * m.arange(8, -4, -2, dtype=x.dtype),
        "linspace": lambda m, x: x * m.linspace(-1, 2, 6, dtype=x.dtype),
        "full": lambda m, x: x * m.full((5, 1), 2.5, x.dtype) + m.ones(6, x.dtype) + m.zeros((), x.dtype),
        "slices": lambda m, x: x[1:, ::-2, None, -4:100:3],
        "integers and ellipsis": lambda m, x: x[-1, ..., 2],
        "index arrays": lambda m, x: x[:, [0, 0, -1], [[1], [4]]],
        "index arrays apart": lambda m, x: x[2, :, [5, 1, 5]],
        "mask": lambda m, x: x[:, np.array([True, False, True, True, False])],
    }
    for name, expression in expressions.items():
        yield like_numpy(name, expression, floats(4, 5, 6))


def _indexing() -> Iterator[Case]:
    x = floats(4, 5, 6)
    yield like_numpy("take", lambda m, x, i: m.take(x, i, 1), x, integers((3, 7), -5, 5))
    yield like_numpy("take rows", lambda m, x, i: m.take(x, i, 0), floats(50, 33), integers((200,), 0, 50))
    yield like_numpy(
        "take_along_axis", lambda m, x, i: m.take_along_axis(x, i, 1), x, integers((4, 8, 1), -5, 5, "int64")
    )
    for reduction, ufunc in [
        (None, None),
        ("add", np.add),
        ("mul", np.multiply),
        ("max", np.maximum),
        ("min", np.minimum),
    ]:
        yield case(
            f"scatter_update {reduction}",
            lambda x, i, u, how=reduction: sk.scatter_update(x, i, u, how),
            lambda x, i, u, how=ufunc: _scattered(how, x, i, u),
            x,
            integers((30, 2), -4, 4),
            floats(30, 6),
        )
    start = integers((3,), 0, 3)
    yield case(
        "dynamic_slice",
        lambda x, s: sk.dynamic_slice(x, s, (2, 3, 1)),
        lambda x, s: x[s[0] :, s[1] :, s[2] :][:2, :3, :1],
        x,
        start,
    )
    yield case(
        "dynamic_update",
        sk.dynamic_update,
        lambda x, s, block: _scattered(None, x, np.argwhere(np.ones_like(block)) + s, block.ravel()),
        x,
        start,
        floats(2, 3, 1),
    )


def _reductions() -> Iterator[Case]:
    x = floats(4, 5, 6)
    for name in ("sum", "prod", "max", "min", "mean", "var"):
        for axis in (None, 1, (0, 2)):
            values = Input(x.shape, 0.8, 1.2) if name == "prod" else x
            yield like_numpy(
                f"{name} over {axis}", lambda m, x, f=name, a=axis: getattr(m, f)(x, axis=a), values
            )
    for shape, axis in [((3, 5001), 1), ((1300, 83), 0), ((2, 70, 600), 1), ((0, 4), 0), ((70001,), 0)]:
        yield like_numpy(
            f"sum of {shape}", lambda m, x, a=axis: m.sum(x, axis=a, keepdims=True), Input(shape, 0, 1)
        )
    for name in ("argmax", "argmin", "cumsum", "cumprod", "sort", "argsort"):
        for along in (0, -1):
            yield like_numpy(
                f"{name} along {along}", lambda m, x, f=name, a=along: getattr(m, f)(x, axis=a), x
            )
    ties = integers((9, 300), 0, 4, "uint8")
    yield like_numpy("argmax of ties", lambda m, x: m.argmax(x, axis=1), ties)
    yield case("argsort of ties", sk.argsort, lambda x: np.argsort(x, stable=True), ties)
    yield like_numpy("sum of bytes", lambda m, x: m.sum(x, axis=1), ties)
    yield like_numpy(
        "prod with a zero", lambda m, x: m.prod(x + m.eye(4, 4, dtype=x.dtype) * -x, axis=1), floats(4, 4)
    )
    for name in ("all", "any"):
        yield like_numpy(name, lambda m, x, f=name: getattr(m, f)(x, axis=1), integers((40, 2), 0, 2, "bool"))
    yield case("logsumexp", lambda x: sk.logsumexp(x, 1), lambda x: np.log(np.exp(x).sum(1)), x)
    yield case("top_k values", lambda x: sk.top_k(x, 2)[0], lambda x: -np.sort(-x)[..., :2], x)
    yield case(
        "top_k of ties", lambda x: sk.top_k(x, 9)[1], lambda x: np.argsort(9 - x, stable=True)[:, :9], ties
    )


def _products() -> Iterator[Case]:
    for a, b in [
        ((7, 5), (5, 3)),
        ((32, 300), (300, 130)),
        ((70, 9), (9, 1)),
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 4), (4, 6)),
        ((2, 1, 3, 4), (5, 4, 17)),
        ((3, 0), (0, 2)),
    ]:
        yield named("matmul", Input(a, -1, 1), Input(b, -1, 1), label=f" {a} by {b}")
    yield named("matmul", integers((4, 9), -9, 9), integers((9, 5), -9, 9), label=" int32")
    yield like_numpy(
        "dense layer",
        lambda m, x, w, b: m.tanh(x @ w + b),
        floats(33, 5),
        Input((5, 70), -0.3, 0.3),
        floats(70),
    )
    yield named("dot", floats(2, 3, 4), floats(5, 4, 2))
    yield named("outer", floats(2, 3), floats(4))
    yield named("tensordot", floats(2, 3, 4), floats(3, 4, 5))
    equations: list[tuple[str, list[tuple[int, ...]]]] = [
        ("abc,cde->abde", [(2, 3, 4), (4, 5, 2)]),
        ("aecd,abcd->acbe", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->ik", [(3, 3, 2), (4,)]),
    ]
    for subscripts, shapes in equations:
        yield like_numpy(
            f"einsum {subscripts}",
            lambda m, *x, s=subscripts: m.einsum(s, *x),
            *(Input(s, -1, 1) for s in shapes),
        )


def _losses() -> Iterator[Case]:
    for shape, axis in [((32, 10), -1), ((3, 700), -1), ((4, 5, 6), 1)]:
        x = Input(shape, -6, 6)
        yield case(
            f"softmax of {shape}",
            lambda x, a=axis: sk.softmax(x, a),
            lambda x, a=axis: np.exp(_log_softmax(x, a)),
            x,
        )
        yield case(
            f"log_softmax of {shape}",
            lambda x, a=axis: sk.log_softmax(x, a),
            lambda x, a=axis: _log_softmax(x, a),
            x,
        )
    logits, labels, shares = Input((70, 10), -6, 6), integers((70,), 0, 10), Input((70, 10), 0, 1)
    yield case(
        "one_hot", lambda y: sk.one_hot(y, 10, 0, "int32"), lambda y: np.eye(10, dtype=int)[y].T, labels
    )
    yield named("sparse_cross_entropy", logits, labels, reference=lambda x, y: -_log_softmax(x)[range(70), y])
    yield named("cross_entropy", logits, shares, reference=lambda x, t: -(t * _log_softmax(x)).sum(-1))
    yield named("binary_cross_entropy", logits, shares, reference=lambda x, t: np.logaddexp(x, 0) - x * t)


def _searching() -> Iterator[Case]:
    values = integers((60,), 0, 20)
    yield named("isin", values, integers((7,), 0, 20))
    yield case(
        "bincount", lambda x, w: sk.bincount(x, w, 20), lambda x, w: np.bincount(x, w, 20), values, floats(60)
    )
    yield case(
        "searchsorted",
        lambda a, x: parts.searchsorted(sk.sort(a), x, True),
        lambda a, x: np.searchsorted(np.sort(a), x, "right"),
        integers((13,), 0, 20),
        values,
    )
    yield case(
        "unique",
        lambda x: parts.unique(x, 30)[2],
        lambda x: np.unique(x, axis=0, return_inverse=True)[1],
        integers((30, 2), 0, 4),
    )
    yield case(
        "quantile",
        lambda x: parts.quantile(x, [0.25, 0.875], (0, 2), False, parts.Between.LINEAR, False),
        lambda x: np.quantile(x, [0.25, 0.875], (0, 2)),
        floats(4, 5, 6),
    )
    widths = [(2, 7), (0, 3)]
    for mode, border in {
        "edge": "NEAREST",
        "wrap": "WRAP",
        "reflect": "MIRROR",
        "symmetric": "SYMMETRIC",
    }.items():
        yield case(
            f"pad {mode}",
            lambda x, b=border: parts.extend(x, widths, parts.Border[b]),
            lambda x, m=mode: np.pad(x, widths, m),
            floats(4, 5),
        )
    yield case(
        "view", lambda x: parts.view(x, "int16"), lambda x: x.view("int16"), integers((3, 4), -99999, 99999)
    )


def _fourier() -> Iterator[Case]:
    def halves(z: Any) -> Any:
        return np.stack([z.real, z.imag])

    for method, length in {"in one product": 30, "in stages": 400, "of a prime length": 67}.items():
        yield case(
            f"fft {method}",
            lambda a, b: sk.stack(parts.fft(a, b)),
            lambda a, b: halves(np.fft.fft(a + 1j * b)),
            floats(2, 3, length),
            floats(2, 3, length),
        )
    yield case(
        "inverse fft of real numbers",
        lambda a: sk.stack(parts.fft(a, None, inverse=True)),
        lambda a: halves(np.fft.ifft(a, norm="forward")),
        floats(3, 128),
    )


CASES = (
    *_unary(),
    *_binary(),
    *_shaping(),
    *_indexing(),
    *_reductions(),
    *_products(),
    *_losses(),
    *_searching(),
    *_fourier(),
    *NETWORK_CASES,
    *RECURRENT_CASES,
)
