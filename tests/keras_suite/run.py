"""Runs the tests that ship in Keras' package on Stoker, and those that do not pass on JAX too."""

import argparse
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


def run_tests(backend, options, leave_out=()):
    source = Path(importlib.util.find_spec("keras").origin).parent / "src"
    if not (source / "layers/layer_test.py").exists():
        sys.exit(f"The Keras in {source.parent} ships no tests. Run scripts/keras_suite.")
    outcomes = RESULTS / f"{backend}-every-{options.every}.jsonl"
    if not (options.resume and outcomes.exists()):
        outcomes.write_text("")
    done = outcomes.with_suffix(".done")
    done.write_text(json.dumps([*leave_out, *read(outcomes)]))
    environment = {
        **os.environ,
        "KERAS_BACKEND": backend,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")])),
        "JAX_PLATFORMS": "cpu",
        "STOKER_DEVICE": options.device,
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    # In workers, so that a crash costs one test.
    flags = "-q --tb=short --max-worker-restart 50 --timeout 900 --continue-on-collection-errors"
    command = [sys.executable, "-m", "pytest", *flags.split(), "-c", os.devnull, f"--rootdir={source}"]
    command += ["-p", "suite_plugin", "-p", "no:cacheprovider", f"--numprocesses={options.workers}"]
    command += [f"--outcomes={outcomes}", f"--every={options.every}", f"--leave-out={done}"]
    print(f"Running on {backend}, with the log in {outcomes.with_suffix('.log')}", flush=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        outcomes.with_suffix(".log").open("a" if options.resume else "w") as log,
    ):
        status = subprocess.call(
            [*command, *(source / folder for folder in FOLDERS)],
            env=environment,
            cwd=scratch,
            stdout=log,
            stderr=log,
        )
    if status not in (0, 1, 5):  # 5: none was left to run
        sys.exit(f"pytest stopped with status {status} on {backend}. See its log.")
    return read(outcomes)


def read(outcomes):
    """The worst outcome of each test, since subtests and teardowns report too."""
    tests = {}
    for record in map(json.loads, outcomes.read_text().splitlines()):
        if tests.get(record["id"], record)["outcome"] == "passed" or record["id"] not in tests:
            tests[record["id"]] = record
    return tests


def passed(tests):
    return [name for name, record in tests.items() if record["outcome"] == "passed"]


def compare(on_jax, on_stoker):
    """Prints the counts, and returns what is wrong."""
    counts, reasons, problems = {folder: Counter() for folder in FOLDERS}, Counter(), []
    for name in passed(on_stoker) + passed(on_jax):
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
    print("\n| Folder | Tests | Excluded | Pass | Fail |\n| --- | --- | --- | --- | --- |")
    for folder, count in [*counts.items(), ("All", total)]:
        print(f"| {folder} | {count.total()} | {count['excluded']} | {count['passed']} | {count['failed']} |")
    print("\n| Verdict | Tests | Reason |\n| --- | --- | --- |")
    for (verdict, reason), count in sorted(reasons.items(), key=lambda item: (item[0][0], -item[1])):
        print(f"| {verdict} | {count} | {reason} |")
    share = total["passed"] / max(total["passed"] + total["failed"], 1)
    print(f"\n{share:.2%} of the tests that are not excluded pass on Stoker.")
    return problems + ([f"That is below {REQUIRED_SHARE:.0%}."] if share < REQUIRED_SHARE else [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="run a fixed slice: about one test in so many")
    parser.add_argument("--device", default="cpu", help="for Stoker")
    parser.add_argument("--workers", type=int, default=2, help="processes that run tests")
    parser.add_argument("--resume", action="store_true", help="go on with a run that was stopped")
    options = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    on_stoker = run_tests("stoker", options)
    problems = compare(run_tests("jax", options, leave_out=passed(on_stoker)), on_stoker)
    sys.exit("\n".join(problems) if problems else 0)


if __name__ == "__main__":
    main()
