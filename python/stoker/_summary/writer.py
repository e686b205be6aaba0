"""sk.summary.Writer, and its groups."""

import atexit
import itertools
import operator
import os
import queue
import socket
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Self

from stoker import _core
from stoker._summary import values

_MOST_QUEUED = 256
_file_numbers = itertools.count()


def _tensorboard() -> tuple[Any, Any]:
    try:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer import record_writer
    except ImportError as error:
        raise ImportError("Summaries need TensorBoard. Run: pip install 'stoker[tensorboard]'") from error
    # The same checksum. In Python it would cost a record more than a step of a small model takes.
    record_writer.masked_crc32c = _core.masked_crc32c
    return Event, record_writer.RecordWriter


class Writer:
    """Writes values to a file that TensorBoard can show. It needs no TensorFlow.

    The writing happens on a thread of its own. If the disk is full, it warns once and drops the rest.

    Args:
        logdir: A local folder, which is made if it is missing.

    Example:
        >>> with sk.summary.Writer("logs") as writer:
        ...     writer.scalar("error", 0.25, step=1)
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        self.logdir = os.fspath(logdir)
        if "://" in self.logdir:
            raise ValueError(
                f"logdir is {self.logdir!r}, but must be a local folder. Copy it there afterwards."
            )
        self._event, self._make_records = _tensorboard()
        # TensorBoard reads the files in the order of their names.
        origin = f"{socket.gethostname()}.{os.getpid()}.{next(_file_numbers):06}"
        name = f"events.out.tfevents.{int(time.time()):010}.{origin}"
        self._path = Path(self.logdir).expanduser().absolute() / name
        self._jobs: queue.Queue[Callable[[Any], None] | None] = queue.Queue(_MOST_QUEUED)
        self._failure: Exception | None = None
        self._has_warned = self._is_closed = False
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._serve, name="stoker summaries", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def scalar(self, tag: str, value: Any, step: int) -> None:
        """Writes one number, as a point on a curve.

        Args:
            tag: The name that TensorBoard shows it under.
            value: A number, or an array with one element.
            step: The step that it belongs to.

        Example:
            >>> with sk.summary.Writer("logs") as writer:
            ...     writer.scalar("error", 0.25, step=1)
        """
        self._add(values.scalar(tag, value), tag, step)

    def histogram(self, tag: str, value: Any, step: int) -> None:
        """Writes the distribution of an array's values.

        Args:
            tag: The name that TensorBoard shows it under.
            value: An array. Values that are not finite are left out, and counted in the scalar
                `tag/not_finite`.
            step: The step that it belongs to.

        Example:
            >>> with sk.summary.Writer("logs") as writer:
            ...     writer.histogram("noise", np.random.normal(size=1000), step=1)
        """
        self._add(values.histogram(tag, value), tag, step)

    def image(self, tag: str, value: Any, step: int) -> None:
        """Writes an image, or a stack of images.

        Args:
            tag: The name that TensorBoard shows it under. The images of a stack are `tag/0`, `tag/1` and so
                on.
            value: An array of shape `(height, width)` or `(height, width, channels)`, or a stack of either.
                Floats run from 0 to 1, and integers from 0 to 255.
            step: The step that it belongs to.

        Example:
            >>> with sk.summary.Writer("logs") as writer:
            ...     writer.image("diagonal", np.eye(28), step=1)
        """
        self._add(values.image(tag, value), tag, step)

    def audio(self, tag: str, value: Any, step: int, sample_rate: int = 44100) -> None:
        """Writes a sound.

        Args:
            tag: The name that TensorBoard shows it under.
            value: An array of shape `(frames,)` or `(frames, channels)`, of floats from -1 to 1 or of int16.
            step: The step that it belongs to.
            sample_rate: The frames in a second.

        Example:
            >>> with sk.summary.Writer("logs") as writer:
            ...     writer.audio("tone", np.sin(np.arange(8000) / 3), step=1, sample_rate=8000)
        """
        self._add(values.audio(tag, value, operator.index(sample_rate)), tag, step)

    def text(self, tag: str, value: str, step: int) -> None:
        """Writes a text, which TensorBoard shows as Markdown.

        Args:
            tag: The name that TensorBoard shows it under.
            value: The text.
            step: The step that it belongs to.

        Example:
            >>> with sk.summary.Writer("logs") as writer:
            ...     writer.text("notes", "Tried a **wider** layer.", step=1)
        """
        self._add(values.text(tag, value), tag, step)

    def flush(self) -> None:
        """Waits until all that you have written is in the file.

        Example:
            >>> with sk.summary.Writer("logs") as writer:
            ...     writer.scalar("error", 0.25, step=1)
            ...     writer.flush()
        """
        self._jobs.join()
        self._report()

    def close(self) -> None:
        """Finishes the file. The end of a `with` block, or of the program, does this too.

        Example:
            >>> writer = sk.summary.Writer("logs")
            >>> writer.scalar("error", 0.25, step=1)
            >>> writer.close()
        """
        if self._is_closed or self._process != os.getpid():
            return
        self._is_closed = True
        atexit.unregister(self.close)
        self._jobs.put(None)
        self._thread.join()
        self._report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _add(self, encode: values.Encoder, tag: str, step: Any) -> None:
        if not isinstance(tag, str):
            raise TypeError(
                f"A summary's tag is a string, but it is {tag!r}. The order is (tag, value, step)."
            )
        event = self._event(wall_time=time.time(), step=int(step))

        def write(records: Any) -> None:
            encode(event.summary)
            records.write(event.SerializeToString())

        self._queue(write)

    def _add_series(self, series: Mapping[str, list[float]], steps: Sequence[int], seconds: float) -> None:
        """A value of each tag for each step. The steps took `seconds`, and ended now."""
        end, event = time.time(), self._event()
        slots = [event.summary.value.add(tag=tag) for tag in series]

        def write(records: Any) -> None:
            for number, (step, *numbers) in enumerate(zip(steps, *series.values(), strict=True), 1):
                event.step, event.wall_time = step, end - seconds * (1 - number / len(steps))
                for slot, value in zip(slots, numbers):  # noqa: B905  (this loop is the cost of a step's summary)
                    slot.simple_value = value
                records.write(event.SerializeToString())

        self._queue(write)

    def _queue(self, job: Callable[[Any], None]) -> None:
        if self._is_closed or self._process != os.getpid():
            raise ValueError("This summary writer is closed, or is another process's. Make a new one.")
        if self._failure is None:
            self._jobs.put(job)
        self._report()

    def _report(self) -> None:
        if self._failure is not None and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"Summaries cannot be written to {self.logdir}: {self._failure}. The run goes on without "
                "them. Free some space, or choose a folder that can be written to.",
                RuntimeWarning,
                stacklevel=4,
            )

    def _serve(self) -> None:
        has_ended = False
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("wb", buffering=1 << 16) as file:
                records = self._make_records(file)
                records.write(
                    self._event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
                )
                while (job := self._jobs.get()) is not None:
                    try:
                        job(records)
                        if self._jobs.empty():
                            records.flush()
                    except Exception as error:
                        self._failure = error
                        raise
                    finally:
                        self._jobs.task_done()
                has_ended = True
        except Exception as error:
            self._failure = self._failure or error
        while not has_ended and self._jobs.get() is not None:
            self._jobs.task_done()
        self._jobs.task_done()


@dataclass(frozen=True)
class Group:
    """Says what `sk.callbacks.Summaries` writes, and how often. In between, none of it is computed.

    Args:
        every: How many steps lie between two writes.
        logs: `True` for the loss and all metrics, or a list of their names. They are the running means over
            the epoch that the progress bar shows.
        evaluate: Test data, as for `validation_data` but not a generator. Its metrics are written as
            `test/NAME`.
        weights: Whether to write a histogram of each weight, as `weights/PATH`.
        gradients: Whether to write a histogram of each gradient, as `gradients/PATH`.
        scalars: A dict from tags to functions. Each takes the model and returns a number.
        histograms: The same, for functions that return an array.
        images: The same, for functions that return an image or a stack of images.
        audio: The same, for functions that return a sound.
        text: The same, for functions that return a string.
        sample_rate: The frames in a second of `audio`.

    Example:
        >>> group = sk.summary.Group(every=100, scalars={"rate": lambda model: model.optimizer.learning_rate})
        >>> callback = sk.callbacks.Summaries("logs", group)
    """

    every: int = 1
    _: KW_ONLY
    logs: bool | Sequence[str] = False
    evaluate: Any = None
    weights: bool = False
    gradients: bool = False
    scalars: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    histograms: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    images: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    audio: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    text: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    sample_rate: int = 44100

    def __post_init__(self) -> None:
        if not hasattr(self.every, "__index__") or self.every < 1:
            raise ValueError(f"every is {self.every!r}, but must be a whole number of steps, at least 1.")
        for kind in (self.scalars, self.histograms, self.images, self.audio, self.text):
            if not isinstance(kind, Mapping) or not all(map(callable, kind.values())):
                raise TypeError(
                    "A group's own summaries are a dict from tags to functions: {'tag': lambda model: ...}."
                )
        if not self.logs and not self._computes:
            raise ValueError("This group has nothing to write. Give it logs=True, weights=True or the like.")

    @property
    def _computes(self) -> bool:
        own = (self.scalars, self.histograms, self.images, self.audio, self.text)
        return self.evaluate is not None or self.weights or self.gradients or any(own)
