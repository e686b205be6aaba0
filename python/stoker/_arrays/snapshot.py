"""The Python values that a trace builds into its program, so that a change to one is noticed.

It follows what the traced code can name: the attributes, closures and globals that the user's functions
mention, and the attributes that a framework's own classes mention.
"""

import dis
import functools
import gc
import os
import sys
import sysconfig
import types
import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from operator import getitem, is_
from typing import Any

import numpy as np

from stoker._arrays.origins import PACKAGE
from stoker._core import Array

# A front end such as the Keras adapter names its package, and the attributes that no trace depends on.
frameworks: tuple[str, ...] = ()
bookkeeping: frozenset[str] = frozenset()

_LIBRARIES = (
    *(os.path.join(sysconfig.get_path(kind), "") for kind in ("stdlib", "purelib", "platlib")),
    PACKAGE,
    "<frozen",
)
_PLAIN = (int, float, complex, str, bytes, type(None), np.generic)
# Of a larger container or array, so many evenly spaced items are watched.
_MOST_ITEMS = 1024
_LENGTH = object()

Place = tuple[int, Hashable]  # a holder's id, and a key


def _is_users(code: types.CodeType) -> bool:
    return not code.co_filename.startswith(_LIBRARIES)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _names_in(code: types.CodeType) -> set[str]:
    """Strings count, for getattr."""
    return {name for c in _nested(code) for name in (*c.co_names, *c.co_consts) if type(name) is str}


def _functions_in(member: Any) -> list[types.FunctionType]:
    member = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    if not isinstance(member, types.FunctionType):
        return []
    return [member, *_functions_in(vars(member).get("__wrapped__"))]


@dataclass(frozen=True)
class _Kind:
    is_followed: bool
    library_names: frozenset[str]  # what the framework's code may read from an instance
    own_classes: int  # how many of the first in the MRO may be the user's


_kinds: weakref.WeakKeyDictionary[type, _Kind] = weakref.WeakKeyDictionary()


def _is_library_class(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return file.startswith(_LIBRARIES) if file else cls.__module__ in sys.stdlib_module_names


@functools.cache
def _mentioned_by(library_class: type) -> frozenset[str]:
    members = vars(library_class)
    codes = [function.__code__ for member in members.values() for function in _functions_in(member)]
    return frozenset(members).union(*(c.co_names for code in codes for c in _nested(code)))


def _kind_of(cls: type) -> _Kind:
    if (kind := _kinds.get(cls)) is None:
        libraries = [base for base in cls.__mro__ if _is_library_class(base)]
        is_framework = any(base.__module__.partition(".")[0] in frameworks for base in libraries)
        is_plain = cls not in libraries or cls.__name__.endswith("Namespace")
        names = frozenset[str]().union(*map(_mentioned_by, libraries)) if is_framework else frozenset()
        own = max((i + 1 for i, base in enumerate(cls.__mro__) if base not in libraries), default=0)
        kind = _kinds[cls] = _Kind(is_framework or is_plain, (names - bookkeeping) | {"__call__"}, own)
    return kind


class _Contents:
    """Reads a closure's cells and arrays' elements as if they were items."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self._bytes = b""

    def __getitem__(self, key: object) -> Any:
        if isinstance(self._holder, types.CellType):
            return self._holder.cell_contents
        now = self._holder.flat[:: self._holder.size // _MOST_ITEMS + 1].tobytes()
        if now != self._bytes:  # otherwise the same object, since items are compared by identity
            self._bytes = now
        return self._bytes


@dataclass(frozen=True)
class Change:
    name: str
    holder: Any
    place: Place
    before: Any
    now: Any

    def undo(self) -> None:
        if isinstance(self.holder, types.CellType):
            self.holder.cell_contents = self.before
        else:
            self.holder[self.place[1]] = self.before


def _are_same(a: Any, b: Any) -> bool:
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(_are_same, a, b))
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and bool(a == b))


class Snapshot:
    """Of all that `roots` lead to, less the places in `ignored` and a framework's attributes in `unused`."""

    def __init__(self, roots: Iterable[Any], ignored: Iterable[Place], unused: frozenset[str]) -> None:
        self._ignored, self._unused = set(ignored), unused
        self.functions: list[types.FunctionType] = []  # the user's
        self.user_names: set[str] = set()
        self._found: dict[Place, tuple[str, Any, Any]] = {}
        self._holders: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._sized: list[Any] = []
        self._seen: set[int] = set()
        self._unnamed: defaultdict[str, list[Any]] = defaultdict(list)  # holders, by a key not yet mentioned
        self._waiting = [("", root) for root in roots]
        while self._waiting:
            self._visit(*self._waiting.pop())
        self._sizes = list(map(len, self._sized))
        del self._seen, self._unnamed

    def is_intact(self) -> bool:
        """Quick, and may say no where `changes_since` finds none."""
        try:
            now = map(getitem, self._holders, self._keys)
            return all(map(is_, now, self._values)) and list(map(len, self._sized)) == self._sizes
        except (LookupError, ValueError):
            return False

    def changes_since(self, earlier: "Snapshot") -> list[Change]:
        changes = []
        for place in {**earlier._found, **self._found}:
            old, new = earlier._found.get(place), self._found.get(place)
            if place not in self._ignored and not (old and new and _are_same(old[2], new[2])):
                name, holder, _ = new or earlier._found[place]
                changes.append(Change(name, holder, place, old and old[2], new and new[2]))
        return changes

    def _watch(self, name: str, holder: Any, key: Any, reader: Any = None) -> None:
        if (place := (id(holder), key)) in self._found:
            return
        reader = holder if reader is None else reader
        try:
            value = reader[key]
        except (LookupError, ValueError):  # an empty cell, or another thread's doing
            return
        if type(value) is Array and value.is_traced:  # left behind by a trace
            return
        if place not in self._ignored:
            self._found[place] = name, holder, value
            self._holders.append(reader)
            self._keys.append(key)
            self._values.append(value)
        if not isinstance(value, _PLAIN):
            self._waiting.append((name, value))

    def _visit(self, name: str, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, list | dict | set):
            self._visit_container(name, value)
        elif isinstance(value, tuple):
            self._waiting += [(name, item) for item in value[:_MOST_ITEMS] if not isinstance(item, _PLAIN)]
        elif isinstance(value, np.ndarray):
            self._watch(name, value, None, _Contents(value))
        elif isinstance(value, types.MethodType):
            self._waiting += [(name, value.__self__), (name, value.__func__)]
        elif isinstance(value, functools.partial):
            self._waiting += [(name, part) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, types.FunctionType | property | staticmethod | classmethod):
            for function in _functions_in(value):
                self._visit_function(function)
        elif isinstance(value, types.ModuleType):
            if not (vars(value).get("__file__") or _LIBRARIES[0]).startswith(_LIBRARIES):
                self._visit_attributes(vars(value), frozenset())
        elif isinstance(value, type):
            if not _is_library_class(value):
                self._visit_class(value)
        elif (kind := _kind_of(type(value))).is_followed and hasattr(value, "__dict__"):
            self._sized.append(vars(value))  # an instance may be given a method of its own
            self._visit_attributes(vars(value), kind.library_names)
            self._waiting += [(name, type(value))] if kind.own_classes else []

    def _visit_container(self, name: str, container: Any) -> None:
        if (place := (id(container), _LENGTH)) in self._ignored:
            return
        self._found[place] = name, container, len(container)
        self._sized.append(container)
        if not isinstance(container, set):
            keys = range(len(container)) if isinstance(container, list) else list(container)
            for key in keys[:: len(keys) // _MOST_ITEMS + 1]:
                self._watch(name, container, key)

    def _visit_class(self, cls: type) -> None:
        kind = _kind_of(cls)
        for base in cls.__mro__[: kind.own_classes]:
            if not _is_library_class(base):
                self._visit_attributes(_members_of(base), kind.library_names)

    def _visit_attributes(self, attributes: Any, library_names: frozenset[str]) -> None:
        for name in list(attributes):
            if name in self.user_names or (name in library_names and name not in self._unused):
                self._watch(name, attributes, name)
            else:
                self._unnamed[name].append(attributes)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if not _is_users(code):
            return
        self.functions.append(function)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch(name, cell, None, _Contents(cell))
        self._waiting.append((function.__name__, function.__defaults__ or ()))
        for name in (*_names_in(code), *code.co_freevars):
            self._watch(name, function.__globals__, name)
            self.user_names.add(name)
            for holder in self._unnamed.pop(name, ()):
                self._watch(name, holder, name)


def _members_of(cls: type) -> Any:
    """The dict behind `vars(cls)`, which is a new proxy at each call."""
    return gc.get_referents(vars(cls))[0]


def steers(name: str, functions: Iterable[types.FunctionType]) -> bool:
    """Whether a function that assigns `name` reads it for more than to count."""
    for function in functions:
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        uses = Counter(
            step.opname.partition("_")[0]
            for step in steps
            if step.argval == name and step.opname.endswith(("_ATTR", "_DEREF", "_GLOBAL"))
        )
        if 0 < uses["STORE"] < uses["LOAD"]:
            return True
    return False


class Assumptions:
    """Tells whether programs traced from `roots` still do what their Python would."""

    def __init__(self, roots: Iterable[Any], written: dict[Place, Any], unused: Iterable[str] = ()) -> None:
        """`written` has the places that traces themselves write, such as counters, with their holders."""
        self._roots, self._written, self._unused = list(roots), written, frozenset(unused)
        self._snapshot = self._take()

    def _take(self) -> Snapshot:
        return Snapshot(self._roots, list(self._written), self._unused)

    def changes(self) -> list[Change]:
        """Since the last trace."""
        if self._snapshot.is_intact():
            return []
        now = self._take()
        if not (changes := now.changes_since(self._snapshot)):
            self._snapshot = now
        return changes

    def after_trace(self) -> list[Change]:
        """Accepts what the trace has changed. Returns the numbers among that which steer the traced code."""
        if self._snapshot.is_intact():
            return []
        before, now = self._snapshot, self._take()
        own = [c for c in now.changes_since(before) if c.name in now.user_names]
        own = [change for change in own if change.before is not None and change.now is not None]
        self._written.update({change.place: change.holder for change in own})
        self._snapshot = self._take() if own else now
        numbers = (c for c in own if isinstance(c.now, int | float) and c.place[1] is not _LENGTH)
        return [change for change in numbers if steers(change.name, now.functions)]
