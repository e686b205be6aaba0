"""Time the reference workloads, beside the other Keras backends that are installed."""

import argparse
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import stoker
from stoker._arrays.units import columns, duration
from stoker._tools.bench import chart
from stoker._tools.bench.measure import Measurement, measure
from stoker._tools.bench.workloads import WORKLOADS

_PEERS = ("jax", "tensorflow", "torch")
# A custom step has to be written for each backend.
_UNWRITTEN = {("adversarial", "torch")}
# A longer step hides the cost of starting it, so steps_per_execution needs no search.
_SHORT_STEP_SECONDS = 1e-3
# A peer is measured again only if it came this near to the best.
_CONTENDING = 1.5

Runs = dict[str, list[Measurement]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)"
    )
    parser.add_argument("--device", help="for Stoker; the peers choose their own")
    parser.add_argument(
        "--rounds", type=int, default=3, help="turns for each backend; the best counts (default: 3)"
    )
    parser.add_argument("--peers", nargs="*", choices=_PEERS, help="default: all that are installed")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the chart there")


def _tunings(peer: str, has_short_steps: bool) -> list[dict[str, Any]]:
    """The options of `compile` that are tried. Stoker runs with the defaults."""
    if peer == "jax":
        return [{"steps_per_execution": steps} for steps in ((25, 125) if has_short_steps else (5,))]
    if peer == "tensorflow":
        steps = 125 if has_short_steps else 5
        return [{"steps_per_execution": steps, "jit_compile": jit} for jit in (False, True)]
    return [{}]


def _best(measurements: list[Measurement], field: str = "step_seconds") -> float:
    values = [value for m in measurements if (value := getattr(m, field)) is not None]
    return float(min(values, default=float("nan")))


def _tune(name: str, peer: str, has_short_steps: bool) -> list[tuple[Measurement, dict[str, Any]]]:
    tried: list[tuple[Measurement, dict[str, Any]]] = []
    patience = None
    for tuning in _tunings(peer, has_short_steps):
        start = time.perf_counter()
        try:
            tried.append((measure(name, peer, tuning, patience), tuning))
        except subprocess.TimeoutExpired:
            print(f"Gave up {peer} with {tuning}: it took twice as long as without.", flush=True)
        patience = patience or 2 * (time.perf_counter() - start)
    return tried


def _compare(name: str, peers: list[str], rounds: int) -> tuple[Runs, dict[str, dict[str, Any]]]:
    runs, options = {"stoker": [measure(name, "stoker", {})]}, dict[str, dict[str, Any]](stoker={})
    for peer in peers:
        tried = _tune(name, peer, _best(runs["stoker"]) < _SHORT_STEP_SECONDS)
        runs[peer] = [measurement for measurement, _ in tried]
        options[peer] = min(tried, key=lambda pair: pair[0].step_seconds)[1]
    leading = min((_best(runs[peer]) for peer in peers), default=0)
    contenders = ["stoker", *(peer for peer in peers if _best(runs[peer]) < _CONTENDING * leading)]
    # In turns, so that a slow spell of the machine falls on all alike.
    for backend in contenders * (rounds - 1):
        runs[backend].append(measure(name, backend, options[backend]))
    return runs, options


def _print_table(name: str, runs: Runs, options: dict[str, dict[str, Any]]) -> None:
    rows = [(name, "Step", "x Stoker", "Predict", "One row", "First step", "fit adds", "Loss", "")]
    for backend, taken in runs.items():
        share = max(m.share_of_peak or 0 for m in taken)
        tuning = ", ".join(f"{key}={value}" for key, value in options[backend].items())
        predict, one_row, first = (
            duration(_best(taken, f"{field}_seconds")) for field in ("predict", "one_row", "first_step")
        )
        step, ratio = duration(_best(taken)), f"{_best(taken) / _best(runs['stoker']):.2f}"
        memory, loss = f"{_best(taken, 'added_mebibytes'):.1f} MiB", f"{_best(taken, 'loss'):.3f}"
        remark = f"{share:.0%} of the measured peak" if share else tuning
        rows.append((backend, step, ratio, predict, one_row, first, memory, loss, remark))
    print("", *columns(rows, "<>>>>>>><"), sep="\n", flush=True)


def _check(options: argparse.Namespace) -> None:
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        raise ValueError(f"there is no workload {unknown[0]!r}. Choose from: {', '.join(WORKLOADS)}.")
    if missing := [peer for peer in options.peers or () if not importlib.util.find_spec(peer)]:
        raise ValueError(f"{missing[0]} is not installed. Install it, or leave it out of --peers.")
    if options.chart and (options.chart.suffix != ".svg" or not os.access(options.chart.parent, os.W_OK)):
        raise ValueError(f"cannot draw to {options.chart}. Name an .svg file in a writable folder.")


def run(options: argparse.Namespace) -> int:
    _check(options)
    peers = [p for p in _PEERS if importlib.util.find_spec(p)] if options.peers is None else options.peers
    if options.device:
        os.environ["STOKER_DEVICE"] = options.device
    now = stoker.settings()
    model = next(device.model for device in stoker.devices() if device == now.device)
    machine = f"{now.device} ({model}; {now.threads} threads, {now.simd})"
    print(f"Stoker {stoker.__version__} on {machine}, with Keras {importlib.metadata.version('keras')}.")
    bars, status = [], 0
    for name in options.workloads or WORKLOADS:
        rivals = [peer for peer in peers if (name, peer) not in _UNWRITTEN]
        try:
            runs, tunings = _compare(name, rivals, options.rounds)
        except ChildProcessError as error:
            remedy = "If a peer is at fault, name the others with --peers."
            print(f"stoker: {error}\n{name} is left out. {remedy}", file=sys.stderr, flush=True)
            status = 1
            continue
        _print_table(name, runs, tunings)
        if failures := [backend for backend, taken in runs.items() if not all(m.has_learned for m in taken)]:
            words = f"{name} did not learn on {', '.join(failures)}, so its times mean nothing."
            print(f"stoker: {words}", file=sys.stderr)
            status = 1
        elif rivals:
            seconds, peer = min((_best(runs[peer]), peer) for peer in rivals)
            bars.append(chart.Bar(name, seconds / _best(runs["stoker"]), peer))
    title = "Training steps a second, against the best tuned Keras backend"
    if not bars:
        remedy = "" if peers else " Install jax, tensorflow or torch."
        print(f"\nThere is no chart, since no peer was compared.{remedy}")
        return status
    print(f"\n{title}\n{chart.as_text(bars)}")
    if options.chart:
        options.chart.write_text(chart.as_svg(bars, title, f"Stoker with its defaults, on {machine}"))
    return status
