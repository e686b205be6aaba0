"""The share of each workload's step that 16 threads cannot split. It needs no machine with 16 cores.

Each kernel's time is measured on one thread, and its number of threads is read from a run with 16. The
share is the serial fraction that would give the same total under Amdahl's law.
"""

import sys
from collections import Counter

import stoker as sk
from stoker._arrays.units import columns, duration
from stoker._tools.bench.workload import Workload
from stoker._tools.bench.workloads import WORKLOADS

THREADS = 16
STEPS = 4


def seconds_by_kernel(workload: Workload, threads: int) -> tuple[Counter[str], Counter[str]]:
    """Summed over the threads, and shared among those that worked side by side."""
    sk.configure(threads=threads)
    workload.fit()
    with sk.profile() as profile:
        workload.fit()
    summed: Counter[str] = Counter()
    shared: Counter[str] = Counter()
    for total in profile._recording.kernels("cpu"):
        summed[total.site.label] += total.seconds
        shared[total.site.label] += total.wall_seconds
    return summed, shared


def main() -> None:
    rows = [("Workload", "Step on one thread", "Serial share", "Most of it")]
    for name in sys.argv[1:] or WORKLOADS:
        workload = WORKLOADS[name]().first(STEPS)
        (alone, _), (summed, shared) = seconds_by_kernel(workload, 1), seconds_by_kernel(workload, THREADS)
        # A kernel that is fused in another way for 16 threads counts as serial.
        lost = {k: t * ((shared[k] / summed[k] if summed[k] else 1) - 1 / THREADS) for k, t in alone.items()}
        share = sum(lost.values()) / alone.total() / (1 - 1 / THREADS)
        rows.append((name, duration(alone.total() / STEPS), f"{share:.1%}", max(lost, key=lost.get)[-70:]))
    print(*columns(rows, "<>><"), sep="\n")


if __name__ == "__main__":
    main()
