"""The kinds of row in the table: how each checks its target, and how it changes it."""

import dis
import functools
import importlib
import inspect
import itertools
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from types import CodeType, FunctionType
from typing import Any

from stoker._keras.compat import versions
from stoker._keras.compat.versions import Version


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _nested(value)


def _words(code: CodeType) -> set[object]:
    """Its global names, attributes and constants."""
    tuples = [value for value in code.co_consts if isinstance(value, tuple)]
    return {*code.co_names, *code.co_consts, *itertools.chain(*tuples)}


def _attributes_of_self(code: CodeType) -> Iterator[str]:
    for load, use in itertools.pairwise(dis.get_instructions(code)):
        # Python 3.13 loads two variables with one instruction.
        loaded = load.argval[-1:] if isinstance(load.argval, tuple) else (load.argval,)
        if loaded == ("self",) and use.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield use.argval


def _parameters(function: Any) -> list[tuple[str, str]]:
    """Each without and with its default."""
    written = [str(p.replace(annotation=p.empty)) for p in inspect.signature(function).parameters.values()]
    return [(parameter.partition("=")[0], parameter) for parameter in written]


@dataclass(frozen=True)
class Row:
    target: str  # "module:attribute", below keras.src
    _: KW_ONLY
    why: str
    test: str  # "file::function", which fails without this row
    since: Version = versions.OLDEST
    before: Version = (sys.maxsize,)

    @property
    def module(self) -> str:
        return f"keras.src.{self.target.partition(':')[0]}"

    @property
    def attribute(self) -> str:
        return self.target.partition(":")[2]

    def is_for(self, version: Version) -> bool:
        return self.since <= version < self.before

    def mismatch(self, finding: str) -> ImportError:
        return versions.mismatch(f"{self.module}.{self.attribute}".rstrip("."), finding)


@dataclass(frozen=True)
class Rename(Row):
    """Swaps names and strings in the compiled code of a function, a class, or a module's top level."""

    names: dict[str, str]

    def applied_to(self, module_code: CodeType) -> CodeType:
        found = set().union(*(_words(code) for code in _nested(module_code) if self._covers(code)))
        if missing := [name for name in self.names if name not in found]:
            raise self.mismatch(f"it does not use {missing[0]!r}")
        return self._renamed_code(module_code)

    def _covers(self, code: CodeType) -> bool:
        return f"{code.co_qualname}.".startswith(f"{self.attribute or '<module>'}.")

    def _renamed_code(self, code: CodeType) -> CodeType:
        constants = tuple(self._renamed_code(c) if isinstance(c, CodeType) else c for c in code.co_consts)
        if not self._covers(code):
            return code.replace(co_consts=constants)
        return code.replace(co_consts=self._renamed(constants), co_names=self._renamed(code.co_names))

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._renamed, value))
        return self.names.get(value, value) if isinstance(value, str) else value


@dataclass(frozen=True)
class Check(Row):
    """Changes nothing."""

    # A function's or a property's parameters, with any default that matters and "..." if more may follow.
    # For anything else, its type.
    expects: str
    _: KW_ONLY
    uses: str = ""  # names and strings that its code must use
    reads_only: str = ""  # if given, all the attributes of self that it may read

    def apply(self) -> None:
        self.check(self.find()[2])

    def find(self) -> tuple[Any, str, Any]:
        """The module or class that holds the target, its name there, and the target."""
        *path, name = self.attribute.split(".")
        try:
            owner = functools.reduce(getattr, path, importlib.import_module(self.module))
            return owner, name, inspect.getattr_static(owner, name)
        except (AttributeError, ModuleNotFoundError) as error:
            raise self.mismatch("it is missing") from error

    def check(self, found: Any) -> None:
        found = found.fget if isinstance(found, property) else found
        if not (self.expects.startswith("(") and isinstance(found, FunctionType)):
            if type(found).__name__ != self.expects:
                raise self.mismatch(f"it is a {type(found).__name__}")
            return
        expected, present = self.expects[1:-1].replace(",", " ").split(), _parameters(found)
        if expected[-1:] == ["..."]:
            expected, present = expected[:-1], present[: len(expected) - 1]
        if len(present) != len(expected) or not all(map(tuple.__contains__, present, expected)):
            raise self.mismatch(f"it takes {inspect.signature(found)}, not {self.expects}")
        function = inspect.unwrap(found)
        codes = list(_nested(function.__code__))
        words = set().union(*map(_words, codes))
        words |= {text for name in words if isinstance(text := function.__globals__.get(name), str)}
        if missing := set(self.uses.split()) - words:
            raise self.mismatch(f"it does not use {min(missing)!r}")
        read = {name for code in codes for name in _attributes_of_self(code)} if self.reads_only else set()
        if unknown := read.difference(self.reads_only.split()):
            raise self.mismatch(f"it also reads self.{min(unknown)}")


@dataclass(frozen=True)
class Wrap(Check):
    """Replaces a function, a property or a value, by what a function of Stoker's makes of it."""

    by: str  # "module:function", below stoker._keras
    _: KW_ONLY
    is_early: bool = False  # as it is defined, and not when all of Keras has loaded

    def replacement(self, found: Any) -> Any:
        self.check(found)
        make = pkgutil.resolve_name(f"stoker._keras.{self.by}")
        if isinstance(found, property):
            return found.getter(make(found.fget))
        made = make(found)
        if isinstance(found, FunctionType) and made is not found:
            functools.update_wrapper(made, found)
            # Keras reads a constructor with getfullargspec, which does not unwrap. It wraps other methods
            # once they are bound, and there a signature would bring `self` back.
            if found.__name__ == "__init__":
                made.__signature__ = inspect.signature(found)
            if path := getattr(found, "_api_export_path", None):  # so that it is saved under Keras' name
                importlib.import_module("keras.src.api_export").keras_export(path)(made)
        return made

    def apply(self) -> None:
        owner, name, found = self.find()
        setattr(owner, name, made := self.replacement(found))
        if inspect.ismodule(owner) and isinstance(found, FunctionType) and made is not found:
            _replace_copies(found, made)


def _replace_copies(old: Any, new: Any) -> None:
    """In the modules that imported a function, and in their lists of what may be named by a string."""
    for name, module in list(sys.modules.items()):
        if name.startswith("keras.src."):
            for names in (vars(module), vars(module).get("ALL_OBJECTS_DICT", {})):
                names.update({key: new for key, value in names.items() if value is old})
            if old in vars(module).get("ALL_OBJECTS", ()):
                module.ALL_OBJECTS.add(new)
