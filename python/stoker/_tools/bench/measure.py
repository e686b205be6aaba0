"""One measurement of one workload. As a module, takes it in this process and prints it as JSON."""

import dataclasses
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stoker._tools.bench.workloads import WORKLOADS


@dataclass(frozen=True)
class Measurement:
    step_seconds: float
    first_step_seconds: float  # tracing and compiling included
    predict_seconds: float  # for each batch
    one_row_seconds: float  # a whole call of predict
    added_mebibytes: float | None  # peak resident memory over what the process held before `fit`
    loss: float
    has_learned: bool
    share_of_peak: float | None  # of Stoker's device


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


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _steady_seconds(action: Callable[[], object], turns: int = 3) -> float:
    action()
    return statistics.median(_seconds(action) for _ in range(turns))


def _measure_here(name: str, options: dict[str, Any]) -> Measurement:
    import keras

    keras.utils.set_random_seed(0)
    workload = WORKLOADS[name](**options)
    memory_before = _reset_peak_memory()
    first_step = _seconds(workload.first(1).fit)
    losses: list[float] = []
    step = _steady_seconds(lambda: losses.append(workload.fit())) / workload.steps
    added = None if memory_before is None else _memory("VmHWM") - memory_before
    some = workload.first(200)
    predict = _steady_seconds(some.predict) / some.steps
    one_row = _steady_seconds(lambda: workload.model.predict(workload.x[:1], verbose=0), 9)
    share = None
    if keras.backend.backend() == "stoker":
        import stoker as sk
        from stoker._profile.peak import peak_of

        flops = sk.inspect(workload.model, workload.x, workload.y, batch_size=workload.batch_size).flops
        share = flops / step / peak if (peak := peak_of(sk.settings().device).flops) else None
    has_learned = losses[-1] < workload.learned_loss
    return Measurement(step, first_step, predict, one_row, added, losses[-1], has_learned, share)


def measure(name: str, backend: str, options: dict[str, Any], seconds: float | None = None) -> Measurement:
    """Raises ChildProcessError if the run fails, and subprocess.TimeoutExpired after `seconds`."""
    command = [sys.executable, "-m", "stoker._tools.bench.measure", name, json.dumps(options)]
    environment = {**os.environ, "KERAS_BACKEND": backend}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=seconds)
    if run.returncode != 0:
        raise ChildProcessError(f"{name} failed on {backend}: {run.stderr.strip()[-2000:]}")
    return Measurement(**json.loads(run.stdout.splitlines()[-1]))


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(_measure_here(sys.argv[1], json.loads(sys.argv[2])))))
