"""Say why a GPU is or is not being used, and how to mend it."""

import argparse
import os
import textwrap
import warnings

import stoker
from stoker import _core


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def _say(mark: str, words: str) -> None:
    print(
        f"{mark:<9}"
        + "\n         ".join(textwrap.wrap(words, 100, break_long_words=False, break_on_hyphens=False))
    )


def run(options: argparse.Namespace) -> int:
    """The status is 1 if something keeps Stoker from a GPU that is there."""
    chosen = refusal = None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", stoker.PerformanceWarning)  # the findings say the same
        try:
            chosen = stoker.settings().device
        except ValueError as error:
            refusal = str(error)
        findings = _core.diagnose()
    for finding in findings:
        _say("problem" if finding.is_problem else "ok" if finding.is_fine else "note", finding.text)
        if finding.remedy:
            print(f"{'':9}-> {finding.remedy}")
    if refusal:
        _say("problem", f"STOKER_DEVICE: {refusal}")
    else:
        reason = ", as STOKER_DEVICE asks" if os.environ.get("STOKER_DEVICE") else ""
        print(f"\nStoker {stoker.__version__} uses {chosen}{reason}.")
        print(f"Compiled kernels are kept in {_core.cache_folder()}.")
    return 1 if refusal or any(finding.is_problem for finding in findings) else 0
