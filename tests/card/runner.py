"""Runs each case in a process of its own, so that a crash, a hang or a faulted context loses only that case.

The processes are forks of this one, which has imported Keras but must never touch a device.
"""

import contextlib
import faulthandler
import json
import multiprocessing.connection
import os
import re
import signal
import sys
import tempfile
import time
import zipfile
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_MOST_AT_ONCE = 8
_UNAVAILABLE = 77  # automake's status for a test that could not run
_MOST_DUMPS = 20


class Case(NamedTuple):
    name: str
    check: Callable[[], object]
    seconds: float = 120
    reports: bool = False  # whether what it prints is a result


class UnavailableError(Exception):
    """The machine lacks what a case needs. That is no pass."""


class Results:
    """Three files, each whole after every case, since the machine may be taken away at any time."""

    def __init__(self, folder, device):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.device, self.counts = folder, device, Counter()

    def say(self, words):
        print(words, flush=True)
        with open(self.folder / "report.txt", "a", encoding="utf-8") as report:
            print(words, file=report)

    def add(self, stage, case, status, seconds=0.0):
        self.counts[status] += 1
        row = {"stage": stage, "case": case.name, "device": self.device, "status": status}
        with open(self.folder / "results.jsonl", "a", encoding="utf-8") as table:
            print(json.dumps(row | {"seconds": round(seconds, 2)}), file=table)

    def keep_failure(self, stage, case, folder):
        """Its whole output, and the plans and kernels that it compiled last."""
        dumps = sorted(folder.glob("dump/*"), key=lambda path: path.stat().st_mtime)[-_MOST_DUMPS:]
        files = [path for dump in dumps for name in ("kernels.*", "*-plan.txt") for path in dump.rglob(name)]
        with zipfile.ZipFile(self.folder / "failures.zip", "a", zipfile.ZIP_DEFLATED) as archive:
            prefix = re.sub(r"\W+", "-", f"{len(archive.namelist())} {stage} {case.name}")
            for path in [folder / "output.txt", *files]:
                archive.write(path, prefix / path.relative_to(folder))
        return f"failures.zip: {prefix}"


def _in_child(case, folder, device, is_timed):
    os.setsid()  # so that whatever it starts ends with it
    os.chdir(folder)
    with open("output.txt", "a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    faulthandler.enable()
    faulthandler.dump_traceback_later(0.95 * case.seconds)
    os.environ["STOKER_DEVICE"] = device
    if not is_timed:
        os.environ.update(STOKER_DUMP=str(folder / "dump"), STOKER_VERIFY="1", STOKER_TF32="0")
    try:
        case.check()
    except UnavailableError as reason:
        print(reason)
        sys.exit(_UNAVAILABLE)


class _Running:
    def __init__(self, case, device, is_timed):
        self.case, self.start = case, time.monotonic()
        self._temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.folder = Path(self._temporary.name)
        (self.folder / "output.txt").touch()
        self.process = multiprocessing.get_context("fork").Process(
            target=_in_child, args=(case, self.folder, device, is_timed), name=case.name
        )
        self.process.start()

    @property
    def deadline(self):
        return self.start + self.case.seconds

    def status(self):
        code = self.process.exitcode
        if code is None:
            return "hung" if time.monotonic() >= self.deadline else "out of time"
        return "crashed" if code < 0 else {0: "passed", _UNAVAILABLE: "unavailable"}.get(code, "failed")

    def kill(self):
        self.process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def finish(self, stage, results):
        status = self.status()
        self.kill()
        results.add(stage, self.case, status, time.monotonic() - self.start)
        output = (self.folder / "output.txt").read_text("utf-8", "replace").strip()
        if status in ("failed", "crashed", "hung"):
            place = results.keep_failure(stage, self.case, self.folder)
            results.say(f"-- {self.case.name}: {status.upper()} ({place})\n{output[-1500:]}")
        elif status != "passed" or self.case.reports:
            results.say(f"-- {self.case.name}: {status}\n{output}")
        self._temporary.cleanup()


def run_stage(stage, cases, results, seconds, is_timed=False):
    """Cases that are timed run alone, with the default settings. The others are exact, and write a dump."""
    results.say(f"\n== {stage}: {len(cases)} cases on {results.device}")
    at_once = 1 if is_timed else min(_MOST_AT_ONCE, len(os.sched_getaffinity(0)))
    start, before, waiting, running = time.monotonic(), results.counts.copy(), deque(cases), []
    end = start + seconds
    try:
        while running or (waiting and time.monotonic() < end):
            while waiting and len(running) < at_once and time.monotonic() < end:
                running.append(_Running(waiting.popleft(), results.device, is_timed))
            soonest = min([end, *(one.deadline for one in running)])
            sentinels = [one.process.sentinel for one in running]
            multiprocessing.connection.wait(sentinels, max(soonest - time.monotonic(), 0))
            for one in list(running):
                if not one.process.is_alive() or time.monotonic() >= min(one.deadline, end):
                    one.finish(stage, results)
                    running.remove(one)
    finally:
        for one in running:
            one.kill()
    for case in waiting:
        results.add(stage, case, "not run")
    counts = ", ".join(f"{count} {status}" for status, count in (results.counts - before).items())
    results.say(f"== {stage}: {counts or 'nothing ran'}, in {time.monotonic() - start:.0f} s")
