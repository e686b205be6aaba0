"""Predictions as a tidy frame, beside their groups, times and true values."""

import importlib.util
import math
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from stoker._arrays.trees import arranged_like, flatten
from stoker._core import Window
from stoker._keras.feeding.frames import Field
from stoker._keras.feeding.time_series.keys import Keys
from stoker._keras.feeding.time_series.parts import Part, places_in
from stoker._keras.feeding.time_series.series import Series, last_offset

Columns = dict[str, np.ndarray]


def _library(series: Series) -> Any:
    """That of the user's frames, or else one that is installed."""
    timeline = series.timeline
    labels = [*([timeline.times.given] if timeline.times else []), *timeline.keys]
    used = [k.series.implementation for k in labels if isinstance(k, Field)] + [
        p.library for p in series.parts
    ]
    installed = (name for name in ("pandas", "polars", "pyarrow") if importlib.util.find_spec(name))
    if (library := next(filter(None, used), None) or next(installed, None)) is None:
        raise ImportError("Windows.to_frame needs pandas, Polars or PyArrow. Install one of them.")
    return library


def _for_library(keys: Keys, library: Any) -> Any:
    if isinstance(keys, Field):
        if keys.series.implementation is library:
            return nw.maybe_reset_index(keys.series).to_native()
        return keys.series.to_list()
    if keys.dtype.kind in "mM" and np.datetime_data(keys.dtype)[0] not in ("ms", "us", "ns"):
        return keys.astype(f"{keys.dtype.kind}8[us]")  # a unit that they all have
    return keys.tolist() if keys.dtype.kind in "OSUT" else keys


def _paired(series: Series, predictions: Any) -> list[tuple[Any, Part | None, np.ndarray]]:
    """Each output's name, its targets if there are any, and its values."""
    is_one_array = not isinstance(predictions, Mapping | list | tuple) or not all(
        hasattr(leaf, "shape") and leaf.shape for leaf in flatten(predictions)[0][:1]
    )
    predictions = np.asarray(predictions) if is_one_array else predictions
    y = series.nest[1] if len(series.nest) > 1 else None
    outputs, structure = flatten(arranged_like(y, predictions))
    targets, nesting = flatten(y) if y is not None else ([None] * len(outputs), structure)
    if structure.paths() != nesting.paths() and not len(outputs) == len(targets) == 1:
        raise ValueError(
            f"Windows.to_frame: the predictions have the parts {structure.paths()}, but y has "
            f"{nesting.paths()}. Nest them as y is nested."
        )
    names = [".".join(map(str, path)) for path in nesting.paths()]
    return list(zip(names, targets, map(np.asarray, outputs), strict=True))


def _plain(values: np.ndarray) -> np.ndarray:
    is_narrow = "float" in values.dtype.name and values.itemsize < 4
    return values.astype("float32") if is_narrow else values


def _long_form(
    name: str, target: Part | None, window: Window, starts: np.ndarray, found: np.ndarray
) -> Columns:
    """A row for each window, each of its target's rows, and each value in such a row."""
    labels = [None] if target is None else target.labels
    shape = (len(starts), window.length or 1, len(labels))
    outputs, spare = divmod(math.prod(found.shape[1:]), shape[1] * shape[2])
    is_transposed = found.ndim > 2 and 1 not in (shape[1], found.shape[1]) and found.shape[1] != shape[1]
    if spare or not outputs or is_transposed:
        raise ValueError(
            f"Windows.to_frame: a prediction has shape {found.shape[1:]}, but a target has {shape[1]} rows "
            f"of {shape[2]} values. Give one for each, or several along a last axis."
        )
    names = [name if len(labels) == 1 and name else f"{name}.{label}".removeprefix(".") for label in labels]
    grids = {
        "window": np.arange(len(starts))[:, None, None],
        "place": places_in(window, starts).reshape(*shape[:2], 1),
        "target": np.array(names, object),
    }
    columns = {key: np.broadcast_to(grid, shape).ravel() for key, grid in grids.items()}
    for i, values in enumerate(_plain(found).reshape(-1, outputs).T):
        columns["prediction" if outputs == 1 else f"prediction_{i}"] = np.ascontiguousarray(values)
    return columns if target is None else {**columns, "truth": _plain(target.gather(starts)).ravel()}


def _joined(pieces: list[Columns]) -> Columns:
    if len(pieces) == 1:
        return pieces[0]
    names = sorted(
        dict.fromkeys(name for piece in pieces for name in piece), key=lambda name: name == "truth"
    )
    columns = {
        name: np.concatenate([p.get(name, np.full(len(p["place"]), np.nan, "float32")) for p in pieces])
        for name in names
    }
    turn = np.lexsort((columns["place"], columns["window"]))
    return {name: values[turn] for name, values in columns.items()}


def _group_labels(keys: list[Keys], taken: set[str]) -> list[str]:
    """Several columns keep their own names, if each has one that no other column has."""
    if len(keys) == 1:
        return ["group"]
    own = [str(k.label) for k in keys if isinstance(k, Field) and k.label not in (None, "")]
    return own if len(set(own) - taken) == len(keys) else [f"group_{i}" for i in range(len(keys))]


def to_frame(series: Series, starts: np.ndarray, kept: np.ndarray, predictions: Any) -> Any:
    """`starts` has the window of each prediction. The frame has those numbered `kept`, in that order."""
    pieces = []
    for name, target, found in _paired(series, predictions):
        if found.shape[:1] != starts.shape:
            raise ValueError(
                f"Windows.to_frame: the predictions have shape {found.shape}, but there are {len(starts)} "
                "windows. Pass what predict gives for these windows."
            )
        window = series.aim if target is None else target.window
        pieces.append(_long_form(name, target, window, starts[kept], found[kept]))
    values = _joined(pieces)
    if len(pieces) == 1 and (target is None or len(target.labels) == 1):
        del values["target"]

    timeline, library = series.timeline, _library(series)
    own, places = starts[kept][values.pop("window")], values.pop("place")
    # Without y or a Future part, a window may forecast what lies beyond the data.
    is_known = places < timeline.stretch_end(own)
    group = timeline.group_at(own)
    columns: dict[str, Keys] = {"group": group}
    if timeline.keys:
        labels = _group_labels(timeline.keys, {"forecast_time", "target_time", *values})
        columns = {label: keys[group] for label, keys in zip(labels, timeline.keys, strict=True)}
    for name, at in (
        ("forecast_time", own + last_offset(series.past)),
        ("target_time", np.where(is_known, places, own)),
    ):
        rows = timeline.rows_at(at)
        columns[name] = rows if timeline.times is None else timeline.times.given[rows]
    frame = nw.from_dict(
        {k: _for_library(v, library) for k, v in {**columns, **values}.items()}, backend=library
    )
    if not is_known.all():
        known = nw.new_series("known", is_known, backend=library)
        frame = frame.with_columns(nw.when(known).then(nw.col("target_time")).alias("target_time"))
    return frame.to_native()
