"""One backend on one workload, kept alive in a process of its own so that it can take turns with others."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from typing import Any

# Several processes share the card, and JAX and TensorFlow would each take nearly all of its memory.
_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


class Contestant:
    """Raises ChildProcessError if its process fails, or takes over `patience` seconds to start."""

    def __init__(
        self, workload: str, backend: str, options: dict[str, Any], patience: float | None = None
    ) -> None:
        self.workload, self.backend, self.options = workload, backend, options
        self.figures: dict[str, list[float]] = {}
        self.has_learned: bool | None = None  # unknown until it has trained for long enough
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", "stoker._tools.bench.worker", workload, json.dumps(options)],
            env={**os.environ, **_ON_DEMAND, "KERAS_BACKEND": backend},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        timer = threading.Timer(patience or threading.TIMEOUT_MAX, self._process.kill)
        timer.start()
        try:
            self.measure("start")
        finally:
            timer.cancel()

    def measure(self, task: str) -> None:
        """`task` is a method of the worker."""
        assert self._process.stdout is not None
        print(task, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            self._process.wait()
            self._errors.seek(0)
            words = f"{self.workload} failed on {self.backend}: {self._errors.read().strip()[-2000:]}"
            self.close()
            raise ChildProcessError(words)
        figures = json.loads(answer)
        self.has_learned = figures.pop("has_learned", self.has_learned)
        for name, value in figures.items():
            self.figures.setdefault(name, []).append(value)

    def median(self, name: str = "step") -> float:
        return statistics.median(self.figures.get(name) or [float("nan")])

    def close(self) -> None:
        self._process.kill()
        self._errors.close()
        with self._process:  # which closes its pipes, and waits
            pass
