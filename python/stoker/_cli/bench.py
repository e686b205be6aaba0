"""Time the reference workloads, beside the other Keras backends that are installed."""

import argparse
import importlib.util
import os
import sys
from typing import Any

import stoker
from stoker._bench.measure import Measurement, measure
from stoker._bench.workloads import WORKLOADS

# The options of `compile` that are tried for each peer. Stoker runs with the defaults.
_TUNINGS: dict[str, list[dict[str, Any]]] = {
    "jax": [{"steps_per_execution": steps} for steps in (5, 25, 125)],
    "tensorflow": [{"steps_per_execution": 125, "jit_compile": jit} for jit in (False, True)],
    "torch": [{}],
}
# A custom step has to be written for each backend.
_UNWRITTEN = {("adversarial", "torch")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)"
    )
    parser.add_argument("--device", help="for Stoker; the peers choose their own")
    parser.add_argument(
        "--rounds", type=int, default=3, help="turns for each backend; the best counts (default: 3)"
    )
    parser.add_argument("--peers", nargs="*", choices=list(_TUNINGS), help="default: all that are installed")


def _speed(measurement: Measurement) -> float:
    return measurement.microseconds_per_step


def _compare(name: str, peers: list[str], rounds: int) -> bool:
    """Prints the table of one workload. Returns whether every run learned."""
    options: dict[str, dict[str, Any]] = {"stoker": {}}
    taken = {"stoker": [measure(name, "stoker", {})]}
    for peer in peers:
        tried = [(measure(name, peer, tuning), tuning) for tuning in _TUNINGS[peer]]
        options[peer] = min(tried, key=lambda pair: _speed(pair[0]))[1]
        taken[peer] = [measurement for measurement, _ in tried]
    # In turns, so that a slow spell of the machine falls on all alike.
    for _ in range(rounds - 1):
        for backend, measurements in taken.items():
            measurements.append(measure(name, backend, options[backend]))

    ours = min(map(_speed, taken["stoker"]))
    print(f"\n{name:<12}  us/step  x Stoker  start-up s  fit adds MiB     loss  options")
    for backend, measurements in taken.items():
        best = min(measurements, key=_speed)
        leanest = min(
            (m.added_mebibytes for m in measurements if m.added_mebibytes is not None), default=float("nan")
        )
        tuning = ", ".join(f"{key}={value}" for key, value in options[backend].items())
        print(
            f"{backend:<12}{_speed(best):>9.1f}{_speed(best) / ours:>10.1f}"
            f"{best.first_epoch_extra_seconds:>12.2f}{leanest:>14.1f}{best.loss:>9.4f}  {tuning}",
            flush=True,
        )
    failures = [
        backend for backend, measurements in taken.items() if not all(m.has_learned for m in measurements)
    ]
    if failures:
        print(
            f"stoker: {name} did not learn on {', '.join(failures)}, so its times mean nothing.",
            file=sys.stderr,
        )
    return not failures


def run(options: argparse.Namespace) -> int:
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        raise ValueError(f"there is no workload {unknown[0]!r}. Choose from: {', '.join(WORKLOADS)}.")
    peers = (
        [name for name in _TUNINGS if importlib.util.find_spec(name)]
        if options.peers is None
        else options.peers
    )
    if options.device:
        os.environ["STOKER_DEVICE"] = options.device
    now = stoker.settings()
    model = next(device.model for device in stoker.devices() if device == now.device)
    print(f"Stoker {stoker.__version__} on {now.device} ({model}; {now.threads} threads, {now.simd}).")
    learned = [
        _compare(name, [peer for peer in peers if (name, peer) not in _UNWRITTEN], options.rounds)
        for name in options.workloads or WORKLOADS
    ]
    return 0 if all(learned) else 1
