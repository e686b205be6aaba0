import time
from collections.abc import Callable


def fastest(*actions: Callable[[], object], turns: int = 9) -> list[float]:
    """The best time of each, in seconds. They take turns, so that a slow spell falls on all alike."""
    best = [float("inf")] * len(actions)
    for _ in range(turns):
        for i, action in enumerate(actions):
            start = time.perf_counter()
            action()
            best[i] = min(best[i], time.perf_counter() - start)
    return best
