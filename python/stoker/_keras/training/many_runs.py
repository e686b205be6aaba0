"""Independent models, trained at once."""

import copy
import dataclasses
import functools
import queue
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.progress import Progress
from stoker._arrays.streams import Stream
from stoker._keras.feeding.array_data import ArrayData, is_array_data, to_array_data
from stoker._keras.feeding.window_sources import is_native
from stoker._keras.training.epochs import Advance, NativeCallback
from stoker._keras.training.loop import Loop

_STREAMS_ON_A_GPU = 4
_PATHS = ("filepath", "filename", "backup_dir", "log_dir", "folder", "directory")


class _Run(NativeCallback):
    """One model's call of fit, and how far it has come."""

    def __init__(self, model: Any, stop: threading.Event) -> None:
        super().__init__()
        self.set_model(model)
        self.arguments: dict[str, Any] = {}
        self.outcome: Any = None
        self.share = 0.0
        self._stop = stop

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._steps = epoch, 0

    def _advance(self, loop: Loop, steps: int, advance: Advance) -> int:
        self._steps += (done := advance(steps))
        self.share = (self._epoch + self._steps / self.params["steps"]) / self.params["epochs"]
        if self._stop.is_set():
            self.model.stop_training = True
        return done

    def build(self) -> None:
        self.model._prepare_to_fit(self.arguments["x"], self.arguments.get("batch_size"))

    def fit(self, device: str, threads: int) -> Any:
        with Stream(device) as stream:
            history = _core.with_own_team(threads, lambda: self.model.fit(**self.arguments))
            stream.synchronize()
        return history

    def attempt(self, action: Callable[[], Any]) -> None:
        try:
            self.outcome = action()
        except Exception as error:
            self.outcome = error


def _require_independent(models: Sequence[Any]) -> None:
    owners: dict[int, int] = {}
    for number, model in enumerate(models):
        if not hasattr(model, "_prepare_to_fit"):
            raise TypeError(f"fit_many: models[{number}] is a {type(model).__name__}, not a Keras model.")
        written = (
            model,
            getattr(model, "optimizer", None),
            *model.trainable_weights,
            *model.metrics_variables,
        )
        for part in written:
            if part is not None and owners.setdefault(id(part), number) != number:
                raise ValueError(
                    f"fit_many: models {owners[id(part)]} and {number} share {part.name!r}, which both would "
                    "change. Make each model, with its optimizer and metrics, afresh."
                )


def _callbacks_for(number: int, count: int, given: Any) -> list[Any]:
    if callable(given):
        return list(given(number))
    for callback in given or []:
        if count > 1 and any(getattr(callback, name, None) for name in _PATHS):
            raise ValueError(
                f"fit_many: every model would write over the files of one {type(callback).__name__}. Pass a "
                "function from a model's number to its list: callbacks=lambda i: [...]."
            )
    return [copy.deepcopy(callback) for callback in given or []]


def _row_numbers(given: Any, total: int) -> np.ndarray:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (total,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or rows.size == 0 or rows.dtype.kind not in "iu":
        raise ValueError(
            f"fit_many: a model's rows are {rows.dtype} {rows.shape}. Give at least one row number, or a "
            f"mask of {total} booleans."
        )
    if rows.min() < -total or rows.max() >= total:
        raise ValueError(f"fit_many: rows run from {rows.min()} to {rows.max()}, but the data has {total}.")
    return rows.astype(np.int64) % total


class _SharedArrays:
    """The data, converted once, and each model's view of it."""

    def __init__(self, model: Any, x: Any, y: Any, arguments: dict[str, Any]) -> None:
        weight, by_class = arguments.pop("sample_weight", None), arguments.pop("class_weight", None)
        self._split = arguments.pop("validation_split", 0)
        data = to_array_data(model, x, y, weight).on_host()
        self._training = self._held_out = (
            data.ready_for_shuffling() if arguments.get("shuffle", True) else data
        ).shared()
        if by_class is not None:  # for training only
            weighted = to_array_data(model, x, y, weight, by_class).shared()
            self._training = dataclasses.replace(
                weighted, columns=[*self._held_out.columns, weighted.columns[-1]]
            )
        validation = unpack_x_y_sample_weight(arguments.get("validation_data"))
        if validation[0] is not None:
            self._split = 0
            if is_array_data(validation[0]):
                arguments["validation_data"] = to_array_data(model, *validation).on_host().shared()

    def for_model(self, rows: Any) -> dict[str, ArrayData]:
        total = self._training.rows
        if isinstance(rows, tuple | list) and len(rows) == 2 and np.ndim(rows[0]) == 1:
            training, held_out = (_row_numbers(part, total) for part in rows)
            return {"x": self._training.at(training), "validation_data": self._held_out.at(held_out)}
        if not self._split:
            return {"x": self._training if rows is None else self._training.at(_row_numbers(rows, total))}
        chosen = np.arange(total) if rows is None else _row_numbers(rows, total)
        cut = self._training.at(chosen).validation_cut(self._split)
        return {"x": self._training.at(chosen[:cut]), "validation_data": self._held_out.at(chosen[cut:])}


def _own_copy(data: Any, shared: dict[int, Any]) -> Any:
    """Of Windows, which count their epochs."""
    if data is None or is_array_data(unpack_x_y_sample_weight(data)[0]):
        return data
    if not is_native(data):
        raise TypeError(
            f"fit_many takes arrays or sk.data.Windows, which models can read at once, but was given a "
            f"{type(data).__name__}. Collect its batches into arrays, or call fit for each model."
        )
    own = copy.copy(data)
    own._device_copies = shared.setdefault(id(data), [_core.DeviceCopies() for _ in data._windows])
    return own


def _work(waiting: "queue.SimpleQueue[_Run]", device: str, threads: int, stop: threading.Event) -> None:
    def check() -> None:
        if stop.is_set():
            raise InterruptedError("fit_many was stopped inside a while_loop.")

    while not stop.is_set():
        try:
            run = waiting.get_nowait()
        except queue.Empty:
            return

        fit = functools.partial(run.fit, device, threads)
        _core.run_interruptibly(functools.partial(run.attempt, fit), check)
        run.share = 1


def _train(runs: list[_Run], devices: list[str], is_verbose: bool, stop: threading.Event) -> None:
    waiting: queue.SimpleQueue[_Run] = queue.SimpleQueue()
    for run in runs:
        if run.outcome is None:
            waiting.put(run)
    threads = _core.settings().threads
    places = {device: threads if device == "cpu" else _STREAMS_ON_A_GPU for device in devices}
    seats = [d for turn in range(max(places.values())) for d in devices if turn < places[d]][
        : waiting.qsize()
    ]
    team = threads // max(seats.count("cpu"), 1)
    workers = [threading.Thread(target=_work, args=(waiting, device, team, stop)) for device in seats]

    def tally() -> str:
        failed = sum(isinstance(run.outcome, Exception) for run in runs)
        done = sum(run.outcome is not None for run in runs) - failed
        return f"{done} of {len(runs)} models done" + (f", {failed} failed" if failed else "")

    with Progress("fit_many", is_verbose) as progress, spans.span("the models", _core.Activity.AWAIT):
        try:
            for worker in workers:
                worker.start()
            for worker in workers:
                while worker.is_alive():
                    worker.join(0.1)
                    progress.update(sum(run.share for run in runs) / len(runs), tally())
        finally:
            stop.set()
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join()
        progress.finish(tally())


def fit_many(
    models: list[Any], x: Any, y: Any, rows: Any, devices: list[str], arguments: dict[str, Any]
) -> list[Any]:
    _require_independent(models)
    subsets = [None] * len(models) if rows is None else list(rows)
    if len(subsets) != len(models):
        raise ValueError(f"fit_many: there are {len(models)} models, but rows for {len(subsets)}.")
    if rows is not None and not is_array_data(x):
        raise TypeError("fit_many: rows picks from arrays. For Windows, call fit_many for each part.")
    if not models:
        return []
    is_verbose, callbacks = arguments.pop("verbose", "auto") != 0, arguments.pop("callbacks", None)
    arrays = _SharedArrays(models[0], x, y, arguments) if is_array_data(x) else None
    stop = threading.Event()
    runs = [_Run(model, stop) for model in models]
    copies: dict[int, Any] = {}
    for number, (run, subset) in enumerate(zip(runs, subsets, strict=True)):
        run.arguments = {
            **arguments,
            "validation_data": _own_copy(arguments.get("validation_data"), copies),
            **(arrays.for_model(subset) if arrays else {"x": _own_copy(x, copies), "y": y}),
            "callbacks": [*_callbacks_for(number, len(models), callbacks), run],
            "verbose": 0,
        }
    # Building draws seeds, so it is done in order.
    for run in runs:
        run.attempt(run.build)

    _train(runs, devices, is_verbose, stop)
    for number, run in enumerate(runs):
        if isinstance(run.outcome, Exception):
            warnings.warn(
                f"fit_many: model {number} failed, and its error stands in place of its history. "
                f"{type(run.outcome).__name__}: {run.outcome}",
                RuntimeWarning,
                stacklevel=3,
            )
    return [run.outcome for run in runs]
