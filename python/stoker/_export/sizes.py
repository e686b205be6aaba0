"""Numbers that follow from the sizes of the free axes."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

FORMULAS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "multiply": np.multiply,
    "divide": np.divide,
    "floor_divide": np.floor_divide,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
}
_RUN, _LARGE, _LARGEST = 512, 64, 1 << 24


class Size:
    """A formula, with its values at many sizes that the model takes. Two that agree on all are equal."""

    def __init__(self, kind: str, operands: "Sequence[Size | float]", samples: np.ndarray) -> None:
        self.kind, self.operands, self.samples = kind, operands, samples + 0.0  # which leaves no -0
        self._hash = hash(self.samples.tobytes())

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._hash == other._hash

    def __add__(self, other: "Extent") -> "Extent":
        return self if other == 0 else combine("add", self, other)

    def __mul__(self, other: "Extent") -> "Extent":
        return self if other == 1 else combine("multiply", self, other)

    def __floordiv__(self, other: int) -> "Extent":
        return self if other == 1 else combine("floor_divide", self, other)

    def __sub__(self, other: "Extent") -> "Extent":
        return self + other * -1

    def __rsub__(self, other: int) -> "Extent":
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__


Extent = int | Size
Shape = tuple[Extent, ...]


def samples(x: Size | float) -> np.ndarray:
    return x.samples if isinstance(x, Size) else np.asarray(x)


def least(x: Extent) -> int:
    return int(x.samples.min()) if isinstance(x, Size) else x


def most(x: Extent) -> int:
    return int(x.samples.max()) if isinstance(x, Size) else x


def plain(number: float) -> Any:
    return int(number) if math.isfinite(number) and number == int(number) else float(number)


def _unless_fixed(kind: str, operands: Sequence[Size | float], values: np.ndarray) -> Any:
    return plain(values.flat[0]) if np.all(values == values.flat[0]) else Size(kind, operands, values)


def combine(kind: str, *operands: Size | float) -> Any:
    """A Size, or a number if it is the same at all sizes."""
    with np.errstate(all="ignore"):
        return _unless_fixed(kind, operands, np.asarray(FORMULAS[kind](*map(samples, operands))))


def product(extents: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total = total * extent
    return total


def fixed(extents: Sequence[Extent]) -> list[int] | None:
    numbers = [n for n in extents if isinstance(n, int)]
    return numbers if len(numbers) == len(extents) else None


def with_extent(shape: Shape, axis: int, *extents: Extent) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def free_axes(ranges: Sequence[tuple[int, int]], steps: Sequence[int]) -> list[Extent]:
    """Sampled from their least sizes on, and far beyond for one axis at a time, so products stay exact."""
    random = np.random.default_rng(0)
    count = _RUN + _LARGE * len(ranges)
    axes = []
    for axis, ((low, high), step) in enumerate(zip(ranges, steps, strict=True)):
        spare = (max(min(high, _LARGEST), low) - low) // step
        counts = np.concatenate([[0], random.permutation(count) % min(spare + 1, _RUN)]).astype("float64")
        counts[1 : 1 + _RUN] = random.permutation(_RUN) % (spare + 1)
        first = 1 + _RUN + _LARGE * axis
        counts[first : first + _LARGE] = np.rint(np.geomspace(1, spare + 1, _LARGE)) - 1
        axes.append(_unless_fixed("axis", [axis], low + step * counts))
    return axes
