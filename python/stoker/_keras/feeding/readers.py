"""Passes over the objects that make batches in Python."""

import abc
import contextlib
import itertools
import types
import warnings
from collections.abc import Iterator
from typing import Any

from keras.src.distribution import set_distribution
from keras.src.trainers.data_adapters import get_data_adapter

from stoker._keras.feeding.source import Options
from stoker._keras.ops import distribution_lib


class Reader(abc.ABC):
    is_stateful = False
    can_skip = False  # whether it passes over batches without making them

    @property
    def length(self) -> int | None:
        """The batches of a pass, where that is known beforehand."""
        return None

    @abc.abstractmethod
    def first(self) -> Any:
        """A first batch, or None. The next pass still has it."""

    @abc.abstractmethod
    def start_pass(self) -> Iterator[Any]: ...

    def begin_epoch(self) -> None:  # noqa: B027
        pass

    def end_epoch(self) -> None:  # noqa: B027
        pass

    def rewind(self) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass

    def skipping(self) -> contextlib.AbstractContextManager[None]:
        """A block in which batches are passed over, and need not be made."""
        return contextlib.nullcontext()


class GeneratorReader(Reader):
    """Each batch is asked for when it is needed, and used once."""

    def __init__(self, generator: Iterator[Any], options: Options) -> None:
        if options.class_weight is not None:
            raise ValueError(
                "`class_weight` is not supported for a generator. Yield sample weights as a third item."
            )
        self._batches = map(self._checked, generator)
        self._ahead: list[Any] = []

    @staticmethod
    def _checked(batch: Any) -> Any:
        if not isinstance(batch, tuple):
            raise ValueError(
                f"A generator must return a tuple, (x,), (x, y) or (x, y, sample_weight), but gave a "
                f"{type(batch).__name__}."
            )
        return batch

    def first(self) -> Any:
        self._ahead = self._ahead or list(itertools.islice(self._batches, 1))
        return self._ahead[0] if self._ahead else None

    def start_pass(self) -> Iterator[Any]:
        ahead, self._ahead = self._ahead, []
        return itertools.chain(ahead, self._batches)


class AdapterReader(Reader):
    """tf.data, PyTorch's DataLoader and Grain, through Keras' own adapters."""

    def __init__(self, x: Any, options: Options) -> None:
        # The engine takes each rank's share of a batch, so Keras is not to.
        distribution = distribution_lib.current()
        set_distribution(None)
        try:
            self._adapter = get_data_adapter(x, shuffle=options.shuffle, class_weight=options.class_weight)
        finally:
            set_distribution(distribution)

    @property
    def length(self) -> int | None:
        count: int | None = self._adapter.num_batches
        return count

    def first(self) -> Any:
        self.begin_epoch()
        batch = next(self.start_pass(), None)
        self.end_epoch()
        return batch

    def start_pass(self) -> Iterator[Any]:
        batches: Iterator[Any] = iter(self._adapter.get_numpy_iterator())
        return batches

    def begin_epoch(self) -> None:
        self._adapter.on_epoch_begin()

    def end_epoch(self) -> None:
        self._adapter.on_epoch_end()


def reader_for(x: Any, options: Options) -> Reader:
    if not isinstance(x, types.GeneratorType):
        return AdapterReader(x, options)
    if options.shuffle:
        warnings.warn(
            "`shuffle=True` was passed, but a generator's batches are used in the order in which they come. "
            "Shuffle inside it, and pass shuffle=False.",
            stacklevel=2,
        )
    return GeneratorReader(x, options)
