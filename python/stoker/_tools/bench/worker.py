"""A contestant's process. Each line of input names a measurement, and each line of output is its JSON."""

import functools
import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stoker._tools.bench.workloads import WORKLOADS

_BURST_SECONDS = 0.2
_EPOCHS_TO_LEARN = 4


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


def _seconds(action: Callable[[], object], at_least: float = 0) -> float:
    """For each of the runs that fill that time."""
    start, runs = time.perf_counter(), 0
    while runs == 0 or time.perf_counter() - start < at_least:
        action()
        runs += 1
    return (time.perf_counter() - start) / runs


class Worker:
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        import keras

        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy(options.pop("policy", "float32"))
        self._workload = WORKLOADS[name](**options)
        self._losses: list[float] = []
        self._has_predicted = False

    def _epoch(self) -> None:
        self._losses.append(self._workload.fit())

    def start(self) -> dict[str, float]:
        memory_before = _reset_peak_memory()
        figures = {"first_step": _seconds(self._workload.first(1).fit)}
        self._epoch()
        # Each backend's tensors have a device, whose name says so if it is the CPU.
        figures["is_on_gpu"] = "cpu" not in str(self._workload.model.weights[0].value.device).lower()
        if memory_before is not None:
            figures["added_mebibytes"] = _memory("VmHWM") - memory_before
        return figures | self.train()

    def train(self) -> dict[str, float]:
        figures = {"step": _seconds(self._epoch, _BURST_SECONDS) / self._workload.steps}
        if len(self._losses) >= _EPOCHS_TO_LEARN:
            loss = self._losses[_EPOCHS_TO_LEARN - 1]
            figures |= {"loss": loss, "has_learned": loss < self._workload.learned_loss}
        return figures

    def predict(self) -> dict[str, float]:
        some = self._workload.first(200)
        one_row = functools.partial(some.model.predict, some.x[:1], verbose=0)
        actions: dict[str, Callable[[], object]] = {"predict": some.predict, "one_row": one_row}
        for action in () if self._has_predicted else actions.values():
            action()
        self._has_predicted = True
        figures = {name: _seconds(action, _BURST_SECONDS / 4) for name, action in actions.items()}
        return figures | {"predict": figures["predict"] / some.steps}

    def count(self) -> dict[str, float]:
        """How long a step would take at the peak rate of Stoker's device."""
        import stoker as sk
        from stoker._profile.peak import peak_of

        w, peak = self._workload, peak_of(sk.settings().device).flops
        flops = sk.inspect(w.model, w.x, w.y, batch_size=w.batch_size).flops
        return {"step_at_peak": flops / peak} if peak else {}


if __name__ == "__main__":
    # Whatever a library prints goes with the errors.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    worker = Worker(sys.argv[1], json.loads(sys.argv[2]))
    for line in sys.stdin:
        print(json.dumps(getattr(worker, line.strip())()), file=answers, flush=True)
