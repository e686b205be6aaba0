"""sk.data.Windows."""

import copy
import heapq
import operator
import warnings
from typing import Any, Literal

import numpy as np
from keras.src.backend.config import backend
from keras.src.random.seed_generator import make_default_seed
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDataset

from stoker import _core
from stoker._keras.feeding import series


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"Windows: {name} is {value!r}, but must be a whole number of at least {least}.")
    return operator.index(value)


class Windows(PyDataset):
    """Batches of sliding windows over a series, which is never copied window by window.

    A window holds `length` rows of `x`, `sampling_rate` apart, and the next one starts `stride` rows
    later. With `target="last"` its target is `y` at its last row plus `horizon`, or `target_steps` rows
    from there on. With `"sequence"` it is `y` at each of its rows plus `horizon`. No window or target
    crosses `groups`, which holds a key for each row.

    With `stateful`, each row of the batch follows one group after another, in windows that do not
    overlap. `fit` resets its state as a group begins, and it gets zero weight once it has run out.
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        *,
        length: int,
        groups: Any = None,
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

        self._windows = [_core.Window(0, length, rate)]
        aim = _target_window(length, rate, target, target_steps, _whole("horizon", horizon, 0))
        self._windows += [] if y is None else [aim]
        self._series = series.read(x, y, groups)
        self._choose(self._series.group_starts, self._series.group_sizes, "")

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

    def _choose(self, firsts: np.ndarray, sizes: np.ndarray, part: str) -> None:
        """Takes every window that fits in these runs of rows."""
        needed = max(w.offset + ((w.length or 1) - 1) * w.step + 1 for w in self._windows)
        counts = np.maximum((sizes - needed) // self._stride + 1, 0)
        if not counts.any():
            raise ValueError(
                f"Windows: no window fits{part}. One needs {needed} rows with its target, and the longest "
                f"group has {sizes.max(initial=0)}. Use a smaller length, sampling_rate or horizon."
            )
        if short := int((counts == 0).sum()):
            warnings.warn(
                f"Windows: {short} of {len(counts)} groups are skipped{part}, "
                f"since a window needs {needed} rows.",
                stacklevel=3,
            )
        self._firsts, self._sizes = firsts[counts > 0], sizes[counts > 0]
        counts = counts[counts > 0]
        self._epoch = 0
        self._weights: np.ndarray | None = None
        self._resets: np.ndarray | None = None
        if self._is_stateful:
            self._fill_lanes(counts)
            return
        # In place, since there may be as many windows as rows.
        self._starts = np.full(counts.sum(), self._stride, np.int64)
        lasts = self._firsts + (counts - 1) * self._stride
        self._starts[np.cumsum(counts) - counts] = self._firsts - np.r_[0, lasts[:-1]]
        np.cumsum(self._starts, out=self._starts)

    def _fill_lanes(self, counts: np.ndarray) -> None:
        """Each group goes to the lane that is free first."""
        free = [(0, lane) for lane in range(self._batch_size)]
        places = []
        for count in counts.tolist():
            step, lane = free[0]
            heapq.heapreplace(free, (step + count, lane))
            places.append((slice(step, step + count), lane))
        shape = (max(free)[0], self._batch_size)
        starts, weights, resets = (
            np.full(shape, self._firsts[0], np.int64),
            np.zeros(shape, "float32"),
            np.ones(shape, bool),
        )
        for (steps, lane), first, count in zip(places, self._firsts, counts, strict=True):
            starts[steps, lane] = first + self._stride * np.arange(count)
            weights[steps, lane] = 1
            resets[steps, lane][1:] = False
        self._starts, self._weights, self._resets = starts.ravel(), weights.ravel(), resets.ravel()

    def split(self, fraction: float, by: Literal["time", "groups"] = "time") -> tuple["Windows", "Windows"]:
        """Training and validation windows that share no row, not even as a target.

        Validation gets the last `fraction` of each group's rows, or of the groups. It is not shuffled.
        """
        if not 0 < fraction < 1 or by not in ("time", "groups"):
            raise ValueError(
                f"Windows.split: needs a fraction between 0 and 1, and by='time' or 'groups', "
                f"not {fraction!r} and {by!r}."
            )
        training, validation = copy.copy(self), copy.copy(self)
        validation._shuffles = False
        if by == "time":
            kept = self._sizes - np.rint(self._sizes * fraction).astype(np.int64)
            training._choose(self._firsts, kept, " for training")
            validation._choose(self._firsts + kept, self._sizes - kept, " for validation")
        else:
            cut = len(self._sizes) - max(round(len(self._sizes) * fraction), 1)
            training._choose(self._firsts[:cut], self._sizes[:cut], " for training")
            validation._choose(self._firsts[cut:], self._sizes[cut:], " for validation")
        return training, validation

    @property
    def rows(self) -> np.ndarray:
        """Where in `x` each window's last row is, in this epoch's order. An idle lane has -1."""
        rows = self._last_rows(self._chosen(0, len(self._starts)))
        return rows if self._weights is None else np.where(self._weights > 0, rows, -1)

    @property
    def resets(self) -> np.ndarray | None:
        """Of stateful windows, [batch, lane]: whether the lane's state is reset before that batch."""
        return None if self._resets is None else self._resets.reshape(-1, self._batch_size).copy()

    def __len__(self) -> int:
        return -(-len(self._starts) // self._batch_size)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"Windows: there is no batch {index} among {len(self)}.")
        first = index % len(self) * self._batch_size
        chosen = self._chosen(first, min(self._batch_size, len(self._starts) - first))
        starts = self._starts[chosen]
        batch = []
        for values, window in zip(self._series.arrays, self._windows, strict=True):
            rows = (
                starts if window.length is None else starts[:, None] + window.step * np.arange(window.length)
            )
            batch.append(np.asarray(values[rows + window.offset], values.dtype.name))
        weights = self._sample_weights()
        return tuple(batch) if weights is None else (*batch, weights[chosen])

    def on_epoch_end(self) -> None:
        self._epoch += 1

    def _last_rows(self, chosen: Any) -> np.ndarray:
        window = self._windows[0]
        return self._series.original(self._starts[chosen] + ((window.length or 1) - 1) * window.step)

    def _chosen(self, first: int, count: int) -> np.ndarray:
        if not self._shuffles:
            return np.arange(first, first + count)
        return _core.permutation(len(self._starts), self._seed, self._epoch, first, count)

    def _sample_weights(self) -> np.ndarray | None:
        """One for each lane, in a shape that Keras spreads over a loss's time steps."""
        if self._weights is None or len(self._windows) == 1:
            return None
        if (length := self._windows[1].length) is None:
            return self._weights
        steps = length if self._series.arrays[1].shape[1:] not in ((), (1,)) else 1
        return np.broadcast_to(self._weights[:, None], (len(self._weights), steps))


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
