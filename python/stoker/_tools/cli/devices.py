"""List the devices, with their memory, their load, and who is using them."""

import argparse
import dataclasses
import json
import sys
import time

from stoker._tools.usage import Usage, read_usage

_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--watch", action="store_true", help="refresh every second, until Ctrl-C")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each look")


def _gibibytes(size: int | None) -> str:
    return "?" if size is None else f"{size / 2**30:.1f}"


def _table(usages: list[Usage]) -> str:
    lines = [f"{'device':<10}{'type':<6}{'memory, GiB':>14}{'load':>6}  model"]
    for usage in usages:
        memory = f"{_gibibytes(usage.memory_used)} / {_gibibytes(usage.memory_total)}"
        load = "?" if usage.load_percent is None else f"{usage.load_percent}%"
        lines.append(f"{usage.name:<10}{usage.type:<6}{memory:>14}{load:>6}  {usage.model}")
        for process in usage.processes:
            # Another user chose the command line, so it gets no control of the terminal.
            command = "".join(filter(str.isprintable, process.command or "(not visible from here)"))[:60]
            held = _gibibytes(process.memory_used)
            lines.append(f"  pid {process.pid:<10}{held:>14}{'':8}{process.user or '?'}: {command}")
    return "\n".join(lines)


def run(options: argparse.Namespace) -> int:
    while True:
        usages = read_usage()
        if options.json:
            print(json.dumps([dataclasses.asdict(usage) for usage in usages]), flush=True)
        else:
            print(
                (_CLEAR_SCREEN if options.watch and sys.stdout.isatty() else "") + _table(usages), flush=True
            )
        if not options.watch:
            return 0
        time.sleep(1)
