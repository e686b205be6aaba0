"""Reads a keras.utils.PyDataset, with or without workers, in the same order either way."""

import contextlib
import itertools
import random
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from stoker._keras.feeding.array_data import weights_by_class
from stoker._keras.feeding.readers import Reader
from stoker._keras.feeding.source import Options
from stoker._keras.feeding.sparse import any_column
from stoker._keras.ops.arguments import is_sparse

_in_worker_process: Any = None


def _adopt(dataset: Any) -> None:
    global _in_worker_process
    _in_worker_process = dataset


def _batch_in_worker(index: int) -> Any:
    return _in_worker_process[index]


class PyDatasetReader(Reader):
    """Its hooks are called as Keras calls them. What workers made ahead is dropped when a hook has run."""

    can_skip = True

    def __init__(self, dataset: Any, options: Options) -> None:
        self._dataset, self._options = dataset, options
        self._is_skipping = False
        self._workers: Executor | None = None
        self._upcoming: deque[int] = deque()
        self._ahead: deque[Future[Any]] = deque()  # for the first of the upcoming batches
        if options.shuffle and self.length is None:
            warnings.warn(
                "`shuffle=True` was passed, but an infinite PyDataset is read in its order. Shuffle inside "
                "it, and pass shuffle=False.",
                stacklevel=2,
            )

    @property
    def length(self) -> int | None:
        count: int | None = self._dataset.num_batches
        return count

    def _order(self) -> Iterable[int]:
        if self.length is None:
            return itertools.count()
        indices = list(range(self.length))
        if self._options.shuffle:
            random.shuffle(indices)
        return indices

    def _standard(self, index: int, batch: Any) -> Any:
        parts = (batch,) if hasattr(batch, "__array__") or is_sparse(batch) else batch
        if isinstance(parts, dict):
            return parts
        if not isinstance(parts, tuple | list) or not 1 <= len(parts) <= 3:
            raise ValueError(
                f"PyDataset.__getitem__() must return a tuple, (x,), (x, y) or (x, y, sample_weight), or a "
                f"dict, but batch {index} is {str(batch)[:100]}."
            )
        if (by_class := self._options.class_weight) is None or len(parts) == 1:
            return tuple(parts)
        if len(parts) == 3:
            raise ValueError("The PyDataset gives sample weights. Multiply class_weight into those.")
        labels = parts[1] if isinstance(parts[1], dict | tuple) else any_column(parts[1], "y")
        return (*parts, weights_by_class(labels, by_class).to_numpy())

    def first(self) -> Any:
        self.begin_epoch()
        index = next(iter(self._order()), None)
        batch = None if index is None else self._standard(index, self._dataset[index])
        self.rewind()
        return batch

    def start_pass(self) -> Iterator[Any]:
        self.close()
        order, upcoming = iter(self._order()), deque[int]()
        self._upcoming = upcoming
        while True:
            upcoming.extend(itertools.islice(order, max(self._dataset.max_queue_size, 1) - len(upcoming)))
            if not upcoming:
                return
            batch = {} if self._is_skipping else self._make_next()
            yield self._standard(upcoming.popleft(), batch)

    def _make_next(self) -> Any:
        dataset = self._dataset
        has_processes = dataset.use_multiprocessing and dataset.workers > 0
        if not has_processes and dataset.workers <= 1:
            return dataset[self._upcoming[0]]
        if self._workers is None:
            self._workers = (
                ProcessPoolExecutor(dataset.workers, initializer=_adopt, initargs=(dataset,))
                if has_processes
                else ThreadPoolExecutor(dataset.workers)
            )
        make = _batch_in_worker if has_processes else dataset.__getitem__
        for index in itertools.islice(self._upcoming, len(self._ahead), None):
            self._ahead.append(self._workers.submit(make, index))
        return self._ahead.popleft().result()

    def begin_epoch(self) -> None:
        self._dataset.on_epoch_begin()

    def end_epoch(self) -> None:
        self.close()
        self._dataset.on_epoch_end()

    def rewind(self) -> None:
        self.end_epoch()

    def close(self) -> None:
        self._ahead.clear()
        if self._workers is not None:
            workers, self._workers = self._workers, None
            workers.shutdown(cancel_futures=True)

    @contextlib.contextmanager
    def skipping(self) -> Iterator[None]:
        self._is_skipping = True
        try:
            yield
        finally:
            self._is_skipping = False
