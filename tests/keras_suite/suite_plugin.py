"""A pytest plugin for Keras' own test files: it lets them run on Stoker, and records each outcome."""

import importlib.util
import json
import sys
import types
import zlib
from pathlib import Path

import torch  # noqa: F401  (first: it crashes if TensorFlow has loaded its own LLVM before)

# isort: split
import keras
import pytest

ON_STOKER = keras.backend.backend() == "stoker"


def skip_if_backend(backend, reason):
    return pytest.mark.skipif(keras.backend.backend() == backend, reason=reason)


# Some of the files import this from the conftest.py of Keras' repository, which its package lacks.
sys.modules["conftest"] = types.ModuleType("conftest")
sys.modules["conftest"].skip_if_backend = skip_if_backend


def pytest_addoption(parser):
    parser.addoption("--outcomes", help="a file that gets a line of JSON for each test")
    parser.addoption("--every", type=int, default=1, help="keep about one test in so many")
    parser.addoption("--leave-out", type=Path, help="a file with a JSON list of tests not to run")


def pytest_configure(config):
    for marker in ("requires_trainable_backend", "multi_device"):
        config.addinivalue_line("markers", f"{marker}: Keras' own")
    if config.getoption("outcomes") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.getoption("outcomes")))


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % config.getoption("every") == 0]
    if path := config.getoption("leave_out"):
        done = set(json.loads(path.read_text()))
        items[:] = [item for item in items if item.nodeid not in done]
    for item in items:
        if "multi_device" in item.keywords:
            item.add_marker(pytest.mark.skip(reason="needs several devices"))


def pytest_pycollect_makemodule(module_path):
    """trainer_test.py picks its Trainer by the backend's name, as Keras does, and gets the same renaming."""
    name = "keras.src.trainers.trainer_test"
    if ON_STOKER and module_path.name == "trainer_test.py" and name not in sys.modules:
        from stoker._keras.compat.table import ROWS

        spec = importlib.util.find_spec(name)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        code = compile(module_path.read_text(encoding="utf-8"), module_path, "exec")
        (renaming,) = (row for row in ROWS if row.target == "models.model")
        exec(renaming.applied_to(code), vars(module))
        # It also looks the name of the CPU up by backend. Stoker spells it as PyTorch does.
        lookup = module.TestPyDataset.__getitem__
        backends = ("tensorflow", "jax", "torch")
        constants = [(*backends[:2], "stoker") if c == backends else c for c in lookup.__code__.co_consts]
        lookup.__code__ = lookup.__code__.replace(co_consts=tuple(constants))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Notes which operations the test had NumPy compute."""
    if not ON_STOKER:
        return (yield)
    from stoker._arrays.host import calls

    calls.clear()
    try:
        return (yield)
    finally:
        item.user_properties.append(("host_calls", sorted(calls)))


class Recorder:
    def __init__(self, path):
        self.path = path

    def write(self, report, **more):
        failure = getattr(getattr(report.longrepr, "reprcrash", None), "message", report.longrepr)
        line = {"id": report.nodeid, "outcome": report.outcome, "why": str(failure or "")[:600], **more}
        with open(self.path, "a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.write(report, seconds=round(report.duration, 3), **dict(report.user_properties))

    def pytest_collectreport(self, report):
        if not report.passed:
            self.write(report)
