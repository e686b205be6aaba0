"""Tries Stoker on a real card, in stages that together fit half an hour."""

import argparse
import re
import sys
from pathlib import Path

from card import runner
from card.stages import STAGES


def main():
    listing = "\n".join(f"  {name:<10} {stage.cases.__doc__}" for name, stage in STAGES.items())
    parser = argparse.ArgumentParser(
        "gpu-kit/run",
        description=__doc__,
        epilog=f"stages, the most telling first:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="default: all")
    parser.add_argument("--device", default="cuda:0", help="default: cuda:0")
    parser.add_argument(
        "--out", type=Path, default="gpu-results", help="the folder that results are added to"
    )
    parser.add_argument(
        "--match", default="", help="run only the cases whose names have this regular expression"
    )
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only every Nth case")
    parser.add_argument("--minutes", type=float, help="the limit for each stage (default: its own, under 8)")
    options = parser.parse_args()
    if unknown := [name for name in options.stages if name not in STAGES]:
        parser.error(f"there is no stage {unknown[0]!r}. Choose from: {', '.join(STAGES)}.")
    if options.every < 1:
        parser.error("--every must be at least 1.")
    try:
        pattern = re.compile(options.match)
    except re.error as error:
        parser.error(f"--match is no regular expression: {error}.")

    results = runner.Results(options.out, options.device)
    for name in options.stages or STAGES:
        stage = STAGES[name]
        cases = [case for case in stage.cases(options.device) if pattern.search(case.name)]
        seconds = 60 * (options.minutes or stage.minutes)
        runner.run_stage(name, cases[:: options.every], results, seconds, stage.is_timed)
    if not results.counts:
        parser.error(f"no case matches {options.match!r}.")
    return 0 if set(results.counts) == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
