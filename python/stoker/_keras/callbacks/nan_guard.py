"""sk.callbacks.NaNGuard."""

import contextlib
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker._arrays.transforms import compile
from stoker._core import Array, ops
from stoker._keras.callbacks.loss_scaling import LossScalers
from stoker._keras.callbacks.nan_origin import Origin, find_origin, is_loss, owner_of
from stoker._keras.callbacks.training_state import Undo, variables_of
from stoker._keras.feeding.random_state import random_state, set_random_state
from stoker._keras.ops.core import Variable
from stoker._keras.training.epochs import Advance, NativeCallback
from stoker._keras.training.loop import Loop

_ROWS_NAMED = 64


def _listed(rows: list[int]) -> str:
    more = f" and {len(rows) - _ROWS_NAMED} more" if len(rows) > _ROWS_NAMED else ""
    return ", ".join(map(str, rows[:_ROWS_NAMED])) + more


@dataclass(frozen=True)
class Failure:
    """Epochs and steps count from 1, as the progress bar does. Rows count from 0."""

    epoch: int
    step: int  # in the epoch
    what: str
    layer: str | None
    rows: list[int] | None  # of the batch, in the data. Unknown for generators and PyDatasets.
    bad_rows: list[int]  # those where it showed: in the data if that is known, or else in the batch

    def __str__(self) -> str:
        link = "that reaches" if self.what == "the data" else "of"
        layer = f" {link} the layer {self.layer!r}" if self.layer else ""
        where = "of the batch" if self.rows is None else "of the data"
        words = f"At step {self.step} of epoch {self.epoch}, {self.what}{layer} is not finite"
        words += f", in row {_listed(self.bad_rows)} {where}." if self.bad_rows else "."
        return words + (f" The batch holds the rows {_listed(self.rows)}." if self.rows else "")


def _are_finite(arrays: list[Array]) -> Array:
    # Times zero, a finite number gives zero and any other gives NaN.
    return ops.stack([ops.sum(x * 0) == 0 for x in arrays])


class NaNGuard(NativeCallback):
    """Stops `fit` before a NaN or an infinity reaches the weights, and says where it came from.

    The model keeps the weights and the optimizer's state from before the bad step, and a `RuntimeWarning`
    describes it.

    Attributes:
        failure: `None` after a good run. Otherwise it has the `epoch` and `step` (from 1), `what` was not
            finite, the first `layer` where that showed, the batch's `rows` in the data, and the `bad_rows`
            among them.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        >>> model.compile("adam", "mse")
        >>> x, y = np.ones((64, 2)), np.ones((64, 1))
        >>> x[40] = np.nan
        >>> guard = sk.callbacks.NaNGuard()
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore"):
        ...     history = model.fit(x, y, verbose=0, callbacks=[guard])
        >>> guard.failure.what, guard.failure.bad_rows
        ('the data', [40])
    """

    _depth = 1  # so that no other callback sees a step that is taken back

    def __init__(self) -> None:
        super().__init__()
        self.failure: Failure | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self.failure = None
        self._listed_at = (-1, 0)
        self._most_steps = sys.maxsize
        self._are_finite = compile(_are_finite)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def _begin_epoch(self, loop: Loop) -> None:
        loop.keep_logs()
        self._scalers = LossScalers(self.model)

    def _list_variables(self, loop: Loop) -> None:
        if self._listed_at == (Variable.changes, len(loop.step.assigned)):
            return
        self._listed_at = (Variable.changes, len(loop.step.assigned))
        groups = variables_of(self.model, loop.step)
        self._variables = [variable for group in groups.values() for variable in group]
        if not loop.step.is_eager:
            self._variables = [v for v in self._variables if id(v) in loop.step.assigned]
        # A metric may be undefined for a while, and a mask or a running minimum may hold infinities.
        exempt = set(map(id, groups["metrics"]))
        self._checked = [v for v in self._variables if "float" in v.dtype and id(v) not in exempt]
        exempt |= {id(v) for v in self._flawed_variables() if not v.trainable}
        self._checked = [v for v in self._checked if id(v) not in exempt]

    def _flawed_variables(self) -> list[Any]:
        if not self._checked:
            return []
        finite = self._are_finite([variable.value for variable in self._checked]).numpy()
        return [self._checked[i] for i in np.flatnonzero(~finite)]

    def _is_sound(self, loop: Loop, done: int) -> bool:
        self._list_variables(loop)  # an eager step may have made some
        losses = [values for name, values in loop.recent_logs(done).items() if is_loss(name)]
        return all(np.isfinite(values).all() for values in losses) and not self._flawed_variables()

    def _snapshot(self, loop: Loop, undo: Undo) -> Callable[[], None]:
        come_back, substitute = loop.source.mark(), loop.substitute
        drawn = random_state() if loop.step.is_eager else None

        def restore() -> None:
            come_back()
            loop.substitute = substitute
            undo.restore()
            if drawn:
                set_random_state(drawn)

        return restore

    def _advance(self, loop: Loop, steps: int, advance: Advance) -> int:
        """Steps repeat bit for bit, so a round that goes wrong is taken back, and a shorter one is tried."""
        loop.compile()
        self._list_variables(loop)
        undo, marks = Undo(self._variables), self._scalers.marks()
        restore = self._snapshot(loop, undo)
        with undo.watching() if loop.step.is_eager else contextlib.nullcontext():
            while True:
                # An eager step may do anything in Python, so it is repeated only if it goes wrong itself.
                done = advance(1 if loop.step.is_eager else min(steps, self._most_steps))
                is_sound = self._is_sound(loop, done)
                if is_sound and not self._scalers.have_skipped(marks):
                    self._most_steps = min(2 * self._most_steps, sys.maxsize)
                    return done
                self._most_steps = max(done // 2, 1)
                if done == 1:
                    break
                restore()
            if is_sound and self._scalers.is_mere_overflow(loop, restore):
                restore()
                return advance(1)
            self._stop(loop, restore)
            return 0

    def _stop(self, loop: Loop, restore: Callable[[], None]) -> None:
        """Before the next step, which fails."""
        restore()
        self._scalers.limit(1.0)  # so that no mere overflow is blamed
        rows = loop.source.next_rows()
        origin = find_origin(self.model, loop.step, loop.source.peek()) or self._blame_the_update()
        restore()

        bad_rows = [place if rows is None else rows[place] for place in origin.places]
        step = loop.source.steps_taken + 1
        self.failure = Failure(self._epoch + 1, step, origin.what, origin.layer, rows, bad_rows)
        self.model.stop_training = True
        remedy = (
            "Clean the data"
            if origin.what == "the data"
            else "Check that data and that computation, lower the learning rate, or set clipnorm"
        )
        warnings.warn(
            f"NaNGuard stopped training, and kept the last good weights. {self.failure} {remedy}.",
            RuntimeWarning,
            stacklevel=2,
        )

    def _blame_the_update(self) -> Origin:
        for variable in sorted(self._flawed_variables(), key=lambda variable: not variable.trainable):
            return Origin(f"the new value of {variable.path}", owner_of(self.model, variable))
        return Origin("the step's result")

    def _release(self) -> None:
        self._variables, self._checked = [], []
