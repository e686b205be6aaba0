"""Which statements of the user's running functions the values that they looked at can reach.

It reads their source, a name at a time. A name that holds integers, text or a tensor passes nothing on.
"""

import ast
import functools
import linecache
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from stoker._arrays.guard.frames import users_frames
from stoker._core import Array

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class _Statement:
    lines: range
    reads: set[str]
    writes: set[str]


def _parts(node: ast.AST) -> Iterator[ast.AST]:
    """Without the statements that it holds."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield child
            yield from _parts(child)


def _changed_by(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(getattr(node, "ctx", None), ast.Store):
        yield node
    elif isinstance(node, ast.keyword) and node.arg == "out":
        yield node.value
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield from (node.func.value, *node.args[: node.func.attr == "copyto"])


def _holder(node: ast.AST) -> str:
    """The name that `a.b[0].c` starts with."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _statements_in(scope: ast.AST) -> Iterator[_Statement]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.stmt) and not isinstance(node, _SCOPES):
            parts = list(_parts(node))
            end = max((getattr(part, "end_lineno", 0) for part in parts), default=0)
            loaded = (part for part in parts if isinstance(part, ast.Name) and type(part.ctx) is ast.Load)
            writes = {_holder(changed) for part in parts for changed in _changed_by(part)}
            yield _Statement(range(node.lineno, end + 1), {name.id for name in loaded}, writes)
        if not isinstance(node, (*_SCOPES, ast.expr)):
            yield from _statements_in(node)


@functools.lru_cache(maxsize=256)
def _statements(code: CodeType) -> list[_Statement]:
    """None for a lambda, a comprehension, or code whose source is not at hand."""
    try:
        module = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return []
    if code.co_name == "<module>":
        return list(_statements_in(module))
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = node.decorator_list[0] if node.decorator_list else node
            if first.lineno == code.co_firstlineno:
                return list(_statements_in(node))
    return []


def _may_hold_floats(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "biuSU"
    return not isinstance(value, int | str | ModuleType | Array)


class Dataflow:
    def __init__(self) -> None:
        self._lines: dict[CodeType, set[int]] = defaultdict(set)  # that were running during a look
        self._frames: dict[CodeType, FrameType] = {}

    def note_look(self) -> None:
        for frame in users_frames():
            self._lines[frame.f_code].add(frame.f_lineno)
            self._frames[frame.f_code] = frame

    def _has_looked(self, code: CodeType, statement: _Statement) -> bool:
        return not self._lines[code].isdisjoint(statement.lines)

    def _reached(self, frame: FrameType, names: dict[str, Any]) -> dict[str, Any]:
        """`names`, and those that a look or they flow into, with their values."""
        variables, count = frame.f_locals, -1
        while count != (count := len(names)):
            for statement in _statements(frame.f_code):
                if self._has_looked(frame.f_code, statement) or not statement.reads.isdisjoint(names):
                    values = {n: variables.get(n, frame.f_globals.get(n)) for n in statement.writes - {""}}
                    names = names | {name: value for name, value in values.items() if _may_hold_floats(value)}
        return names

    def reaching_here(self) -> list[Any] | None:
        """What the running statement reads that a look has reached. None if the source does not tell."""
        frame = next((frame for frame in users_frames() if frame.f_code in self._frames), None)
        if frame is None:
            return None
        running = [s for s in _statements(frame.f_code) if frame.f_lineno in s.lines]
        if not running:
            return None
        shared: dict[str, Any] = {}
        for code, other in self._frames.items():
            if code is not frame.f_code:
                own = (*code.co_varnames, *code.co_cellvars)
                shared |= {name: v for name, v in self._reached(other, {}).items() if name not in own}
        reached = self._reached(frame, shared)
        read = [reached[name] for statement in running for name in statement.reads if name in reached]
        return read or (None if any(self._has_looked(frame.f_code, s) for s in running) else [])
