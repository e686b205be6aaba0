"""The inputs and outputs of an exported function, and users' data made to fit them."""

import json
from collections.abc import Mapping
from typing import Any

import ml_dtypes  # noqa: F401 (gives NumPy the narrow floats' names)
import numpy as np

from stoker._arrays import nests
from stoker._arrays.units import columns
from stoker._core import serving


def describe(function: serving.Function, inputs: str, outputs: str) -> list[str]:
    """A line for each input and output, under those headings, and for each axis that has limits."""
    rows = []
    for heading, ports in ((inputs, function.inputs), (outputs, function.outputs)):
        for i, port in enumerate(ports):
            extents = [
                function.axes[axis] if axis >= 0 else "?" if extent < 0 else str(extent)
                for extent, axis in zip(port.shape, port.axes, strict=True)
            ]
            name = port.name if port.name.isprintable() else repr(port.name)
            rows.append([heading if i == 0 else "", name, port.dtype, f"({', '.join(extents)})"])
    limits = [(name, function.limits(axis)) for axis, name in enumerate(function.axes)]
    return columns(rows, "<<<<") + [f"The axis {name!r} must be {limit}." for name, limit in limits if limit]


def _converted(values: np.ndarray, dtype: np.dtype[Any], name: str) -> np.ndarray:
    if values.dtype == object:
        values = np.array(values.tolist())
    if values.dtype.kind not in "biufcV" or (values.dtype.kind == "c" and dtype.kind != "c"):
        raise TypeError(f"The input {name!r} takes {dtype}, but was given {values.dtype}. Convert it first.")
    if dtype.kind not in "biu":
        # Keras, too, reaches a narrower float by way of float32.
        return values.astype("float32" if dtype.itemsize < 4 else dtype).astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        whole = values.astype(dtype)
    if (changed := whole != values).any():
        raise ValueError(
            f"The input {name!r} takes {dtype}, which cannot hold {values[changed][0]}. "
            "Round or renumber the values first."
        )
    return whole


class Inputs:
    """Those of one argument of a function: x, y or sample_weight."""

    def __init__(self, ports: list[serving.Port], nest: str, argument: str) -> None:
        self._nest, self._argument = json.loads(nest), argument
        self._places = nests.places_in(self._nest)
        own = [ports[place] for place in self._places]
        self._names = [port.name for port in own]
        self._kinds = [(port.name, np.dtype(port.dtype), port.shape) for port in own]

    def __call__(self, given: Any) -> list[np.ndarray]:
        if (given is None) != (not self._names):
            raise ValueError(
                f"This model needs {self._argument}."
                if given is None
                else f"This model was exported without {self._argument}. Export it with a signature for that."
            )
        return [self._fitted(x, *kind) for x, kind in zip(self._listed(given), self._kinds, strict=True)]

    def _listed(self, given: Any) -> list[Any]:
        if given is None:
            return []
        if isinstance(given, Mapping):
            if all(name in given for name in self._names):
                return [given[name] for name in self._names]
        elif len(self._names) == 1:
            is_wrapped = isinstance(given, list | tuple) and len(given) == 1 and hasattr(given[0], "shape")
            return [given[0] if is_wrapped and len(given[0].shape) == len(self._kinds[0][2]) else given]
        if isinstance(self._nest, dict) and (found := nests.matched(self._nest, given)) is not None:
            return [found[place] for place in self._places]
        if isinstance(given, list | tuple) and len(given) == len(self._names):
            return list(given)
        kind = f"the keys {list(given)}" if isinstance(given, Mapping) else f"a {type(given).__name__}"
        raise ValueError(
            f"{self._argument} must hold {self._names}, as a dict or in that order, but "
            + (f"has {len(given)} arrays." if isinstance(given, list | tuple) else f"it is {kind}.")
        )

    @staticmethod
    def _fitted(given: Any, name: str, dtype: np.dtype[Any], shape: list[int]) -> np.ndarray:
        if given is None:
            raise ValueError(
                f"The input {name!r} is None, and a file has no optional inputs. To do without it, export "
                "with None in its place in input_signature."
            )
        if type(given) is not np.ndarray:
            if np.ma.is_masked(given):
                raise ValueError(
                    f"The input {name!r} has masked entries. Fill them first, with .filled(value)."
                )
            given = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        # As in Keras, a last axis of 1 may be there or not.
        if given.ndim == len(shape) - 1 > 0 and shape[-1] == 1:
            given = given[..., np.newaxis]
        elif given.ndim == len(shape) + 1 and given.shape[-1] == 1:
            given = given[..., 0]
        fitted: np.ndarray = given if given.dtype == dtype else _converted(given, dtype, name)
        return fitted
