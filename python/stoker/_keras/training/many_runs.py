"""Independent models, trained at once."""

import copy
import dataclasses
import functools
import queue
import random
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import global_state
from keras.src.dtype_policies.dtype_policy import dtype_policy, set_dtype_policy
from keras.src.random.seed_generator import SeedGenerator, global_seed_generator
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.devices import device
from stoker._arrays.progress import Progress
from stoker._arrays.streams import Stream
from stoker._keras.feeding.array_data import ArrayData, is_array_data, to_array_data
from stoker._keras.feeding.float_types import FloatTypes
from stoker._keras.feeding.source import Options
from stoker._keras.feeding.window_sources import is_native
from stoker._keras.feeding.windows import Windows
from stoker._keras.ops.random import using_global_seeds
from stoker._keras.training import independence
from stoker._keras.training.epochs import Advance, NativeCallback
from stoker._keras.training.loop import Loop

_STREAMS_ON_A_GPU = 4


class _Run(NativeCallback):
    """One model's call of fit, and how far it has come."""

    def __init__(self, model: Any, stop: threading.Event) -> None:
        super().__init__()
        self.set_model(model)
        self.arguments: dict[str, Any] = {}
        self.outcome: Any = None
        self.share = 0.0
        self.seeds: Any = None  # in place of Keras' global generator
        self._policy = dtype_policy()  # each thread has its own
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
        given = self.arguments
        options = Options(
            given.get("batch_size"),
            given.get("steps_per_epoch"),
            class_weight=given.get("class_weight"),
            mode="train",
        )
        self._specs = self.model._prepare_to_fit(given["x"], options).typical_specs()

    def trace(self) -> None:
        with using_global_seeds(self.seeds):
            self.step = self.model._function("train").in_loop
            self.step.compiled(*self._specs)

    def fit(self, device: str, threads: int) -> Any:
        set_dtype_policy(self._policy)
        with Stream(device) as stream, using_global_seeds(self.seeds):
            history = _core.with_own_team(threads, lambda: self.model.fit(**self.arguments))
            stream.synchronize()
        return history

    def attempt(self, action: Callable[[], Any]) -> None:
        try:
            self.outcome = action()
        except Exception as error:
            self.outcome = error


def _callback_lists(count: int, given: Any) -> list[list[Any]]:
    if callable(given):
        lists = [list(given(number)) for number in range(count)]
    else:
        lists = [copy.deepcopy(list(given or [])) for _ in range(count)]
    independence.require_separate_callbacks(lists)
    return lists


def _trace(runs: list[_Run], first_device: str) -> Any:
    """In order, since building draws seeds. Returns the global seed, which each model starts from."""
    for run in runs:
        run.attempt(run.build)
    ready = {number: run for number, run in enumerate(runs) if run.outcome is None}
    if (usual := global_state.get_global_attribute("global_seed_generator")) is None:
        drawn = random.getstate()
        usual = SeedGenerator()
        random.setstate(drawn)
    with device(first_device):
        for run in ready.values():
            run.seeds = SeedGenerator(0, name=usual.name)
            run.seeds.state.assign(usual.state)
            run.attempt(run.trace)
    independence.require_separate_variables({n: run.step for n, run in ready.items() if run.outcome is None})
    return usual.state.numpy()


def _move_seeds_on(runs: list[_Run], start: Any) -> None:
    """As far as the first model that drew any did, so that the next call does not repeat its numbers."""
    for run in runs:
        if run.seeds is not None and not np.array_equal(run.seeds.state, start):
            global_seed_generator().state.assign(run.seeds.state)
            return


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
        self._arguments = arguments = dict(arguments)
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

    def arguments_for(self, rows: Any) -> dict[str, Any]:
        return {**self._arguments, **self._views(rows)}

    def _views(self, rows: Any) -> dict[str, ArrayData]:
        total = self._training.rows
        if isinstance(rows, tuple | list) and len(rows) == 2 and np.ndim(rows[0]) == 1:
            training, held_out = (_row_numbers(part, total) for part in rows)
            return {"x": self._training.at(training), "validation_data": self._held_out.at(held_out)}
        if not self._split:
            return {"x": self._training if rows is None else self._training.at(_row_numbers(rows, total))}
        chosen = np.arange(total) if rows is None else _row_numbers(rows, total)
        cut = self._training.at(chosen).validation_cut(self._split)
        return {"x": self._training.at(chosen[:cut]), "validation_data": self._held_out.at(chosen[cut:])}


def _way_of_reading(model: Any) -> Any:
    """Models that agree in this make the same of the user's arrays."""
    graph = getattr(model, "_functional", model)
    inputs = [tensor.dtype for tensor in getattr(graph, "_inputs", None) or ()]
    return FloatTypes(model).widest, *inputs, len(getattr(graph, "_outputs", None) or ())


def _own_copy(data: Any, shared: dict[Any, Any]) -> Any:
    """Of Windows, which count their epochs."""
    if data is None or is_array_data(unpack_x_y_sample_weight(data)[0]):
        return data
    if not is_native(data):
        raise TypeError(
            f"fit_many takes arrays or sk.data.Windows, which models can read at once, but was given a "
            f"{type(data).__name__}. Collect its batches into arrays, or call fit for each model."
        )
    if id(data) not in shared:  # now, since the models will read it at once
        data._refresh()
        shared[id(data)] = data
    own = copy.copy(data)
    own._device_copies = shared  # by the parts of the series, which its folds have in common
    return own


def _holds_windows(items: Any) -> bool:
    if not isinstance(items, list | tuple) or not items:
        return False
    return isinstance(items[0], Windows) or _holds_windows(items[0])


def _windows_of_each(count: int, x: Any, rows: Any, validation: Any) -> list[tuple[Any, Any]]:
    """Each model's data for training and for validation, where that is not made of arrays."""
    if rows is not None and not (isinstance(x, Windows) and _holds_windows(rows)):
        raise TypeError("fit_many: rows picks from arrays. For Windows, pass windows.folds(...) as x.")
    folds = x if rows is None else rows
    if isinstance(folds, tuple) and len(folds) == 2 and isinstance(folds[0], Windows) and validation is None:
        raise ValueError(
            "fit_many: x is a pair of Windows, as split gives. Pass the second as validation_data, or pass a "
            "list if each is for a model of its own."
        )
    trained, held_out = (
        list(data) if _holds_windows(data) else [data] * count for data in (folds, validation)
    )
    for name, items in (("folds", trained), ("Windows in validation_data", held_out)):
        if len(items) != count:
            raise ValueError(f"fit_many: there are {count} models, but {len(items)} {name}. Give each one.")
    pairs = []
    for fold, other in zip(trained, held_out, strict=True):
        if _holds_windows(fold) and (other is not None or len(fold) != 2):
            raise ValueError("fit_many: a fold is a pair of Windows, and brings its own validation_data.")
        pairs.append(tuple(fold) if _holds_windows(fold) else (fold, other))
    return pairs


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
    # Eager steps hold Python's lock, and may draw from any generator, so they gain nothing but disorder.
    if any(run.step.is_eager for run in runs if run.outcome is None):
        seats = seats[:1]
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
    independence.require_separate_parts(models)
    rows = None if rows is None else list(rows)
    if is_array_data(x):
        subsets: list[Any] = [None] * len(models) if rows is None else rows
    else:
        subsets = _windows_of_each(len(models), x, rows, arguments.get("validation_data"))
    if len(subsets) != len(models):
        raise ValueError(f"fit_many: there are {len(models)} models, but rows for {len(subsets)}.")
    if not models:
        return []
    is_verbose, callbacks = arguments.pop("verbose", "auto") != 0, arguments.pop("callbacks", None)
    stop = threading.Event()
    runs = [_Run(model, stop) for model in models]
    copies: dict[Any, Any] = {}
    arrays: dict[Any, _SharedArrays] = {}
    for run, subset, own in zip(runs, subsets, _callback_lists(len(runs), callbacks), strict=True):
        if is_array_data(x):
            if (key := _way_of_reading(run.model)) not in arrays:
                arrays[key] = _SharedArrays(run.model, x, y, arguments)
            given = arrays[key].arguments_for(subset)
        else:
            given = {**arguments, "x": _own_copy(subset[0], copies), "y": y, "validation_data": subset[1]}
        validation = _own_copy(given.get("validation_data"), copies)
        run.arguments = {**given, "validation_data": validation, "callbacks": [*own, run], "verbose": 0}

    seed = _trace(runs, devices[0])
    _train(runs, devices, is_verbose, stop)
    _move_seeds_on(runs, seed)
    for number, run in enumerate(runs):
        if isinstance(run.outcome, Exception):
            warnings.warn(
                f"fit_many: model {number} failed, and its error stands in place of its history. "
                f"{type(run.outcome).__name__}: {run.outcome}",
                RuntimeWarning,
                stacklevel=3,
            )
    return [run.outcome for run in runs]
