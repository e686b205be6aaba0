"""Batches that Python makes: generators, PyDatasets, tf.data and PyTorch's DataLoader."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from keras.src.distribution import set_distribution
from keras.src.trainers.epoch_iterator import EpochIterator

from stoker import _core, _spans
from stoker._trees import flatten_arrays
from stoker.keras_backend import distribution_lib, replay
from stoker.keras_backend.batches import Batches, require_same_data
from stoker.keras_backend.steps import Outputs, Step

# A shorter step is over before another thread would have woken.
_SHORTEST_OVERLAPPED_SECONDS = 100e-6


class StreamedBatches(Batches):
    """The next batch is made on the caller's thread, while another runs the step."""

    def __init__(self, **arguments: Any) -> None:
        distribution_lib.shuffle_alike()
        # The engine takes each rank's share of a batch, so Keras is not to.
        distribution = distribution_lib.current()
        set_distribution(None)
        try:
            self._iterator = EpochIterator(**arguments)
        finally:
            set_distribution(distribution)
        self._sidecar: _core.Sidecar | None = None
        self._epochs_started = 0

    @property
    def steps_per_epoch(self) -> int | None:  # type: ignore[override]
        count: int | None = self._iterator.num_batches
        return count

    def example(self) -> Any:
        first = next(iter(self._iterator), None)
        self.rewind()
        if first is None:
            raise ValueError("The data has no batches. Give at least one.")
        arrays, structure = flatten_arrays(first[2][0])
        return structure.unflatten(arrays)

    def compile(self, step: Step) -> None:
        arrays, structure = flatten_arrays(self.example())
        if compiled := step.compiled(structure, _core.specs_of(arrays)):
            step.latest = compiled.program

    def start_epoch(self, step: Step, order: int = 0) -> None:
        self.step = step
        self._random_at_epoch = replay.random_state()
        if self._epochs_started == 0:
            self._random_at_first_epoch = self._random_at_epoch
        self._epochs_started += 1
        self._source = self._epoch()
        self._next: Outputs | Exception | None = None
        self._again: deque[Outputs] = deque()  # these come before `_next`
        self._since_mark: list[Outputs] | None = None
        self._fetched = self._taken = 0
        self._long_steps_in_a_row = 0

    def _epoch(self) -> Iterator[Outputs]:
        for _, _, (batch,) in self._iterator:
            yield flatten_arrays(batch)

    def _fetch(self) -> None:
        try:
            with _spans.span(_spans.DATA_SOURCE, _core.Activity.INPUT):
                self._next = next(self._source, None)
            self._fetched += 1
        except Exception as error:  # raised when its batch is due, after this step's callbacks
            self._next = error

    def has_more(self) -> bool:
        if self._again:
            return True
        if self._next is None:
            self._fetch()
        if isinstance(self._next, Exception):
            raise self._next
        return self._next is not None

    def steps_taken(self) -> int:
        return self._taken

    def peek(self) -> Outputs:
        batch = self._again[0] if self._again else self._next
        assert isinstance(batch, tuple)
        return batch

    def next_rows(self) -> None:
        return None

    def _take(self) -> Outputs:
        self._last_taken = self.peek()
        if self._again:
            self._again.popleft()
        else:
            self._next = None
        if self._since_mark is not None:
            self._since_mark.append(self._last_taken)
        self._taken += 1
        return self._last_taken

    def _compile_for(self, batch: Outputs) -> None:
        self.step.compiled(batch[1], _core.specs_of(batch[0]))

    def mark(self) -> Callable[[], None]:
        self._compile_for(self.peek())
        since_mark = self._since_mark = []

        def come_back() -> None:
            self._again.extendleft(reversed(since_mark))
            self._taken -= len(since_mark)
            since_mark.clear()

        return come_back

    def resumes_exactly(self) -> bool:
        return replay.is_py_dataset(self._iterator)

    def _description(self) -> dict[str, Any]:
        if not self.resumes_exactly():
            return {"source": "stream"}
        return {"source": "PyDataset", "steps_per_epoch": self.steps_per_epoch}

    def place(self) -> dict[str, Any]:
        return {
            "data": self._description(),
            "epochs_before": self._epochs_started - 1,
            "random_at_first_epoch": self._random_at_first_epoch,
            "random_at_epoch": self._random_at_epoch,
            "taken": self._taken,
            "has_fetched_ahead": self._fetched > self._taken,
            "last_batch": replay.digest(self._last_taken[0]),
        }

    def resume(self, place: dict[str, Any]) -> None:
        require_same_data(place["data"], self._description())
        self._random_at_first_epoch = place["random_at_first_epoch"]
        self._epochs_started = place["epochs_before"] + 1
        if self.resumes_exactly():
            replay.set_random_state(self._random_at_first_epoch)
            replay.pass_over_epochs(self._iterator, place["epochs_before"])
        self._random_at_epoch = place["random_at_epoch"]
        replay.set_random_state(self._random_at_epoch)
        while self._taken < place["taken"] and self.has_more():
            self._take()
        if self._taken == 0:
            raise ValueError("fit was given data that has no batches")
        self._compile_for(self._last_taken)
        if place["has_fetched_ahead"]:
            self._fetch()
        if self.resumes_exactly() and replay.digest(self._last_taken[0]) != place["last_batch"]:
            warnings.warn(
                "The PyDataset now gives other batches than it did before the checkpoint, so training goes "
                "on, but not exactly as it would have. Seed its random numbers, and keep its data as it was.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _run_one(self, substitute: Step | None) -> Outputs:
        arrays, structure = self._take()
        if facts := _spans.facts:
            facts.steps[_core.current_device(), len(arrays[0]) if arrays[0].ndim else 1] += 1
        compiled = self.step.compiled(structure, _core.specs_of(arrays))
        if compiled is None or substitute is not None:
            return (substitute or self.step).run(structure, arrays)
        if self._fetched == 1:
            self.step.latest = compiled.program
        # A fetch after the last batch calls the data's on_epoch_end, which must see the last step done.
        if self._sidecar and self._next is None and self._fetched != self.steps_per_epoch:
            return self._sidecar.run(compiled.program, arrays, self._fetch), compiled.outputs
        start = time.perf_counter()
        outputs = compiled.program(arrays)
        is_long = time.perf_counter() - start > _SHORTEST_OVERLAPPED_SECONDS
        self._long_steps_in_a_row = self._long_steps_in_a_row + 1 if is_long else 0
        if self._long_steps_in_a_row >= 3:
            self._sidecar = self._sidecar or _core.Sidecar()
        return outputs, compiled.outputs

    def rewind(self) -> None:
        self._iterator.reset()
        # A PyDataset's workers keep what they made ahead, which would shift every later epoch.
        workers = getattr(self._iterator.data_adapter, "enqueuer", None)
        if workers is not None and self._iterator.data_adapter.num_batches is not None:
            workers.ready_queue.queue.clear()
