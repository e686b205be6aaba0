import re
import time
from collections.abc import Callable
from pathlib import Path


def fastest(*actions: Callable[[], object], turns: int = 9) -> list[float]:
    """The best time of each, in seconds. They take turns, so that a slow spell falls on all alike."""
    best = [float("inf")] * len(actions)
    for _ in range(turns):
        for i, action in enumerate(actions):
            start = time.perf_counter()
            action()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def peak_bytes_added(action: Callable[[], object]) -> int:
    """To what is resident before."""

    def resident(field: str) -> int:
        return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    action()
    return resident("VmHWM") - before
