"""Runs one op case on the current device."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import stoker as sk
from stoker._selftest.op_cases import Case

# Errors allowed, relative to the value plus the result's typical size.
_TOLERANCE = {"float32": 4e-6, "float64": 1e-13}
# Errors allowed in a directional derivative, relative to the sum of the sizes of its terms.
_GRADIENT_TOLERANCE = {"float32": 4e-6, "float64": 1e-7}
_STEP = 1e-6


def _draw_inputs(case: Case, random: np.random.Generator) -> list[np.ndarray]:
    """Floats are float64, but exact in float32, so that both precisions see the same numbers."""
    return [
        random.integers(int(x.low), int(x.high), x.shape).astype(x.dtype)
        if x.dtype
        else random.uniform(x.low, x.high, x.shape).astype("float32").astype("float64")
        for x in case.inputs
    ]


def _compare(found: sk.Array, expected: np.ndarray, dtype: str) -> None:
    if found.shape != expected.shape:
        raise AssertionError(f"the shape is {found.shape}, not {expected.shape}")
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
        return
    if found.dtype != dtype:
        raise AssertionError(f"the dtype is {found.dtype}, not {dtype}")
    typical = float(np.abs(expected).mean()) if expected.size else 0
    np.testing.assert_allclose(
        found.numpy(), expected, rtol=_TOLERANCE[dtype], atol=_TOLERANCE[dtype] * typical
    )


def _compare_gradient(
    found: Sequence[Any],
    reference: Callable[[Any], Any],
    at: list[np.ndarray],
    dtype: str,
    random: np.random.Generator,
) -> None:
    """Against central differences of the sum of `reference`, one input and one direction at a time."""
    for i, gradient in enumerate(found):
        if gradient.shape != at[i].shape:
            raise AssertionError(f"gradient {i} has shape {gradient.shape}, not {at[i].shape}")
        for _ in range(3):
            direction = random.normal(size=at[i].shape)
            after, before = (
                reference([*at[:i], at[i] + side * _STEP * direction, *at[i + 1 :]]) for side in (1, -1)
            )
            expected = np.sum(after - before) / (2 * _STEP)
            terms = np.asarray(gradient, "float64") * direction
            if not abs(terms.sum() - expected) <= _GRADIENT_TOLERANCE[dtype] * (np.abs(terms).sum() + 1):
                raise AssertionError(
                    f"gradient {i} gives the slope {terms.sum()}, but finite differences {expected}"
                )


def check(case: Case, dtype: str = "float32") -> None:
    """Holds the values, run at once and compiled, and the gradients to NumPy. Raises AssertionError.

    In float64, where differences of a gradient are accurate enough, it checks second derivatives too.
    """
    random = np.random.default_rng(zlib.crc32(case.name.encode()))
    inputs = _draw_inputs(case, random)
    arrays = [sk.array(x, spec.dtype or dtype) for x, spec in zip(inputs, case.inputs, strict=True)]
    expected = np.asarray(case.reference(*inputs))
    _compare(case.function(*arrays), expected, dtype)
    _compare(sk.compile(case.function)(*arrays), expected, dtype)

    varying = [i for i, spec in enumerate(case.inputs) if spec.dtype is None]
    if expected.dtype.kind != "f" or not varying:
        return

    def call(function: Callable[..., Any], fixed: Sequence[Any], floats: Sequence[Any]) -> Any:
        return function(*(floats[varying.index(i)] if i in varying else x for i, x in enumerate(fixed)))

    weights = random.normal(size=expected.shape)
    at, point = [inputs[i] for i in varying], [arrays[i] for i in varying]
    gradient = sk.compile(sk.grad(lambda floats: sk.sum(call(case.function, arrays, floats) * weights)))
    _compare_gradient(
        gradient(point), lambda floats: call(case.reference, inputs, floats) * weights, at, dtype, random
    )

    if dtype == "float64":
        along = random.normal(size=at[0].shape)
        second = sk.grad(lambda floats: sk.sum(gradient(floats)[0] * along))(point)
        _compare_gradient(
            second,
            lambda floats: gradient([sk.array(x, dtype) for x in floats])[0].numpy() * along,
            at,
            dtype,
            random,
        )
