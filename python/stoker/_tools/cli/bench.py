"""Time the reference workloads, beside the other Keras backends that are installed."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import sys
import time
from pathlib import Path
from typing import Any

import stoker
from stoker._arrays.units import columns, duration
from stoker._tools.bench import chart
from stoker._tools.bench.contestant import Contestant
from stoker._tools.bench.workloads import WORKLOADS

_PEERS = ("jax", "tensorflow", "torch")
# A custom step has to be written for each backend.
_UNWRITTEN = {("adversarial", "torch")}
# A longer step hides the cost of starting it, and JAX may run it far more slowly in a loop than alone.
_SHORT_STEP_SECONDS = 1e-3
# A peer is measured again only if it came this near to the best.
_CONTENDING = 1.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)"
    )
    parser.add_argument("--device", help="for Stoker; the peers choose their own")
    parser.add_argument(
        "--rounds", type=int, default=7, help="turns for each backend; the median counts (default: 7)"
    )
    parser.add_argument("--peers", nargs="*", choices=_PEERS, help="default: all that are installed")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the chart there")


def _tunings(peer: str, has_short_steps: bool) -> list[dict[str, Any]]:
    """The options of `compile` that are tried. Stoker runs with the defaults."""
    if peer == "jax":
        return [{"steps_per_execution": steps} for steps in ((25, 125) if has_short_steps else (1, 5))]
    if peer == "tensorflow":
        steps = 125 if has_short_steps else 5
        return [{"steps_per_execution": steps, "jit_compile": jit} for jit in (False, True)]
    return [{}]


def _tuned(name: str, peer: str, has_short_steps: bool, alive: contextlib.ExitStack) -> Contestant:
    first, *others = _tunings(peer, has_short_steps)
    start = time.perf_counter()
    tried = [alive.enter_context(contextlib.closing(Contestant(name, peer, first)))]
    patience = 2 * (time.perf_counter() - start)
    for tuning in others:
        try:
            tried.append(alive.enter_context(contextlib.closing(Contestant(name, peer, tuning, patience))))
        except ChildProcessError:
            print(f"Gave up {peer} with {tuning}: it failed, or took twice as long as without.", flush=True)
    best, *rest = sorted(tried, key=Contestant.median)
    for contestant in rest:
        contestant.close()
    return best


def _compare(name: str, peers: list[str], rounds: int) -> list[Contestant]:
    """Stoker comes first."""
    with contextlib.ExitStack() as alive:
        ours = alive.enter_context(contextlib.closing(Contestant(name, "stoker", {})))
        theirs = [_tuned(name, peer, ours.median() < _SHORT_STEP_SECONDS, alive) for peer in peers]
        leading = min(map(Contestant.median, theirs), default=0)
        contenders = [ours, *(peer for peer in theirs if peer.median() < _CONTENDING * leading)]
        # In turns, so that a slow spell of the machine falls on all alike.
        for contestant in contenders:
            contestant.figures["step"].clear()
        for contestant in contenders * rounds:
            contestant.measure("train")
        for contestant in [ours, *theirs] * min(rounds, 3):
            contestant.measure("predict")
        ours.measure("count")
        return [ours, *theirs]


def _label(one: Contestant, ours: Contestant) -> str:
    """A peer that found no GPU, or only it did, is no fair match."""
    if one.figures.get("is_on_gpu") == ours.figures.get("is_on_gpu"):
        return one.backend
    return f"{one.backend} on {'a GPU' if one.median('is_on_gpu') else 'the CPU'}"


def _print_table(name: str, contestants: list[Contestant]) -> None:
    rows: list[tuple[str, ...]] = [
        (name, "Step", "x Stoker", "Predict", "One row", "First step", "fit adds", "Loss", "")
    ]
    for one in contestants:
        step, *times = (duration(one.median(f)) for f in ("step", "predict", "one_row", "first_step"))
        ratio, memory = one.median() / contestants[0].median(), one.median("added_mebibytes")
        loss = "" if one.has_learned is None else f"{one.median('loss'):.3f}"
        remark = ", ".join(f"{key}={value}" for key, value in one.options.items())
        if "step_at_peak" in one.figures:
            remark = f"{one.median('step_at_peak') / one.median():.0%} of the measured peak"
        rows.append(
            (_label(one, contestants[0]), step, f"{ratio:.2f}", *times, f"{memory:.1f} MiB", loss, remark)
        )
    print("", *columns(rows, "<>>>>>>><"), sep="\n", flush=True)


def _check(options: argparse.Namespace) -> None:
    if options.rounds < 1:
        raise ValueError(f"--rounds is {options.rounds}, but must be at least 1.")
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
            contestants = _compare(name, rivals, options.rounds)
        except ChildProcessError as error:
            remedy = "If a peer is at fault, name the others with --peers."
            print(f"stoker: {error}\n{name} is left out. {remedy}", file=sys.stderr, flush=True)
            status = 1
            continue
        _print_table(name, contestants)
        if failures := [one.backend for one in contestants if one.has_learned is False]:
            words = f"{name} did not learn on {', '.join(failures)}, so its times mean nothing."
            print(f"stoker: {words}", file=sys.stderr)
            status = 1
        elif rivals:
            best = min(contestants[1:], key=Contestant.median)
            bars.append(
                chart.Bar(name, best.median() / contestants[0].median(), _label(best, contestants[0]))
            )
    title = "Training steps a second, against the best tuned Keras backend"
    if not bars:
        remedy = "" if peers else " Install jax, tensorflow or torch."
        print(f"\nThere is no chart, since no peer was compared.{remedy}")
        return status
    print(f"\n{title}\n{chart.as_text(bars)}")
    if options.chart:
        options.chart.write_text(chart.as_svg(bars, title, f"Stoker with its defaults, on {machine}"))
    return status
