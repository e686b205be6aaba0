"""One measurement of one workload. As a module, takes it in this process and prints it as JSON."""

import dataclasses
import json
import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker._bench.workloads import WORKLOADS


@dataclass(frozen=True)
class Measurement:
    microseconds_per_step: float
    first_epoch_extra_seconds: float  # tracing and compiling
    added_mebibytes: float | None  # peak resident memory over what the process held before `fit`
    loss: float
    has_learned: bool


def _memory(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) / 1024


def _reset_peak_memory() -> float | None:
    """Returns the resident memory now, or None on a system that cannot tell."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return _memory("VmRSS")


def _measure_here(name: str, options: dict[str, Any]) -> Measurement:
    import keras

    keras.utils.set_random_seed(0)
    workload = WORKLOADS[name](**options)
    memory_before = _reset_peak_memory()
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        loss = workload.fit()
        seconds.append(time.perf_counter() - start)
    steady = statistics.median(seconds[1:])
    added = None if memory_before is None else _memory("VmHWM") - memory_before
    return Measurement(
        steady / workload.steps * 1e6, seconds[0] - steady, added, loss, loss < workload.learned_loss
    )


def measure(name: str, backend: str, options: dict[str, Any]) -> Measurement:
    """Raises ChildProcessError if the run fails."""
    command = [sys.executable, "-m", "stoker._bench.measure", name, json.dumps(options)]
    run = subprocess.run(
        command, env={**os.environ, "KERAS_BACKEND": backend}, capture_output=True, text=True
    )
    if run.returncode != 0:
        raise ChildProcessError(f"{name} failed on {backend}: {run.stderr.strip()[-2000:]}")
    return Measurement(**json.loads(run.stdout.splitlines()[-1]))


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(_measure_here(sys.argv[1], json.loads(sys.argv[2])))))
