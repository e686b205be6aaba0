"""Run a Keras script on Stoker, whichever backend it asks for."""

import argparse
import os
import sys
from typing import NoReturn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # As one argument, so that argparse leaves all that follows the script alone.
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENT ...]")
    parser.usage = "stoker run [-h] SCRIPT [ARGUMENT ...]"


def run(options: argparse.Namespace) -> NoReturn:
    """This process becomes Python's own run of the script. The import hook does the rest."""
    if not options.command:
        raise ValueError("name a script to run: stoker run train.py")
    if not os.path.exists(options.command[0]):
        raise OSError(f"there is no script {options.command[0]}.")
    loaded = list(sys.modules)  # in the order in which they finished
    if "site" not in loaded[loaded.index("_stoker_hook") :]:
        raise OSError("stoker.pth is not loaded as Python starts. Install Stoker with pip, without --target.")
    environment = {**os.environ, "KERAS_BACKEND": "stoker", "STOKER_RUN": str(os.getpid())}
    os.execve(sys.executable, [sys.executable, *options.command], environment)
