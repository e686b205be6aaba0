"""Runs one op case on the current device."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import stoker as sk
from stoker._tools.selftest.case import Case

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


class _Trial:
    """A case with its inputs drawn."""

    def __init__(self, case: Case, dtype: str) -> None:
        self.case, self.dtype = case, dtype
        self.random = np.random.default_rng(zlib.crc32(case.name.encode()))
        self.inputs = _draw_inputs(case, self.random)
        self.arrays = [
            sk.array(x, spec.dtype or dtype) for x, spec in zip(self.inputs, case.inputs, strict=True)
        ]
        self.expected = np.asarray(case.reference(*self.inputs))
        self.weights = self.random.normal(size=self.expected.shape)
        has_gradient = self.expected.dtype.kind == "f"
        self.varying = [i for i, spec in enumerate(case.inputs) if has_gradient and spec.dtype is None]

    def floats_of(self, values: Sequence[Any]) -> list[Any]:
        return [values[i] for i in self.varying]

    def weighted(self, function: Callable[..., Any], fixed: Sequence[Any], floats: Sequence[Any]) -> Any:
        replaced = dict(zip(self.varying, floats, strict=True))
        return function(*(replaced.get(i, x) for i, x in enumerate(fixed))) * self.weights

    def gradient(self, floats: Sequence[Any]) -> Any:
        if not floats:
            return []
        return sk.grad(lambda x: sk.sum(self.weighted(self.case.function, self.arrays, x)))(floats)

    def compare_gradient(self, found: Sequence[Any], reference: Callable[[Any], Any]) -> None:
        _compare_gradient(found, reference, self.floats_of(self.inputs), self.dtype, self.random)


def check_compiled(case: Case, dtype: str = "float32") -> None:
    """Holds the value and the gradients, from one program, to NumPy. Raises AssertionError."""
    trial = _Trial(case, dtype)
    value, gradients = sk.compile(lambda *x: (case.function(*x), trial.gradient(trial.floats_of(x))))(
        *trial.arrays
    )
    _compare(value, trial.expected, dtype)
    trial.compare_gradient(gradients, lambda floats: trial.weighted(case.reference, trial.inputs, floats))


def check_uncompiled(case: Case, dtype: str = "float32") -> None:
    """Holds the value to NumPy when each operation runs as it is called."""
    trial = _Trial(case, dtype)
    _compare(case.function(*trial.arrays), trial.expected, dtype)


def check_second_derivative(case: Case) -> None:
    """In float64, where differences of a gradient are accurate enough to compare with."""
    trial = _Trial(case, "float64")
    if trial.varying:
        along = trial.random.normal(size=trial.inputs[trial.varying[0]].shape)
        gradient = sk.compile(trial.gradient)
        second = sk.grad(lambda floats: sk.sum(gradient(floats)[0] * along))(trial.floats_of(trial.arrays))
        trial.compare_gradient(
            second, lambda floats: gradient([sk.array(x, "float64") for x in floats])[0].numpy() * along
        )
