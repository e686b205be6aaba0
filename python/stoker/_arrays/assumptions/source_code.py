"""Whose code a class or a function is, and which names it reads."""

import argparse
import dis
import functools
import itertools
import os
import sys
import sysconfig
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from stoker._arrays.origins import PACKAGE

_PLACES = ("_ATTR", "_METHOD", "_DEREF", "_GLOBAL")

# A front end such as the Keras adapter names its package, and the attributes that no trace depends on.
frameworks: tuple[str, ...] = ()
bookkeeping: frozenset[str] = frozenset()

# The front end adds its framework's folder, which may be anywhere on the path.
installed: tuple[str, ...] = (
    *(os.path.join(sysconfig.get_path(kind), "") for kind in ("stdlib", "purelib", "platlib")),
    PACKAGE,
    "<frozen",
)


def is_users_file(path: str | None) -> bool:
    return path is not None and not path.startswith(installed) and "-packages/" not in path


def is_users_class(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return is_users_file(file) if file else cls.__module__ not in sys.stdlib_module_names


def is_frameworks(module: object) -> bool:
    return str(module).partition(".")[0] in frameworks


def is_foreign(module: object) -> bool:
    """Whether it is the user's, or a library's that Stoker knows nothing of."""
    package = str(module).partition(".")[0]
    return package not in ("stoker", "numpy", *frameworks) and package not in sys.stdlib_module_names


def functions_in(member: Any) -> list[types.FunctionType]:
    if type(member) is not types.FunctionType:
        member = member.fget if isinstance(member, property) else getattr(member, "__func__", None)
        if type(member) is not types.FunctionType:
            return []
    wrapped = getattr(member, "__wrapped__", None)
    return [member] if wrapped is None else [member, *functions_in(wrapped)]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


@dataclass(frozen=True)
class Names:
    globals: set[str]
    attributes: set[str]  # with all its strings, for getattr
    modules: set[str]  # that it imports
    carried: set[str]  # those that it reads and then assigns
    acted_on: set[str]  # those that it reads for more than to update them


def _acted_on(line: list[dis.Instruction]) -> set[str]:
    if any(step.opname == "STORE_SUBSCR" for step in line):
        return set()
    uses = [step for step in line if step.opname.endswith(_PLACES)]
    updated = {step.argval for step in uses if step.opname.startswith("STORE")}
    updated |= {step.argval for step, then in itertools.pairwise(uses) if then.argval in ("append", "extend")}
    return {step.argval for step in uses} - updated


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    steps = [step for part in _nested(code) for step in dis.get_instructions(part)]

    def named_by(*endings: str) -> set[str]:
        return {step.argval for step in steps if step.opname.endswith(endings)}

    strings = {name for part in _nested(code) for name in part.co_consts if type(name) is str}
    first_use = {step.argval: step.opname for step in reversed(steps) if step.opname.endswith(_PLACES)}
    stored = named_by("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")
    lines = itertools.groupby(steps, lambda step: step.positions and step.positions.lineno)
    return Names(
        globals=named_by("LOAD_GLOBAL", "LOAD_NAME"),
        attributes=named_by("_ATTR", "_METHOD", "_FROM") | strings,
        modules=named_by("IMPORT_NAME"),
        carried={name for name in stored if first_use[name].startswith("LOAD")},
        acted_on=set().union(*(_acted_on(list(line)) for _, line in lines)),
    )


@dataclass(frozen=True)
class ClassFacts:
    is_followed: bool  # whether a snapshot looks at its instances' attributes
    is_frameworks: bool
    is_foreign: bool
    has_users_base: bool
    slots: tuple[str, ...]  # of the user's classes
    library_names: frozenset[str]  # what a framework's code may read from an instance


# The standard library's holders of attributes.
_BAGS = (types.SimpleNamespace, argparse.Namespace, threading.local)
_facts: weakref.WeakKeyDictionary[type, ClassFacts] = weakref.WeakKeyDictionary()


@functools.cache
def _read_library_class(cls: type) -> tuple[set[str], bool]:
    """The names that it mentions, and whether the user has replaced a method of it."""
    codes = [function.__code__ for member in vars(cls).values() for function in functions_in(member)]
    files: Iterable[str] = {code.co_filename for code in codes}
    return set(vars(cls)).union(*[code.co_names for code in codes]), any(map(is_users_file, files))


def facts_of(cls: type) -> ClassFacts:
    if (facts := _facts.get(cls)) is None:
        libraries = [base for base in cls.__mro__ if not is_users_class(base)]
        is_framework = any(is_frameworks(base.__module__) for base in libraries)
        read = [_read_library_class(base) for base in libraries] if is_framework else []
        facts = _facts[cls] = ClassFacts(
            is_followed=is_framework or cls not in libraries or issubclass(cls, _BAGS),
            is_frameworks=is_framework,
            is_foreign=any(is_foreign(base.__module__) for base in cls.__mro__) or any(r[1] for r in read),
            has_users_base=len(libraries) < len(cls.__mro__),
            slots=tuple(
                name
                for base in cls.__mro__
                if base not in libraries
                for name, member in vars(base).items()
                if type(member) is types.MemberDescriptorType
            ),
            library_names=frozenset(["__call__"]).union(*[names for names, _ in read]) - bookkeeping,
        )
    return facts
