"""Check a device's results: each operation against NumPy, and a short training against the CPU."""

import argparse
import functools
import os
from collections.abc import Callable

import stoker
from stoker._tools.selftest.op_cases import CASES
from stoker._tools.selftest.op_check import check_compiled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cuda:0 (default: the one that Stoker would use)")
    parser.add_argument("--match", default="", help="run only the checks whose names contain this")


def run(options: argparse.Namespace) -> int:
    os.environ["KERAS_BACKEND"] = "stoker"
    from stoker._tools.selftest.training import CHECKS

    stoker.configure(device=options.device, tf32=False)  # the CPU is the reference, and is exact
    name = stoker.settings().device
    checks: dict[str, Callable[[], None]] = {
        case.name: functools.partial(check_compiled, case) for case in CASES
    }
    chosen = {title: check for title, check in (checks | CHECKS).items() if options.match in title}
    if not chosen:
        raise ValueError(f"no check has {options.match!r} in its name.")
    print(f"Running {len(chosen)} checks on {name} ({next(d.model for d in stoker.devices() if d == name)})")
    failed = 0
    for title, check in chosen.items():
        try:
            check()
            print(end=".", flush=True)
        except Exception as error:
            failed += 1
            print(f"\nFAILED {title}: {type(error).__name__}: {error}", flush=True)
    print(f"\n{len(chosen) - failed} passed, {failed} failed")
    return 1 if failed else 0
