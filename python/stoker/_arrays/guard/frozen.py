"""Watches a trace for what its program would repeat for ever: other libraries' random draws and variables.

Those involve no Stoker tensor, so the interpreter's trace function finds them. It sees this thread alone.
"""

import contextlib
import dis
import functools
import inspect
import itertools
import random
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, MethodType
from typing import Any, NoReturn

import numpy as np

from stoker import _core
from stoker._arrays.guard.frames import ForeignCallError, framework_of, is_library, module_of, outwards, place
from stoker._arrays.guard.incoming import is_instance, refuse_tf_variable, refuse_variable

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)
_TF_ITERATORS = "tensorflow.python.data.ops.iterator_ops"
# By module or package: the functions that every draw, or every use of a variable, passes through.
_DRAWS = {
    "random": "getrandbits",  # seeds a new generator from the system
    "tensorflow.python.framework.random_seed": "get_seed",
    "tensorflow.python.ops.stateful_random_ops": "skip|_prepare_key_counter",
    _TF_ITERATORS: "_next_internal",
    "jax._src.random": "_check_prng_key",
    "torch.distributions": "r?sample",
    "torch.nn.functional": r"\w*dropout\w*|gumbel_softmax|rrelu",
}
_TF_VARIABLES = "tensorflow.python.ops.resource_variable_ops"
_TORCH_DRAWS = re.compile(r"rand(n|int|perm)?(_like)?|bernoulli|multinomial|normal|poisson|\w*dropout")
_TORCH_DRAWS_IN_PLACE = {"bernoulli_", "exponential_", "normal_", "random_", "uniform_"}
# What runs once, in any framework.
_BUILDING = {"<module>", "__init__", "build", "build_wrapper", "compute_output_spec"}
# These trace the body of a loop or a branch, outside a step too.
_TRACERS_OF_BODIES = {"stoker._keras.ops.control_flow", "stoker._keras.ops.transforms"}
_DESCRIPTIONS = {"shape", "dtype", "name", "ndim"}
_FEW = 16


class FrozenDrawError(_core.TraceError):
    """Eager steps draw anew each time, so a trainer may fall back to them."""


@functools.lru_cache(maxsize=4096)
def _names_by_line(code: CodeType) -> dict[int | None, list[list[str]]]:
    """Each dotted name that a line reads, such as ["self", "rng", "normal"]."""
    names: dict[int | None, list[list[str]]] = defaultdict(list)
    dotted: list[str] = []
    for step in dis.get_instructions(code):
        line = step.positions.lineno if step.positions else None
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if not dotted:
                names[line].append(dotted := [""])
            dotted.append(step.argval)
        elif re.search("LOAD_(FAST|GLOBAL|DEREF|NAME)", step.opname):
            for name in step.argval if isinstance(step.argval, tuple) else (step.argval,):
                names[line].append(dotted := [name])
        elif step.opname != "EXTENDED_ARG":
            dotted = []
    return dict(names)


def is_building(frame: FrameType) -> bool:
    for outer in outwards(frame):
        if outer.f_code is watch_trace.__code__ or module_of(outer) in _TRACERS_OF_BODIES:
            return not _core.is_tracing()  # as in an initializer
        if outer.f_code.co_name in _BUILDING:
            return True
    return False


def _is_local_to_trace(name: str, frame: FrameType) -> bool:
    if name not in frame.f_code.co_freevars:
        return name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars)
    traced = itertools.takewhile(lambda outer: outer.f_code is not watch_trace.__code__, outwards(frame))
    return any(name in outer.f_code.co_cellvars for outer in traced)


def _refuse_draw(framework: str | None) -> NoReturn:
    words = (
        f"A random number is drawn by {framework or 'NumPy or Python'} {place()}, and a compiled step would "
        "repeat it for ever. Use keras.random, with a keras.random.SeedGenerator."
    )
    raise ForeignCallError(words) if framework else FrozenDrawError(words)


def _refusal_for(value: Any) -> Callable[[], NoReturn] | None:
    kind = type(value)
    owner = value.__self__ if kind in (MethodType, BuiltinFunctionType) else value
    if issubclass(type(owner), _GENERATORS):
        return functools.partial(_refuse_draw, None)
    if kind is BuiltinFunctionType and value.__module__ == "torch" and _TORCH_DRAWS.fullmatch(value.__name__):
        return functools.partial(_refuse_draw, "torch")
    if is_instance(value, "torch.nn", "Parameter") or (
        is_instance(value, "torch.nn", "Module") and any(True for _ in value.parameters())
    ):
        return functools.partial(refuse_variable, "PyTorch parameter")
    return None


def _check_line(frame: FrameType) -> None:
    code = frame.f_code
    own_variables = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :]
    line = _names_by_line(code).get(frame.f_lineno, [])
    for first, *attributes in line:
        if _DESCRIPTIONS.intersection(attributes[-1:]):
            continue
        if (
            "torch" in sys.modules
            and _TORCH_DRAWS_IN_PLACE.intersection(attributes)
            and not is_building(frame)
        ):
            _refuse_draw("torch")
        values: list[Any] = [frame.f_locals.get(first, frame.f_globals.get(first))]
        for attribute in attributes:
            values.append(inspect.getattr_static(values[-1], attribute, None))  # runs no property
        is_iterated = ["next"] in line and issubclass(type(values[-1]), Iterator)
        if is_iterated and (attributes or not _is_local_to_trace(first, frame)) and not is_building(frame):
            raise FrozenDrawError(
                f"An iterator is read {place()}, and a compiled step would repeat that item for ever. Pass "
                "its items with the data, or count in a keras.Variable."
            )
        if issubclass(type(last := values[-1]), list | tuple) and len(last) <= _FEW:
            values += last
        # A generator in a local variable was met where it came from, or else is made anew from a seed.
        if first in own_variables and issubclass(type(values[0]), _GENERATORS):
            continue
        for value in values:
            if (refuse := _refusal_for(value)) and not is_building(frame):
                refuse()


def _draws_in(module: str) -> str:
    return _DRAWS.get(module) or _DRAWS.get(module.rpartition(".")[0], "")


def _check_library_call(frame: FrameType, module: str) -> None:
    name = frame.f_code.co_name
    is_variable = module == _TF_VARIABLES
    if not (name == "variable_accessed" if is_variable else re.fullmatch(_draws_in(module), name)):
        return
    if module == "torch.nn.functional" and not frame.f_locals.get("training", True):
        return
    if module == _TF_ITERATORS and not is_building(frame):
        raise FrozenDrawError(f"A data set is read {place()}, and a compiled step would repeat that batch.")
    callers = map(module_of, outwards(frame))
    caller = next(
        (c for c in callers if not is_library(c) or (c.startswith("keras.") and not framework_of(c))), ""
    )
    # Keras seeds its own generators, and its preprocessing layers keep their tables in TensorFlow.
    is_keras_own = caller.startswith("keras.") and (module == "random" or ".preprocessing." in caller)
    if not is_keras_own and not is_building(frame):
        refuse_tf_variable() if is_variable else _refuse_draw(framework_of(module))


def _lines_of_user(others: Any) -> Callable[..., Any]:
    def on_event(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal others
        if event == "line":
            _check_line(frame)
        others = others and others(frame, event, argument)
        return on_event

    return on_event


@functools.cache
def _is_passed_over(module: str) -> bool:
    return is_library(module) and not _draws_in(module) and module != _TF_VARIABLES


def watch_trace(trace: Callable[[], None]) -> None:
    debugger = sys.gettrace()

    def on_call(frame: FrameType, event: Any, argument: Any) -> Any:
        others = debugger and debugger(frame, event, argument)
        module = frame.f_globals.get("__name__", "")
        if _is_passed_over(module):
            return others
        if not is_library(module):
            return _lines_of_user(others)
        _check_library_call(frame, module)
        return others

    vars(on_call)["debugger"] = debugger
    sys.settrace(on_call)
    try:
        trace()
    finally:
        if sys.gettrace() in (on_call, None):  # or else a breakpoint has taken over
            sys.settrace(debugger)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For code that is all Stoker's and Keras' own, since watching makes a trace half as slow again."""
    watcher = sys.gettrace()
    sys.settrace(debugger := getattr(watcher, "debugger", watcher))
    try:
        yield
    finally:
        if sys.gettrace() is debugger:
            sys.settrace(watcher)
