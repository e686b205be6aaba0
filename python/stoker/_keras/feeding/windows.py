"""sk.data.Windows."""

import copy
import operator
import warnings
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from keras.src.backend.config import backend
from keras.src.random.seed_generator import make_default_seed
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDataset

from stoker import _core
from stoker._keras.feeding.time_series import backtests, forecasts, selection, series
from stoker._keras.feeding.time_series.parts import Part
from stoker._keras.feeding.time_series.selection import Runs
from stoker._keras.feeding.time_series.series import each, last_offset
from stoker._keras.feeding.time_series.times import Times


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"Windows: {name} is {value!r}, but must be a whole number of at least {least}.")
    return operator.index(value)


class Windows(PyDataset):
    """Batches of sliding windows over one or many series, which are never copied window by window.

    Args:
        x: The inputs: an array, a data frame or a series with a row for each time, or a dict or list of
            such parts. A plain part gives the window's rows, a `Future` the rows of its targets, and a
            `Static` one row.
        y: The targets, with the same rows. It may be a dict or list too.
        length: The number of rows in a window.
        groups: A key for each row: a column, or a frame or list of several. No window or target crosses
            groups.
        times: The time of each row, which orders each group: datetimes, dates, periods or numbers.
        max_gap: The longest step from a row to the next that a window or its target may span, such as
            `"1D"`, a timedelta, or a number if the times are numbers.
        missing: What becomes of a window that touches a NaN or a null. `"error"` raises, and `"skip"`
            leaves it out.
        sample_weight: A weight for each row. A target has the weight of its own row.
        target: `"last"` takes `y` at the window's last row plus `horizon`. `"sequence"` takes it at each
            of the window's rows plus `horizon`.
        target_steps: With `"last"`, so many rows of `y` from there on.
        horizon: How many rows ahead the target lies. A forecast needs at least 1.
        stride: The rows from one window's start to the next's. It defaults to 1, or with `stateful` to
            a whole window.
        sampling_rate: The rows from one row of a window, or of a target, to the next.
        batch_size: The number of windows in a batch. The last batch may be smaller.
        shuffle: Whether each epoch of `fit` takes the windows in a new order.
        seed: Decides that order.
        stateful: Whether each row of the batch follows one group after another, in windows that do not
            overlap. `fit` resets its state as a group begins, and gives it zero weight once it has run out.

    Returns:
        A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`.

    Example:
        >>> sold = np.arange(10.0)
        >>> x, y = sk.data.Windows(sold, sold, length=3, horizon=1, target_steps=2)[0]
        >>> x[0], y[0]
        (array([0., 1., 2.]), array([3., 4.]))
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        *,
        length: int,
        groups: Any = None,
        times: Any = None,
        max_gap: Any = None,
        missing: Literal["error", "skip"] = "error",
        sample_weight: Any = None,
        target: Literal["last", "sequence"] = "last",
        target_steps: int | None = None,
        horizon: int = 0,
        stride: int | None = None,
        sampling_rate: int = 1,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int | None = None,
        stateful: bool = False,
    ) -> None:
        super().__init__()
        length, rate = _whole("length", length, 1), _whole("sampling_rate", sampling_rate, 1)
        self._batch_size = _whole("batch_size", batch_size, 1)
        self._stride = (length * rate if stateful else 1) if stride is None else _whole("stride", stride, 1)
        self._shuffles, self._is_stateful = bool(shuffle), bool(stateful)
        self._seed = make_default_seed() if seed is None else _whole("seed", seed, 0)
        if stateful:
            self._check_stateful((length - 1) * rate + 1)
        if missing not in ("error", "skip"):
            raise ValueError(f"Windows: missing is {missing!r}, but must be 'error' or 'skip'.")
        self._skips = missing == "skip"

        aim = _target_window(length, rate, target, target_steps, _whole("horizon", horizon, 0))
        self._series = series.read(
            x, y, sample_weight, groups, times, max_gap, _core.Window(0, length, rate), aim
        )
        timeline = self._series.timeline
        self._choose(Runs(timeline.firsts, timeline.sizes), "")
        self._series.warn_of_leaks(is_at_last_row=target == "last" and horizon == 0)
        if self._skipped:
            warnings.warn(
                f"Windows: {self._skipped} of {self._skipped + len(self._real_starts())} windows are "
                "skipped, since they touch a NaN or a missing value.",
                stacklevel=2,
            )

    def _check_stateful(self, span: int) -> None:
        if self._stride < span:
            raise ValueError(
                f"Windows: stride={self._stride} makes windows of {span} rows overlap, and a state that is "
                "carried over would then have seen the future. With stateful=True, leave stride out."
            )
        if self._shuffles:
            raise ValueError("Windows: stateful windows follow their groups in order. Leave shuffle out.")
        if backend() != "stoker":
            warnings.warn(
                "Only Stoker keeps stateful windows in order and resets the state between groups. Under this "
                "backend, pass shuffle=False to fit, and reset the rows that `resets` marks.",
                stacklevel=3,
            )

    def _choose(self, runs: Runs, purpose: str) -> None:
        """Takes every window that fits in these runs."""
        span = self._series.span
        fits = runs.counts(span, self._stride) > 0
        if not fits.any():
            raise ValueError(
                f"Windows: no window fits{purpose}. One needs {span} rows with its target, and the longest "
                f"group has {runs.sizes.max(initial=0)}. Use a smaller length, sampling_rate or horizon."
            )
        if not fits.all():
            warnings.warn(
                f"Windows: {(~fits).sum()} of {len(fits)} groups are skipped{purpose}, "
                f"since a window needs {span} rows.",
                stacklevel=3,
            )
        self._runs = runs[fits]
        starts = selection.without_gaps(self._series, self._runs.starts(span, self._stride))
        if not len(starts):
            raise ValueError(
                f"Windows: no window fits{purpose} between the gaps. One needs {span} rows with its target. "
                "Use a larger max_gap or a smaller length, or add the missing rows."
            )
        whole = selection.without_missing(self._series, starts) if self._skips else starts
        if not self._skips:
            selection.require_no_missing(
                self._series, starts, "Fill it, drop the row, or pass missing='skip'."
            )
        elif not len(whole):
            selection.require_no_missing(
                self._series, starts, f"No window{purpose} is without one, so fill them."
            )
        self._starts, self._skipped, self._epoch = whole, len(starts) - len(whole), 0
        self._predicted_epoch: int | None = None
        self._weights: np.ndarray | None = None
        self._resets: np.ndarray | None = None
        if self._is_stateful:
            lanes = selection.in_lanes(self._series, whole, self._stride, self._batch_size)
            self._starts, self._weights, self._resets = lanes

    def split(
        self, fraction: float | None = None, by: Literal["time", "groups"] = "time", *, at: Any = None
    ) -> tuple["Windows", "Windows"]:
        """Divides the windows into those for training and those for validation.

        Args:
            fraction: The share of each group's rows, or of the groups, that validation gets from the end.
                The two halves then share no row, not even as a target.
            by: What `fraction` is a share of: `"time"` or `"groups"`.
            at: A time, in place of `fraction`. A window is for training if all its targets lie before it,
                and for validation if all lie at or after it. A validation window may look back before it.

        Returns:
            The training windows, and the validation windows, which are not shuffled.

        Example:
            >>> days = np.arange("2025-01-01", "2025-01-11", dtype="datetime64[D]")
            >>> windows = sk.data.Windows(np.ones(10), np.ones(10), length=3, horizon=1, times=days)
            >>> training, validation = windows.split(at="2025-01-08")
            >>> training.rows, validation.rows
            (array([2, 3, 4, 5]), array([6, 7, 8]))
        """
        if at is not None:
            if fraction is not None or by != "time":
                raise ValueError("Windows.split: `at` splits by time, so leave `fraction` and `by` out.")
            times = self._series.timeline.require_times("split(at=)")
            moment = times.moment(at)
            return self._pair(times, (None, moment), (moment, None), f" at {at}")
        if (
            not isinstance(fraction, float | np.floating)
            or not 0 < fraction < 1
            or by not in ("time", "groups")
        ):
            raise ValueError(
                f"Windows.split: needs a fraction between 0 and 1, and by='time' or 'groups', "
                f"not {fraction!r} and {by!r}. To split at a time, pass at=."
            )
        runs, (training, validation) = self._runs, self._two_copies()
        if by == "time":
            kept = runs.sizes - np.rint(runs.sizes * fraction).astype(np.int64)
            halves = Runs(runs.firsts, kept), Runs(runs.firsts + kept, runs.sizes - kept)
        else:
            cut = len(runs.sizes) - max(round(len(runs.sizes) * fraction), 1)
            halves = runs[:cut], runs[cut:]
        training._choose(halves[0], " for training")
        validation._choose(halves[1], " for validation")
        return training, validation

    def folds(
        self,
        n_splits: int | None = None,
        *,
        at: Iterable[Any] | None = None,
        test_size: Any = None,
        gap: Any = None,
        max_train_size: Any = None,
    ) -> list[tuple["Windows", "Windows"]]:
        """Divides the windows for a backtest, in which each fold validates on a later span of time.

        A window belongs to a span if all its targets lie in it. A size is a length of time, as `max_gap`
        is. Among dates, a whole number counts their distinct times, and without times it counts rows.

        Args:
            n_splits: The number of folds, 5 by default. Their validation spans follow each other, and the
                last ends with the data.
            at: In place of `n_splits`, the time at which each validation span begins.
            test_size: The length of each validation span. By default the targets' times are divided into
                `n_splits + 1` equal spans, or with `at` each lasts until the next.
            gap: The time that is left out between the end of training and the start of validation.
            max_train_size: The length of each training span, for a rolling backtest. By default it begins
                with the data, and so expands.

        Returns:
            A pair of training and validation windows for each fold, which `sk.fit_many` takes as its `x`.

        Example:
            >>> windows = sk.data.Windows(np.ones(10), np.ones(10), length=2, horizon=1)
            >>> for training, validation in windows.folds(2, test_size=2, gap=1):
            ...     print(training.rows + 1, validation.rows + 1)
            [2 3 4] [6 7]
            [2 3 4 5 6] [8 9]
        """
        if at is not None and n_splits is not None:
            raise ValueError("Windows.folds: `at` has a time for each fold, so leave n_splits out.")
        timeline, starts = self._series.timeline, self._real_starts()
        times = timeline.require_times("folds(at=)") if at is not None else timeline.times
        times = times or timeline.steps_into_group()
        first, first_target, last = (
            extreme(times.values[timeline.rows_at(starts + offset)])
            for extreme, offset in (
                (np.min, 0),
                (np.min, self._series.first_target),
                (np.max, self._series.span - 1),
            )
        )
        if at is None:
            beginnings: Any = 5 if n_splits is None else _whole("n_splits", n_splits, 1)
        else:
            beginnings = list(map(times.moment, at if np.iterable(at) and not isinstance(at, str) else [at]))
        calendar = backtests.Calendar(times, first, last)
        spans = backtests.folds(calendar, beginnings, first_target, test_size, gap, max_train_size)
        return [self._pair(times, *pair, f" in fold {fold}") for fold, pair in enumerate(spans)]

    def _two_copies(self) -> tuple["Windows", "Windows"]:
        training, validation = copy.copy(self), copy.copy(self)
        validation._shuffles = False
        return training, validation

    def _pair(
        self, times: Times, trained: backtests.Span, held_out: backtests.Span, where: str
    ) -> tuple["Windows", "Windows"]:
        halves = self._two_copies()
        for half, span, use in zip(halves, (trained, held_out), ("training", "validation"), strict=True):
            runs = selection.with_targets_in(self._series, self._runs, self._stride, times, *span)
            if not len(runs.sizes):
                raise ValueError(
                    f"Windows: no window is left for {use}{where}, since none has all its targets in that "
                    f"span. The times run from {times.label(times.values.argmin())} to "
                    f"{times.label(times.values.argmax())}. Give {use} a longer span."
                )
            half._choose(runs, f" for {use}{where}")
        return halves

    def to_frame(self, predictions: Any) -> Any:
        """Puts predictions beside their groups, their times and the true values.

        Args:
            predictions: What `model.predict` gave for these windows.

        Returns:
            A frame of the library that the data came in, with a row for each window and target row, and
            the columns `group`, `forecast_time`, `target_time`, `prediction` and `truth`. If `y` has several
            columns or parts, each gets its own rows, and `target` names it. Several outputs for one true
            value, such as quantiles, are `prediction_0`, `prediction_1` and so on.

        Example:
            >>> sold = np.arange(5.0)
            >>> windows = sk.data.Windows(sold, sold, length=3, horizon=1, times=2020 + np.arange(5))
            >>> windows.to_frame(np.array([2.9, 4.2]))
               group  forecast_time  target_time  prediction  truth
            0      0           2022         2023         2.9    3.0
            1      0           2023         2024         4.2    4.0
        """
        if self._shuffles and backend() != "stoker":
            raise ValueError(
                "Windows.to_frame: this backend predicts shuffled windows in an order that is not known "
                "afterwards. Predict on Windows without shuffle."
            )
        chosen = self._chosen(0, len(self._starts), self._predicted_epoch)
        starts = self._starts[chosen]
        kept = np.arange(len(starts)) if self._weights is None else np.flatnonzero(self._weights)
        kept = kept[np.lexsort((starts[kept], self._series.timeline.group_at(starts[kept])))]
        return forecasts.to_frame(self._series, starts, kept, predictions)

    @property
    def rows(self) -> np.ndarray:
        """Where in `x` each window's last row is, in this epoch's order.

        Returns:
            A position for each window. An idle lane of stateful windows has -1.

        Example:
            >>> sk.data.Windows(np.ones(6), length=2, groups=[0, 0, 0, 1, 1, 1]).rows
            array([1, 2, 4, 5])
        """
        rows = self._last_rows(self._chosen(0, len(self._starts)))
        return rows if self._weights is None else np.where(self._weights > 0, rows, -1)

    @property
    def skipped(self) -> int:
        """How many windows `missing="skip"` has left out.

        Returns:
            The number of windows that fit, but touch a NaN or a null.

        Example:
            >>> sk.data.Windows(np.ones(5), length=2, missing="skip").skipped
            0
        """
        return self._skipped

    @property
    def resets(self) -> np.ndarray | None:
        """When the lanes of stateful windows begin afresh.

        Returns:
            For each batch and lane, whether its state is reset before that batch. None unless `stateful`.

        Example:
            >>> sk.data.Windows(np.ones(4), length=2, batch_size=1, stateful=True).resets.tolist()
            [[True], [False]]
        """
        return None if self._resets is None else self._resets.reshape(-1, self._batch_size).copy()

    def __len__(self) -> int:
        return -(-len(self._starts) // self._batch_size)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"Windows: there is no batch {index} among {len(self)}.")
        first = index % len(self) * self._batch_size
        chosen = self._chosen(first, min(self._batch_size, len(self._starts) - first))
        starts = self._starts[chosen]
        batch: tuple[Any, ...] = each(lambda part: part.gather(starts), self._series.nest)
        return (
            batch
            if (weights := self._lane_weights(chosen)) is None
            else (*batch[:2], each(np.array, weights))
        )

    def on_epoch_end(self) -> None:
        """Moves shuffled windows on to their next order. `fit` calls it.

        Example:
            >>> windows = sk.data.Windows(np.ones(50), length=2, shuffle=True, seed=0)
            >>> before = windows.rows
            >>> windows.on_epoch_end()
            >>> np.array_equal(windows.rows, before)
            False
        """
        self._epoch += 1

    def _refresh(self) -> None:
        """Takes up what the user has changed since the series was copied."""
        if sum(part.refresh() for part in self._series.parts):
            remedy = "It was not there before. Fill it, or make new Windows with missing='skip'."
            selection.require_no_missing(self._series, self._starts, remedy)

    def _real_starts(self) -> np.ndarray:
        return self._starts if self._weights is None else np.asarray(self._starts[self._weights > 0])

    def _last_rows(self, chosen: Any) -> np.ndarray:
        return self._series.timeline.rows_at(self._starts[chosen] + last_offset(self._series.past))

    def _chosen(self, first: int, count: int, epoch: int | None = None) -> np.ndarray:
        if not self._shuffles:
            return np.arange(first, first + count)
        return _core.permutation(
            len(self._starts), self._seed, self._epoch if epoch is None else epoch, first, count
        )

    def _lane_weights(self, chosen: Any) -> Any:
        """Of stateful windows, nested as y is: zero for an idle lane, in a shape that suits Keras' losses."""
        nest = self._series.nest
        if self._weights is None or len(nest) == 1:
            return None
        in_use = self._weights[chosen]

        def spread(target: Part) -> np.ndarray:
            if (length := target.window.length) is None:
                return np.asarray(in_use)
            steps = length if target.values.shape[1:] not in ((), (1,)) else 1
            return np.broadcast_to(in_use[:, None], (len(in_use), steps))

        if len(nest) == 2:
            return each(spread, nest[1])
        return each(lambda weights: (weights.gather(self._starts[chosen]).T * in_use).T, nest[2])


def _target_window(length: int, rate: int, target: str, steps: int | None, horizon: int) -> _core.Window:
    if target not in ("last", "sequence"):
        raise ValueError(f"Windows: target is {target!r}, but must be 'last' or 'sequence'.")
    if target == "last":
        return _core.Window(
            (length - 1) * rate + horizon, steps if steps is None else _whole("target_steps", steps, 1), rate
        )
    if steps is not None:
        raise ValueError("Windows: target_steps counts from a window's last row, so it needs target='last'.")
    return _core.Window(horizon, length, rate)
