"""Every public name says what it takes and what it gives, with an example that works."""

import doctest
import inspect
import pydoc
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from public_names import Name, public_names

import stoker as sk

NAMES = public_names()
BY_PATH = {name.path: name for name in NAMES}
FLOAT = re.compile(r"\d+\.\d*(?:e[-+]\d+)?")


class Checker(doctest.OutputChecker):
    """Processors differ in a float's last digit."""

    def check_output(self, want, got, flags):
        if super().check_output(want, got, flags):
            return True
        words = ["".join(FLOAT.sub("#", text).split()) for text in (want, got)]
        numbers = [np.array(FLOAT.findall(text), float) for text in (want, got)]
        return words[0] == words[1] and np.allclose(*numbers, rtol=1e-6, atol=0)


def described(name, kind):
    found = [p.arg_name for p in name.parsed.params if p.args[0] == kind and p.description]
    return [word.strip(" *") for words in found for word in words.split(",")]


def faults_of(name):
    if not (name.is_function or inspect.isclass(name.thing)):
        owner, _, member = name.path.rpartition(".")
        return [] if name.text or member in described(BY_PATH[owner], "attribute") else ["no docstring"]
    docstring = name.parsed
    wanted = [word for word in (p.partition("=")[0].strip("*/") for p in name.parameters) if word]
    checks = {
        "no summary": docstring.short_description,
        f"Args: must describe {wanted}": described(name, "param") == wanted,
        "no Returns:": not name.is_function or name.result is None or docstring.returns,
        "no Example:": name.is_result or any(">>>" in e.description for e in docstring.examples),
    }
    return [fault for fault, holds in checks.items() if not holds]


def failures_of(name):
    scope, report = {"keras": keras, "np": np, "sk": sk}, []
    test = doctest.DocTestParser().get_doctest(name.text, scope, name.path, None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.DocTestRunner(Checker(), verbose=False, optionflags=flags).run(test, out=report.append)
    assert results.attempted == len(test.examples) > 0, "an example is skipped"
    return "".join(report)


def each(names):
    return pytest.mark.parametrize("name", names, ids=[name.path for name in names])


@pytest.fixture(autouse=True)
def _fresh_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    before = sk.settings()
    yield
    sk.configure(threads=before.threads, simd=before.simd, memory_limit=before.memory_limit)


@each(NAMES)
def test_the_docstring_is_whole(name):
    assert faults_of(name) == []


@each([name for name in NAMES if ">>>" in name.text])
def test_the_example_prints_what_it_shows(name):
    assert not (report := failures_of(name)), report


@each([name for name in NAMES if ">>>" in name.text])
def test_help_shows_the_example(name):
    assert re.search(">>>.*", name.text)[0] in pydoc.render_doc(name.thing, renderer=pydoc.plaintext)


def test_no_pinned_function_is_missed():
    pinned = (Path(__file__).parents[1] / "python/public_api.txt").read_text()
    functions = set(re.findall(r"^sk\.[\w.]+(?=\()", pinned, re.M))
    called_by_keras = re.compile(r".*\.(__\w+__|on_\w+|build|call|compute_output_shape|get_config)")
    assert {path for path in functions if not called_by_keras.fullmatch(path)} - set(BY_PATH) == set()


def test_a_bad_docstring_is_found():
    def third(x: float, scale: float = 1) -> float:
        """A third.

        Args:
            x: A number.

        Example:
            >>> 1 / 3
            0.3334
        """

    assert faults_of(Name("third", third)) == ["Args: must describe ['x', 'scale']", "no Returns:"]
    assert "0.3334" in failures_of(Name("third", third))
