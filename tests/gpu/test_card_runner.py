"""The runner of the check on a real card."""

import json
import os
import zipfile
from pathlib import Path

import stand_in

TESTS = Path(__file__).parents[1]
FOLDERS = os.pathsep.join(str(TESTS / folder) for folder in ("", "gpu", "python"))


def statuses(folder):
    rows = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return {row["case"]: row["status"] for row in rows}


def test_a_fault_a_crash_or_a_hang_loses_only_its_case(tmp_path):
    code = """
    import os, sys, time, pathlib, keras, stoker as sk
    from card.runner import Case, Results, UnavailableError, run_stage

    def add():
        assert (sk.array([1.0, 2.0]) + 1).tolist() == [2, 3]

    def fault():
        os.environ["STAND_IN_FAIL"] = "kernel:700:0"
        sk.tanh(sk.array([1.0, 2.0])).numpy()

    def lack():
        raise UnavailableError("no such library")

    results = Results(pathlib.Path(sys.argv[1]), "cuda:0")
    sleep = lambda: time.sleep(600)
    troubles = [Case("fault", fault), Case("crash", os.abort), Case("hang", sleep, 2), Case("lack", lack)]
    run_stage("troubles", [*troubles, Case("after", add)], results, 600)
    run_stage("short", [Case("long", sleep), Case("late", add)], results, 1, is_timed=True)
    """
    stand_in.run_with(code, tmp_path, PYTHONPATH=FOLDERS)
    assert statuses(tmp_path) == {
        "fault": "failed",
        "crash": "crashed",
        "hang": "hung",
        "lack": "unavailable",
        "after": "passed",
        "long": "out of time",
        "late": "not run",
    }
    with zipfile.ZipFile(tmp_path / "failures.zip") as archive:
        sources = [name for name in archive.namelist() if "fault" in name and name.endswith("kernels.cu")]
        assert any(b"tanh(" in archive.read(name) for name in sources)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in (tmp_path / "report.txt").read_text()


def test_stages_and_cases_are_chosen_by_name(tmp_path):
    code = "import runpy; runpy.run_module('card', run_name='__main__')"
    arguments = ["ops", "memory", "--match", "family: rows|given back", "--out", tmp_path]
    stand_in.run_with(code, *arguments, PYTHONPATH=FOLDERS)
    assert statuses(tmp_path) == {
        "family: rows": "passed",
        "memory grows on demand and is given back": "passed",
    }
