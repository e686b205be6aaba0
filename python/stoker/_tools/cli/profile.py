"""Run a Keras script under Stoker, and say where its time went and why."""

import argparse
import os
import runpy
import sys
import traceback
from pathlib import Path

import stoker
from stoker._profile import page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, action="append", default=[], help="also save it, as .html or .json"
    )
    parser.add_argument("--compare", type=Path, metavar="PAGE", help="set it beside a run saved as .html")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")


def _run_script(script: Path, arguments: list[str]) -> int:
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as exit:
        if not isinstance(exit.code, int | None):
            print(exit.code, file=sys.stderr)
        return exit.code if isinstance(exit.code, int) else int(exit.code is not None)
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def run(options: argparse.Namespace) -> int:
    if not options.script.is_file():
        raise OSError(f"there is no script {options.script}.")
    outputs = [output.resolve() for output in options.output]  # the script may change the folder
    for output in outputs:
        if output.suffix.lower() not in (".html", ".json") or not os.access(output.parent, os.W_OK):
            raise ValueError(f"cannot save to {output}. Name an .html or .json file in a writable folder.")
    baseline = options.compare and options.compare.resolve()
    if baseline:
        page.read(baseline)  # a wrong file should not cost a whole run
        if baseline in outputs:
            raise ValueError(f"saving to {baseline} would overwrite the baseline. Name another file with -o.")
    os.environ.update(KERAS_BACKEND="stoker", STOKER_RUN=str(os.getpid()))
    with stoker.profile() as profile:
        status = _run_script(options.script, options.arguments)
    print(f"\n{profile}")
    comparison = profile.compare(baseline) if baseline else None
    if comparison:
        print(f"\n{comparison}")
    for output in outputs:
        (comparison if comparison and output.suffix.lower() == ".html" else profile).save(output)
        print(f"Saved {output}")
    return status
