"""sk.callbacks.Summaries."""

import os
import sys
import time
import types
from typing import Any

import numpy as np
from keras.src.random.seed_generator import SeedGenerator
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDataset

from stoker._keras.callbacks import observing
from stoker._keras.feeding.dispatch import to_source
from stoker._keras.feeding.source import Options
from stoker._keras.ops.distribution_lib import is_follower
from stoker._keras.ops.states import carried_states
from stoker._keras.training import runs
from stoker._keras.training.epochs import Advance, FitData, NativeCallback
from stoker._keras.training.loop import Loop
from stoker._summary.writer import Group, Writer


def steps_taken(model: Any) -> int:
    """Over the model's life, and across a save and a load."""
    optimizer = getattr(model, "optimizer", None)
    return int(getattr(getattr(optimizer, "inner_optimizer", optimizer), "_iterations", 0))


class Summaries(NativeCallback):
    """Writes summaries for TensorBoard during `fit`, each group of them at its own interval.

    Steps count on from the optimizer's iterations. The results of the training do not change. It needs the
    package `tensorboard`, but not TensorFlow.

    Args:
        logdir: A local folder, to be opened with `tensorboard --logdir`.
        *groups: Each an `sk.summary.Group`, which says what to write and how often. With none, the loss and
            metrics of every step are written.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        >>> model.compile("adam", "mse")
        >>> x, y = np.ones((64, 2)), np.ones((64, 1))
        >>> often, seldom = sk.summary.Group(logs=True), sk.summary.Group(every=100, weights=True)
        >>> history = model.fit(x, y, verbose=0, callbacks=[sk.callbacks.Summaries("logs", often, seldom)])
    """

    def __init__(self, logdir: str | os.PathLike[str], *groups: Group) -> None:
        super().__init__()
        if not all(isinstance(group, Group) for group in groups):
            raise TypeError(
                "Summaries takes a folder and then groups: Summaries('logs', sk.summary.Group(...), ...)."
            )
        if any(isinstance(group.evaluate, types.GeneratorType) for group in groups):
            raise TypeError(
                "Summaries evaluates its test data many times, and a generator can be read only once. Give "
                "arrays, a PyDataset or a tf.data.Dataset."
            )
        self.log_dir = os.fspath(logdir)
        self._groups = groups or (Group(logs=True),)
        self._step = 0
        self._seeds = SeedGenerator(0, name="summaries")
        self._writer: Writer | None = None

    def _begin_fit(self, loop: Loop, data: FitData) -> None:
        training, validation = (getattr(source, "given", None) for source in (loop.source, data.validation))
        self._read_by_fit = (id(training), id(validation))
        if observing.shuffles_itself(training) and any(group.evaluate is training for group in self._groups):
            raise ValueError(
                f"Summaries cannot evaluate the {type(training).__name__} that fit trains on, since each "
                "pass over it changes its order. Give it a second one over the same data."
            )

    def on_train_begin(self, logs: Any = None) -> None:
        self._release()
        self._step = steps_taken(self.model) or self._step
        self._test_data: dict[int, Loop] = {}
        self._writer = None if is_follower() else Writer(self.log_dir)

    def _release(self) -> None:
        self._test_data = {}
        if self._writer is not None:
            writer, self._writer = self._writer, None
            writer.close()

    def _begin_epoch(self, loop: Loop) -> None:
        if any(group.logs for group in self._groups):
            loop.keep_logs()

    def _advance(self, loop: Loop, steps: int, advance: Advance) -> int:
        def until_due(group: Group) -> int:
            return group.every - self._step % group.every

        until_gradients = min(
            (until_due(group) for group in self._groups if group.gradients), default=sys.maxsize
        )
        steps = min(
            steps,
            max(until_gradients - 1, 1),
            *(until_due(group) for group in self._groups if group._computes),
        )
        if until_gradients == 1:
            loop.substitute = loop.step.owner.with_gradients
        start = time.perf_counter()
        if (done := advance(steps)) == 0:
            return 0
        self._step += done
        self._write_logs(loop, done, time.perf_counter() - start)
        if due := [group for group in self._groups if group._computes and self._step % group.every == 0]:
            with observing.leaving_the_run_as_it_was(self.model, loop.step, self._seeds):
                for group in due:
                    self._write_group(group, loop)
        return done

    def _write_logs(self, loop: Loop, done: int, seconds: float) -> None:
        first = self._step - done + 1
        for group in (group for group in self._groups if group.logs):
            logs = loop.recent_logs(done)
            names = (
                list(logs)
                if group.logs is True
                else [group.logs]
                if isinstance(group.logs, str)
                else list(group.logs or ())
            )
            if missing := [name for name in names if name not in logs]:
                raise ValueError(
                    f"Summaries: a step's logs have no number {missing[0]!r}. They have {list(logs)}."
                )
            skipped = -first % group.every
            if self._writer is not None and skipped < done:
                series = {name: logs[name][skipped :: group.every].tolist() for name in names}
                self._writer._add_series(series, range(first + skipped, self._step + 1, group.every), seconds)

    def _evaluate(self, group: Group) -> dict[str, Any]:
        data = group.evaluate
        if is_shared := isinstance(data, PyDataset) and id(data) in self._read_by_fit:
            data = observing.without_effects(data)
        if is_shared or id(group) not in self._test_data:
            lanes = next((state.shape[0] for state in carried_states(self.model)), None)
            source = to_source(self.model, unpack_x_y_sample_weight(data), Options(lanes))
            self._test_data[id(group)] = Loop(self.model, "test", source)
        return runs.evaluate(self._test_data[id(group)])

    def _write_group(self, group: Group, loop: Loop) -> None:
        model = self.model
        found: list[tuple[str, str, Any]] = []
        if group.evaluate is not None:
            results = self._evaluate(group).items()
            found += [("histogram" if np.ndim(v) else "scalar", f"test/{name}", v) for name, v in results]
        if group.weights:
            found += [("histogram", f"weights/{weight.path}", weight) for weight in model.weights]
        if group.gradients:
            found += [("histogram", f"gradients/{path}", g) for path, g in loop.extras.items()]
        own = {
            "scalar": group.scalars,
            "histogram": group.histograms,
            "image": group.images,
            "audio": group.audio,
            "text": group.text,
        }
        found += [
            (kind, tag, compute(model))
            for kind, functions in own.items()
            for tag, compute in functions.items()
        ]
        # Every rank computes, since they evaluate together.
        for kind, tag, value in found if self._writer is not None else ():
            getattr(self._writer, kind)(tag, value, self._step, *[group.sample_rate] * (kind == "audio"))
