"""Op cases for convolution, pooling and attention, with references that are plain loops."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stoker._core import parts
from stoker._tools.selftest.case import Case, Input, case, integers

_VALID, _SAME = parts.Padding.VALID, parts.Padding.SAME


def _taps(x: Any, size: Sequence[int], stride: int, gap: int, padding: parts.Padding, fill: float = 0) -> Any:
    """What each tap of the window sees: [taps, batch, places..., channels]."""
    spans = [(extent - 1) * gap + 1 for extent in size]
    if padding is _SAME:
        totals = [
            max((n - 1) // stride * stride + s - n, 0) for n, s in zip(x.shape[1:-1], spans, strict=True)
        ]
        x = np.pad(x, [(0, 0), *((t // 2, t - t // 2) for t in totals), (0, 0)], constant_values=fill)
    room = [n - span + 1 for n, span in zip(x.shape[1:-1], spans, strict=True)]
    corners = [
        [slice(i * gap, i * gap + n, stride) for i, n in zip(tap, room, strict=True)]
        for tap in np.ndindex(*size)
    ]
    return np.stack([x[(slice(None), *corner)] for corner in corners])


def _conv(x: Any, kernel: Any, strides: int, dilations: int, padding: parts.Padding) -> Any:
    *size, depth, filters = kernel.shape
    taps = _taps(x, size, strides, dilations, padding)
    groups = x.shape[-1] // depth
    grouped = taps.reshape(len(taps), -1, groups, depth)
    result = np.einsum("tpgc,tcgf->pgf", grouped, kernel.reshape(-1, depth, groups, filters // groups))
    return result.reshape(*taps.shape[1:-1], filters)


def _conv_transpose(x: Any, kernel: Any) -> Any:
    """With stride 2, and the first row cropped."""
    result = np.zeros((len(x), 2 * x.shape[1] + 3, 2 * x.shape[2] + 3, kernel.shape[2]))
    for i, j in np.ndindex(kernel.shape[:2]):
        result[:, i : i + 2 * x.shape[1] : 2, j : j + 2 * x.shape[2] : 2] += x @ kernel[i, j].T
    return result[:, 1:10, :11]


def _convolutions() -> Iterator[Case]:
    table = {
        "1D": ((3, 40, 5), (4, 5, 7), 1, 1, _SAME),
        "2D": ((2, 9, 10, 19), (3, 3, 19, 37), 1, 1, _VALID),
        "of one channel": ((3, 12, 11, 1), (3, 3, 1, 32), 1, 1, _VALID),
        "pointwise": ((2, 5, 6, 8), (1, 1, 8, 3), 2, 1, _SAME),
        "strided": ((2, 11, 10, 3), (3, 2, 3, 5), 3, 1, _SAME),
        "dilated": ((2, 11, 9, 2), (3, 2, 2, 4), 1, 2, _SAME),
        "strided and dilated": ((1, 17, 2), (3, 2, 3), 2, 3, _VALID),
        "grouped": ((2, 7, 6, 6), (2, 3, 2, 12), 2, 1, _VALID),
        "depthwise": ((2, 8, 7, 21), (3, 3, 1, 21), 2, 1, _SAME),
        "3D": ((2, 5, 4, 6, 2), (2, 3, 2, 2, 3), 1, 1, _SAME),
    }
    for name, (x, kernel, strides, dilations, padding) in table.items():
        options: dict[str, Any] = {"strides": strides, "dilations": dilations, "padding": padding}
        functions = functools.partial(parts.conv, **options), functools.partial(_conv, **options)
        yield case(f"conv {name}", *functions, Input(x, -1, 1), Input(kernel, -1, 1))
    yield case(
        "conv_transpose",
        lambda x, kernel: parts.conv_transpose(x, kernel, (9, 11), (1, 0), 2, 1),
        _conv_transpose,
        Input((2, 4, 5, 3), -1, 1),
        Input((3, 3, 6, 3), -1, 1),
    )


def _pools() -> Iterator[Case]:
    for shape, size, stride, padding in [
        ((2, 9, 8, 35), (2, 2), 2, _VALID),
        ((2, 7, 8, 3), (3, 3), 2, _SAME),
        ((3, 11, 2), (4,), 1, _SAME),
    ]:
        for averages, reduce in ((False, np.nanmax), (True, np.nanmean)):
            yield case(
                f"{'average' if averages else 'max'} pool of {shape}",
                functools.partial(parts.pool, size=size, strides=stride, padding=padding, averages=averages),
                lambda x, f=reduce, o=(size, stride, 1, padding, np.nan): f(_taps(x, *o), 0),
                Input(shape),
            )
    bounds = ((0, 3), (2, 5), (4, 7))
    for name, reduce in (("max", np.max), ("average", np.mean)):
        yield case(
            f"adaptive {name} pool",
            functools.partial(getattr(parts, f"adaptive_{name}_pool"), space=3),
            lambda x, f=reduce: np.stack([f(x[:, a:b], 1) for a, b in bounds], 1),
            Input((2, 7, 4)),
        )


def _attention(
    query: Any, key: Any, value: Any, bias: Any = 0, mask: Any = True, is_causal: bool = False
) -> Any:
    key, value = (np.repeat(x, query.shape[2] // x.shape[2], 2) for x in (key, value))
    scores = np.einsum("bqhw,bkhw->bhqk", query, key) / np.sqrt(query.shape[3]) + bias
    weights = np.exp(scores) * mask * (np.tri(*scores.shape[2:]) if is_causal else 1)
    return np.einsum("bhqk,bkhw->bqhw", weights / weights.sum(-1, keepdims=True), value)


def _attentions() -> Iterator[Case]:
    def inputs(queries: int, keys: int, heads: int, width: int, value_width: int) -> list[Input]:
        shapes = [(2, queries, 2, width), (2, keys, heads, width), (2, keys, heads, value_width)]
        return [Input(shape, -1.5, 1.5) for shape in shapes]

    yield case("attention", parts.attention, _attention, *inputs(9, 13, 2, 8, 5))
    yield case("attention over several blocks", parts.attention, _attention, *inputs(70, 150, 1, 16, 16))
    causal = (functools.partial(f, is_causal=True) for f in (parts.attention, _attention))
    yield Case("causal attention", next(causal), next(causal), tuple(inputs(70, 70, 2, 4, 4)))
    yield case(
        "attention with a bias and a mask",
        parts.attention,
        _attention,
        *inputs(6, 40, 2, 8, 8),
        Input((1, 2, 6, 40), -1, 1),
        integers((2, 1, 1, 40), 0, 2, "bool"),
    )


NETWORK_CASES = (*_convolutions(), *_pools(), *_attentions())
