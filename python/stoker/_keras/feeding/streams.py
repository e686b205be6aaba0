"""Batches that Python makes: generators, PyDatasets, tf.data and PyTorch's DataLoader."""

import contextlib
import hashlib
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.trees import Structure, flatten
from stoker._keras.feeding.columns import Column, to_tensor
from stoker._keras.feeding.float_types import FloatTypes
from stoker._keras.feeding.random_state import random_state, set_random_state
from stoker._keras.feeding.readers import Reader
from stoker._keras.feeding.source import (
    NO_BATCHES,
    Batch,
    Lanes,
    Options,
    Source,
    limited_steps,
    require_same_data,
)
from stoker._keras.feeding.sparse import SparseColumn, any_column
from stoker._keras.feeding.sparse_batches import outlined, packed
from stoker._keras.feeding.strings import encoder_for, with_text_wrapped
from stoker._keras.ops import distribution_lib
from stoker._keras.ops.arguments import is_sparse

# A shorter step is over before another thread would have woken.
_SHORTEST_OVERLAPPED_SECONDS = 100e-6


def _digest(batch: Batch | None) -> str:
    return hashlib.sha256(b"".join(x.numpy().tobytes() for x in (batch[0] if batch else ()))).hexdigest()


def _converted(leaf: Any, widest: str) -> Any:
    if not isinstance(leaf, Column):
        return to_tensor(leaf, widest, "A batch")
    column = leaf.read_as(widest)
    return column if isinstance(column, SparseColumn) else column.to_array()


class StreamSource(Source):
    """The next batch is made on the caller's thread, while another runs the step."""

    runs_users_code = True

    def __init__(self, model: Any, given: Any, reader: Reader, options: Options) -> None:
        distribution_lib.shuffle_alike()
        self.given, self._reader, self.is_stateful = given, reader, reader.is_stateful
        self._float_types = FloatTypes(model)
        self._encode, self._has_text = encoder_for(model, options.mode), False
        self._encoded: tuple[Batch, Any, Batch] | None = None  # a batch, a step, and what that takes
        self._steps = limited_steps(options.steps, reader.length)
        self._counted: int | None = None  # the batches of the latest whole pass
        self._pass: Iterator[Any] | None = None
        self._epochs_started = 0
        self._next: Batch | Exception | None = None
        self._last_taken: Batch | None = None
        self._step_thread: _core.StepThread | None = None

    @property
    def steps_per_epoch(self) -> int | None:  # type: ignore[override]
        return self._steps or self._reader.length or self._counted

    def _to_batch(self, given: Any) -> Batch:
        if not self._has_text:
            try:
                return self._to_arrays(given)
            except TypeError:
                if with_text_wrapped(given) is None:
                    raise
                self._has_text = True
        wrapped = with_text_wrapped(given)
        return self._to_arrays(given if wrapped is None else wrapped)

    def _for_the_step(self, batch: Batch) -> Batch:
        if not self._has_text:
            return batch
        step = self._encode.step()
        if self._encoded is None or self._encoded[0] is not batch or self._encoded[1] is not step:
            self._encoded = batch, step, self._encode(*batch)
        return self._encoded[2]

    def _to_arrays(self, given: Any) -> Batch:
        leaves, structure = flatten(given)
        if has_sparse := any(map(is_sparse, leaves)):
            leaves = [any_column(x, "A batch") if is_sparse(x) else x for x in leaves]
            given = structure.unflatten(leaves)
        widest = self._float_types.for_leaves(given, len(leaves))
        arrays = [_converted(*pair) for pair in zip(leaves, widest, strict=True)]
        return packed(arrays, structure, self._has_text) if has_sparse else (arrays, structure)

    def _first_batch(self) -> Batch:
        if (first := self._reader.first()) is None:
            raise ValueError(NO_BATCHES)
        return self._to_batch(first)

    def example(self) -> Any:
        arrays, structure = self._first_batch()
        batch = outlined(structure.unflatten(arrays))
        return batch.data if isinstance(batch, Lanes) else batch

    def typical_specs(self) -> tuple[Structure, list[_core.Spec]]:
        at_hand = self._next if isinstance(self._next, tuple) else self._last_taken
        arrays, structure = self._for_the_step(at_hand or self._first_batch())
        return structure, _core.specs_of(arrays)

    def start_epoch(self, order: int = 0) -> None:
        self._random_at_epoch = random_state()
        if self._epochs_started == 0:
            self._random_at_first_epoch = self._random_at_epoch
        self._epochs_started += 1
        self._batches = self._epoch()
        self._next = None
        self._again: deque[Batch] = deque()  # these come before `_next`
        self._since_mark: list[Batch] | None = None
        self._fetched = self.steps_taken = self._long_steps_in_a_row = 0

    def _epoch(self) -> Iterator[Any]:
        """An epoch with a number of steps goes on with the pass over the data that the last one left."""
        self._reader.begin_epoch()
        if self._steps is None:
            self._pass = None
        count = 0
        while count != self._steps and (batch := self._read(may_restart=count == 0)) is not None:
            count += 1
            yield batch
        self._reader.end_epoch()
        if self._steps and 0 < count < self._steps:
            warnings.warn(
                f"Your input ran out of data after {count} of the epoch's {self._steps} steps. Leave out the "
                "number of steps, or make the data repeat.",
                stacklevel=2,
            )
        if self._steps is None:
            self._counted = count

    def _read(self, may_restart: bool) -> Any:
        """The next batch of this pass, or None."""
        batch = None if self._pass is None else next(self._pass, None)
        if batch is None and may_restart:
            self._pass = self._reader.start_pass()
            batch = next(self._pass, None)
        return batch

    def _fetch(self) -> None:
        try:
            with spans.span(spans.DATA_SOURCE, _core.Activity.INPUT):
                batch = next(self._batches, None)
                self._next = None if batch is None else self._to_batch(batch)
            self._fetched += 1
        except Exception as error:  # raised when its batch is due, after this step's callbacks
            self._next = error

    def _fetch_ahead(self) -> None:
        self._fetch()
        if isinstance(self._next, tuple):
            with contextlib.suppress(Exception):  # raised again when the batch is due
                self._for_the_step(self._next)

    def has_more(self) -> bool:
        if self._again:
            return True
        if self._next is None:
            self._fetch()
        if isinstance(self._next, Exception):
            raise self._next
        return self._next is not None

    def peek(self) -> Batch:
        return self._for_the_step(self._due())

    def _due(self) -> Batch:
        batch = self._again[0] if self._again else self._next
        assert isinstance(batch, tuple)
        return batch

    def take(self) -> Batch:
        batch = self.peek()
        self._move_on()
        return batch

    def _move_on(self) -> None:
        self._last_taken = self._due()
        if self._again:
            self._again.popleft()
        else:
            self._next = None
        if self._since_mark is not None:
            self._since_mark.append(self._last_taken)
        self.steps_taken += 1

    def feed(self, program: _core.Program) -> list[_core.Array]:
        arrays = self.take()[0]
        # A fetch after the last batch calls the data's on_epoch_end, which comes after the last step.
        if self._step_thread and self._next is None and self._fetched != self.steps_per_epoch:
            return self._step_thread.run(program, arrays, self._fetch_ahead)
        start = time.perf_counter()
        outputs = program(arrays)
        is_long = time.perf_counter() - start > _SHORTEST_OVERLAPPED_SECONDS
        self._long_steps_in_a_row = self._long_steps_in_a_row + 1 if is_long else 0
        if self._long_steps_in_a_row >= 3 and not self.is_watched:
            self._step_thread = self._step_thread or _core.StepThread()
        return outputs

    def rewind(self) -> None:
        self._pass = None
        self._reader.rewind()

    def close(self) -> None:
        self._reader.close()

    def mark(self) -> Callable[[], None]:
        since_mark = self._since_mark = []

        def come_back() -> None:
            self._again.extendleft(reversed(since_mark))
            self.steps_taken -= len(since_mark)
            since_mark.clear()

        return come_back

    def _description(self) -> dict[str, Any]:
        if not self._reader.can_skip:
            return {"source": "stream"}
        return {"source": "PyDataset", "steps_per_epoch": self.steps_per_epoch}

    def place(self) -> dict[str, Any]:
        return {
            "data": self._description(),
            "epochs_before": self._epochs_started - 1,
            "random_at_first_epoch": self._random_at_first_epoch,
            "random_at_epoch": self._random_at_epoch,
            "taken": self.steps_taken,
            "has_fetched_ahead": self._fetched > self.steps_taken,
            "last_batch": _digest(self._last_taken),
        }

    def resume(self, place: dict[str, Any]) -> None:
        self._random_at_first_epoch = place["random_at_first_epoch"]
        self._epochs_started = place["epochs_before"] + 1
        set_random_state(self._random_at_first_epoch)
        with self._reader.skipping():
            for _ in range(place["epochs_before"]):
                if self._reader.can_skip or self._steps:
                    deque(self._epoch(), maxlen=0)
                else:  # each epoch is a pass of its own, whose order is drawn as it starts
                    self._reader.first()
        require_same_data(place["data"], self._description())
        self._random_at_epoch = place["random_at_epoch"]
        set_random_state(self._random_at_epoch)
        while self.steps_taken < place["taken"] and self.has_more():
            self._move_on()
        if self.steps_taken == 0:
            raise ValueError("fit was given data that has no batches")
        if place["has_fetched_ahead"]:
            self._fetch()
        if _digest(self._last_taken) != place["last_batch"]:
            warnings.warn(
                "The data now gives other batches than it did before the checkpoint, so training goes "
                "on, but not exactly as it would have. Seed its random numbers, and keep its data as it was.",
                RuntimeWarning,
                stacklevel=2,
            )

    def identity(self) -> Any:
        return {"batches": self.given, "steps": self._steps}
