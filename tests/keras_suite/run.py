"""Runs the tests that ship in Keras' package on JAX and on Stoker, and compares the outcomes."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from expectations import EXCLUSIONS, HOST_FUNCTIONS, KNOWN_FAILURES, reason_among

HERE = Path(__file__).resolve().parent
RESULTS = HERE.parents[1] / "build" / "keras-suite"
FOLDERS = (
    "layers", "ops", "losses", "metrics", "optimizers", "activations", "initializers", "regularizers",
    "constraints", "random", "models", "trainers", "callbacks", "saving",
)  # fmt: skip
REQUIRED_SHARE = 0.97


def run_tests(backend, outcomes, every, device):
    source = Path(importlib.util.find_spec("keras").origin).parent / "src"
    partial = outcomes.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    environment = {
        **os.environ,
        "KERAS_BACKEND": backend,
        "PYTHONPATH": str(HERE),
        "JAX_PLATFORMS": "cpu",
        "STOKER_DEVICE": device,
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    # In workers, so that a crash costs one test.
    options = "-q --tb=short -n 2 --max-worker-restart 50 --timeout 900 --continue-on-collection-errors"
    command = [sys.executable, "-m", "pytest", *options.split(), "-c", os.devnull, f"--rootdir={source}"]
    command += ["-p", "suite_plugin", "-p", "no:cacheprovider", f"--outcomes={partial}", f"--every={every}"]
    print(f"Running on {backend}, with the log in {outcomes.with_suffix('.log')}", flush=True)
    with tempfile.TemporaryDirectory() as scratch, outcomes.with_suffix(".log").open("w") as log:
        status = subprocess.call(
            [*command, *(source / folder for folder in FOLDERS)],
            env=environment,
            cwd=scratch,
            stdout=log,
            stderr=log,
        )
    if status not in (0, 1):
        sys.exit(f"pytest stopped with status {status} on {backend}. See its log.")
    partial.replace(outcomes)


def read(outcomes):
    """The worst outcome of each test, since subtests and teardowns report too."""
    tests = {}
    for record in map(json.loads, outcomes.read_text().splitlines()):
        if tests.get(record["id"], record)["outcome"] == "passed" or record["id"] not in tests:
            tests[record["id"]] = record
    return tests


def compare(on_jax, on_stoker):
    """Prints the counts, and returns what is wrong."""
    counts, reasons, problems = {folder: Counter() for folder in FOLDERS}, Counter(), []
    for name in (name for name, record in on_jax.items() if record["outcome"] == "passed"):
        ours = on_stoker.get(name, {"outcome": "not collected", "why": ""})
        if ours["outcome"] == "passed":
            verdict = "passed"
        elif reason := reason_among(EXCLUSIONS, name, ours["why"]):
            verdict = "excluded"
        else:
            verdict, reason = "failed", reason_among(KNOWN_FAILURES, name, "")
            problems += [] if reason else [f"{name}: {ours['outcome']}: {ours['why'][:200]}"]
        counts[name.partition("/")[0]][verdict] += 1
        if verdict != "passed":
            reasons[verdict, reason or "unexpected"] += 1
    for name, record in on_stoker.items():
        if others := set(record.get("host_calls", ())) - HOST_FUNCTIONS:
            problems.append(f"{name}: NumPy computed {others}")

    total = sum(counts.values(), Counter())
    print("\n| Folder | Pass on JAX | Excluded | Pass on Stoker | Fail |\n| --- | --- | --- | --- | --- |")
    for folder, count in [*counts.items(), ("All", total)]:
        print(f"| {folder} | {count.total()} | {count['excluded']} | {count['passed']} | {count['failed']} |")
    print("\n| Verdict | Tests | Reason |\n| --- | --- | --- |")
    for (verdict, reason), count in sorted(reasons.items(), key=lambda item: (item[0][0], -item[1])):
        print(f"| {verdict} | {count} | {reason} |")
    share = total["passed"] / max(total["passed"] + total["failed"], 1)
    print(f"\n{share:.2%} of the tests that pass on JAX, and are not excluded, pass on Stoker.")
    return problems + ([f"That is below {REQUIRED_SHARE:.0%}."] if share < REQUIRED_SHARE else [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="run a fixed slice: about one test in so many")
    parser.add_argument("--device", default="cpu", help="for Stoker")
    options = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    versions = "-".join(f"{name}-{importlib.metadata.version(name)}" for name in ("jax", "keras"))
    baseline, ours = (RESULTS / f"{name}-every-{options.every}.jsonl" for name in (versions, "stoker"))
    if not baseline.exists():
        run_tests("jax", baseline, options.every, options.device)
    run_tests("stoker", ours, options.every, options.device)
    problems = compare(read(baseline), read(ours))
    sys.exit("\n".join(problems) if problems else 0)


if __name__ == "__main__":
    main()
