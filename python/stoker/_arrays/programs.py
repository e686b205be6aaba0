"""A Python function and the programs compiled from it."""

import contextlib
import os
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from stoker import _core
from stoker._arrays import spans
from stoker._arrays.trees import Structure, flatten_arrays, key_orders_in
from stoker._arrays.warnings import PerformanceWarning

_KEPT_PROGRAMS = 256


@dataclass(frozen=True)
class Compiled:
    program: _core.Program
    outputs: Structure


class Programs:
    """Compiles `function(tree)` for each structure, shape and dtype of tree, keeping the most recent.

    `context()` gives whatever else a program is good for. Tracing may change it.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        replicas: _core.Replicas | None = None,
        context: Callable[[], Hashable] = tuple,
    ) -> None:
        self._function, self._context = function, context
        self._replicas = replicas
        self._compiled: OrderedDict[Hashable, Compiled] = OrderedDict()
        self._locks: dict[int, threading.RLock] = {}
        self._dropped = 0

    def get(self, structure: Structure, specs: list[_core.Spec]) -> Compiled:
        inputs = structure, key_orders_in(structure), _core.specs_key(specs)
        key = inputs, self._context()
        if (compiled := self._compiled.get(key)) is not None:
            with contextlib.suppress(KeyError):  # another thread has just dropped it
                self._compiled.move_to_end(key)
            return compiled
        # A forked child may have inherited a lock that is held.
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if (compiled := self._compiled.get(key)) is not None:
                return compiled
            start = time.perf_counter()
            compiled = self._compile(structure, specs)
            self._compiled[inputs, self._context()] = compiled
            if (facts := spans.facts) and len(self._compiled) > 1:
                facts.shapes_compiled = max(facts.shapes_compiled, len(self._compiled) + self._dropped)
                facts.recompiling_seconds += time.perf_counter() - start
            if len(self._compiled) > _KEPT_PROGRAMS:
                self._drop_oldest()
            return compiled

    def _drop_oldest(self) -> None:
        self._compiled.popitem(last=False)
        self._dropped += 1
        if self._dropped == _KEPT_PROGRAMS:
            warnings.warn(
                f"Inputs keep coming in new shapes. Each is compiled, and only the latest {_KEPT_PROGRAMS} "
                "are kept. Pad the batches to a few lengths.",
                PerformanceWarning,
                stacklevel=2,
            )

    def run(self, structure: Structure, arrays: list[_core.Array]) -> tuple[list[_core.Array], Structure]:
        compiled = self.get(structure, _core.specs_of(arrays))
        return compiled.program(arrays), compiled.outputs

    def _compile(self, structure: Structure, specs: list[_core.Spec]) -> Compiled:
        returned = []

        def traced(arrays: Any) -> list[_core.Array]:
            outputs, outputs_structure = flatten_arrays(self._function(structure.unflatten(arrays)))
            returned.append(outputs_structure)
            return outputs

        program = (
            _core.Program(traced, specs, self._replicas) if self._replicas else _core.Program(traced, specs)
        )
        return Compiled(program, returned[0])
