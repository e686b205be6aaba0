"""Batches that Python makes: generators, PyDatasets, tf.data and PyTorch's DataLoader."""

import time
from collections.abc import Iterator
from typing import Any

from keras.src.distribution import set_distribution
from keras.src.trainers.epoch_iterator import EpochIterator

from stoker import _core, _spans
from stoker._trees import flatten_arrays
from stoker.keras_backend import distribution_lib
from stoker.keras_backend.batches import Batches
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
        self._step = step
        self._source: Iterator[Outputs] = (flatten_arrays(batch) for _, _, (batch,) in self._iterator)
        self._next: Outputs | Exception | None = None
        self._fetched = 0
        self._long_steps_in_a_row = 0

    def _fetch(self) -> None:
        try:
            with _spans.span(_spans.DATA_SOURCE, _core.Activity.INPUT):
                self._next = next(self._source, None)
            self._fetched += 1
        except Exception as error:  # raised when its batch is due, after this step's callbacks
            self._next = error

    def has_more(self) -> bool:
        if self._next is None:
            self._fetch()
        if isinstance(self._next, Exception):
            raise self._next
        return self._next is not None

    def _run_one(self, substitute: Step | None) -> Outputs:
        assert isinstance(self._next, tuple)
        (arrays, structure), self._next = self._next, None
        if facts := _spans.facts:
            facts.steps[_core.current_device(), len(arrays[0]) if arrays[0].ndim else 1] += 1
        compiled = self._step.compiled(structure, _core.specs_of(arrays))
        if compiled is None or substitute is not None:
            return (substitute or self._step).run(structure, arrays)
        if self._fetched == 1:
            self._step.latest = compiled.program
        # A fetch after the last batch calls the data's on_epoch_end, which must see the last step done.
        if self._sidecar and self._fetched != self.steps_per_epoch:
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
