"""Programs rely on every line of public_api.txt. Run this file to print the lines of today's Stoker."""

import argparse
import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import keras  # noqa: F401  (the backend gives Array a hook for PyTorch)

import stoker as sk
from stoker._tools import cli

PINNED = Path(__file__).with_name("public_api.txt")
ROOT = Path(__file__).resolve().parents[2]
MODULES = ["callbacks", "data", "layers", "memory", "summary"]


def signatures(function):
    """Without annotations, which may be reworded."""
    if hasattr(function, "__nb_signature__"):
        lines = [line for line in function.__doc__.splitlines() if line.startswith(f"{function.__name__}(")]
        bare = [re.sub(r"\[[^=]*\]", "", line.rpartition(" -> ")[0]) for line in lines]
        return [re.sub(r": [^,=)]+?( = |(?=[,)]))", lambda m: m[1].strip(), s[s.index("(") :]) for s in bare]
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return [re.sub(r"<[^>]*>", "...", str(inspect.Signature(parameters)))]


def describe(name, thing):
    if inspect.isclass(thing):
        yield name
        if issubclass(thing, Exception):
            yield from (f"{name} is a {base.__name__}" for base in thing.__bases__)
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        members = {**dict.fromkeys(field.name for field in fields), **vars(thing)}
        for member, value in members.items():
            if not member.startswith("_") or (member.endswith("__") and inspect.isroutine(value)):
                is_generated = fields and member.startswith("__") and member != "__init__"
                yield from () if is_generated or member == "__new__" else describe(f"{name}.{member}", value)
    elif inspect.isfunction(thing) or hasattr(thing, "__nb_signature__"):
        yield from (name + signature for signature in signatures(thing))
    else:
        yield name


def public_lines():
    for name, thing in vars(sk).items():
        if not name.startswith("_") and not inspect.ismodule(thing):
            yield from describe(f"sk.{name}", thing)
    for name in MODULES:
        module = importlib.import_module(f"stoker.{name}")
        for member in module.__all__:
            yield from describe(f"sk.{name}.{member}", getattr(module, member))
    results = {
        "_core": ["MemoryStats", "Settings"],
        "_keras.training.inspection": ["FusedStep", "Inspection"],
        "_profile.comparison": ["Comparison"],
        "_profile.tables": ["LayerTime", "RowTime"],
        "_keras.callbacks.nan_guard": ["Failure"],
    }
    for module, names in results.items():
        for name in names:
            lines = describe(f"returned {name}", getattr(importlib.import_module(f"stoker.{module}"), name))
            yield from (line for line in lines if ".__" not in line)
    for command in pkgutil.iter_modules(cli.__path__):
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"{cli.__name__}.{command.name}").add_arguments(parser)
        yield f"stoker {command.name}"
        for action in parser._actions:
            yield from (f"stoker {command.name} {flag}" for flag in action.option_strings or [action.dest])
    for source in (ROOT / "src").rglob("*.cpp"):
        yield from re.findall(r'"(STOKER_\w+)"', source.read_text())


def test_the_public_names_and_signatures_are_those_pinned():
    pinned, present = set(PINNED.read_text().splitlines()), set(public_lines())
    assert sorted(pinned - present) == [], "programs that use these would break"
    assert sorted(present - pinned) == [], f"make these private, or add them to {PINNED.name}"


if __name__ == "__main__":
    print(*sorted(set(public_lines())), sep="\n")
