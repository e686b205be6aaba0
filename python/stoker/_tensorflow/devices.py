"""TensorFlow's questions about devices, answered for the engine. TensorFlow itself keeps to the CPU."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.device_attributes_pb2 import DeviceAttributes
from tensorflow.python.client import device_lib
from tensorflow.python.eager.context import context as eager_context

from stoker import _core
from stoker._arrays import devices as own
from stoker._arrays.guard.frames import module_of, users_line
from stoker._arrays.warnings import PerformanceWarning
from stoker._tensorflow import context
from stoker._tensorflow.replacing import Replacer, find

_MEBIBYTE = 2**20


class _Choices:
    """What the script has asked of the cards, each by the engine's name."""

    visible: list[str] | None = None

    def __init__(self) -> None:
        self.growth: dict[str, bool] = {}
        self.parts: dict[str, list[Any]] = {}  # the configuration of each of its logical devices


_choices = _Choices()


def cards() -> list[str]:
    """Those that "gpu:N" counts, or all of OpenCL's devices if STOKER_DEVICE names one of them."""
    if os.environ.get("STOKER_DEVICE", "").lower().startswith("opencl"):
        return [device.name for device in _core.devices() if device.name.startswith("opencl")]
    return own.gpus() if _core.is_gpu_available() else []


def _visible_cards() -> list[str]:
    return cards() if _choices.visible is None else _choices.visible


def logical_cards() -> list[str]:
    """The card behind each of "GPU:0", "GPU:1" and so on."""
    return [card for card in _visible_cards() for _ in _choices.parts.get(card, [None])]


def show_only(chosen: list[str]) -> None:
    present = cards()
    if chosen == _visible_cards():
        return
    named = os.environ.get("STOKER_DEVICE")
    if not named or _core.device_named(named) not in ("cpu", *chosen):
        own.set_default(chosen[0] if chosen else "cpu")
    _choices.visible, own.hidden = chosen, frozenset(present).difference(chosen)


def engine_name(name: Any) -> str | None:
    """Of a logical device, or None if there is no such device."""
    spec = _spec(name)
    kind, number = spec.device_type, spec.device_index or 0
    if kind == "CPU":
        return "cpu"
    return logical_cards()[number] if kind == "GPU" and number < len(logical_cards()) else None


def _spec(name: Any) -> Any:
    name = getattr(name, "name", name)
    return name if isinstance(name, tf.DeviceSpec) else tf.DeviceSpec.from_string(name or "")


def _physical(card: str) -> Any:
    return tf.config.PhysicalDevice(f"/physical_device:GPU:{cards().index(card)}", "GPU")


def _card(device: Any) -> str:
    for card in cards():
        if _physical(card) == device:
            return card
    raise ValueError(f"There is no {device!r}. Pass one of tf.config.list_physical_devices().")


def _is_card(device: Any) -> bool:
    return getattr(device, "device_type", None) == "GPU"


def _details(card: str) -> dict[str, Any]:
    details: dict[str, Any] = {"device_name": next(d.model for d in _core.devices() if d.name == card)}
    for finding in _core.diagnose():
        if found := re.match(rf"{card} \(.*, compute capability (\d+)\.(\d+)\)", finding.text):
            details["compute_capability"] = int(found[1]), int(found[2])
    return details


# Each function below is given TensorFlow's own, which goes on answering for the CPU.


def _listing(gpus: Callable[[], list[Any]]) -> Callable[..., list[Any]]:
    def listed(original: Any, device_type: str | None = None) -> list[Any]:
        others = [] if device_type == "GPU" else [d for d in original(device_type) if not _is_card(d)]
        return others + (gpus() if device_type in (None, "GPU") else [])

    return listed


def _set_visible_devices(original: Any, devices: Any, device_type: str | None = None) -> None:
    devices = devices if isinstance(devices, list) else [devices]
    if device_type not in (None, "GPU"):
        original(devices, device_type)
    else:
        show_only([_card(device) for device in devices if device_type or _is_card(device)])


def _set_memory_growth(original: Any, device: Any, enable: bool) -> None:
    """The engine's memory always grows on demand."""
    if _is_card(device):
        _choices.growth[_card(device)] = enable
    else:
        original(device, enable)


def _set_logical_devices(original: Any, device: Any, logical_devices: list[Any]) -> None:
    if not _is_card(device):
        original(device, logical_devices)
        return
    card, limits = _card(device), [part.memory_limit for part in logical_devices]
    if not limits or None in limits:
        raise ValueError("Each logical device of a GPU needs a memory_limit, in megabytes.")
    _core.set_memory_limit(str(int(sum(limits) * _MEBIBYTE)), card)
    _choices.parts[card] = list(logical_devices)


def _memory_info(original: Any, device: str) -> dict[str, int]:
    if (name := engine_name(device)) is None:
        raise ValueError(f"There is no device {device!r}. See tf.config.list_logical_devices().")
    stats = _core.memory_stats(name)
    return {"current": stats.in_use, "peak": stats.peak}


def _reset_memory_stats(original: Any, device: str) -> None:
    raise NotImplementedError(
        "tf.config.experimental.reset_memory_stats: Stoker's peak is that of the whole process. Leave it out."
    )


def _is_gpu_available(
    original: Any, cuda_only: bool = False, min_cuda_compute_capability: Any = None
) -> bool:
    least = tuple(min_cuda_compute_capability or (0, 0))
    usable = (card for card in logical_cards() if card.startswith("cuda") or not cuda_only)
    return any(not any(least) or _details(card).get("compute_capability", (0, 0)) >= least for card in usable)


def _local_devices(session_config: Any = None) -> list[Any]:
    found = [("/device:CPU:0", "cpu"), *((f"/device:GPU:{i}", c) for i, c in enumerate(logical_cards()))]
    return [
        DeviceAttributes(
            name=name,
            device_type=_spec(name).device_type,
            memory_limit=_core.memory_stats(device).limit,
            physical_device_desc=f"device: {device}, name: {_details(device)['device_name']}",
        )
        for name, device in found
    ]


class _DeviceScope:
    """It may be entered many times, as TensorFlow's may."""

    def __init__(self, name: Any, tensorflows: Any) -> None:
        self._name, self._tensorflows = name, tensorflows
        self._entered: list[contextlib.ExitStack] = []

    def __enter__(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._tensorflows)
            # A step is one program, on one device.
            if context.executing_eagerly() and not context.is_in_step() and (name := self._chosen()):
                stack.enter_context(placed_on(name))
            self._entered.append(stack.pop_all())

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()

    def _chosen(self) -> str | None:
        if (name := engine_name(self._name)) is None:
            words = f"tf.device({self._name!r}) at {users_line()}: there is no such device"
            remedy = "`stoker doctor` says why a GPU is missing."
            if not tf.config.get_soft_device_placement():
                raise RuntimeError(f"{words}. {remedy}")
            words += f", so this runs on {_core.current_device()}. {remedy}"
            warnings.warn(words, PerformanceWarning, stacklevel=3)
        return name


def placed_on(name: str) -> contextlib.AbstractContextManager[None]:
    """From now on tensors are copied to where they are needed, as a script for TensorFlow expects."""
    _core.allow_mixed_devices(True)
    return own.device(name)


def _device(original: Any, device_name: Any) -> Any:
    # Keras names the CPU for its lookups, which are TensorFlow's own work.
    is_keras = module_of(sys._getframe(2)).startswith("keras.")
    if is_keras or callable(device_name) or (spec := _spec(device_name)).device_type is None:
        return original(device_name)
    on_the_cpu = spec if spec.device_type == "CPU" else spec.replace(device_type="CPU", device_index=0)
    return _DeviceScope(device_name, original(on_the_cpu.to_string()))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "device": _device,
    "compat.v1.device": lambda original, device_name_or_function: _device(original, device_name_or_function),
    "config.list_physical_devices": _listing(lambda: [_physical(card) for card in cards()]),
    "config.get_visible_devices": _listing(lambda: [_physical(card) for card in _visible_cards()]),
    "config.list_logical_devices": _listing(
        lambda: [tf.config.LogicalDevice(f"/device:GPU:{i}", "GPU") for i in range(len(logical_cards()))]
    ),
    "config.set_visible_devices": _set_visible_devices,
    "config.set_logical_device_configuration": _set_logical_devices,
    "config.get_logical_device_configuration": lambda original, device: (
        _choices.parts.get(_card(device)) if _is_card(device) else original(device)
    ),
    "config.experimental.set_memory_growth": _set_memory_growth,
    "config.experimental.get_memory_growth": lambda original, device: (
        _choices.growth.get(_card(device)) if _is_card(device) else original(device)
    ),
    "config.experimental.get_device_details": lambda original, device: (
        _details(_card(device)) if _is_card(device) else original(device)
    ),
    "config.experimental.get_memory_info": _memory_info,
    "config.experimental.get_memory_usage": lambda original, device: _memory_info(None, device)["current"],
    "config.experimental.reset_memory_stats": _reset_memory_stats,
    "test.is_gpu_available": _is_gpu_available,
    "test.gpu_device_name": lambda original: "/device:GPU:0" if logical_cards() else "",
}


def _keep_tensorflow_off_the_cards(replace: Replacer) -> None:
    """Its first op would take nearly all the memory of every card."""
    state = eager_context()
    if state._physical_devices is None:  # it is left to find out later, since looking loads the driver
        config = tf.compat.v1.ConfigProto()
        config.MergeFrom(state._config or config.__class__())
        config.device_count["GPU"] = 0
        replace.attribute(state, "_config", config)
        return
    try:
        state.set_visible_devices([], "GPU")
    except RuntimeError:
        warnings.warn(
            "TensorFlow took the GPUs' memory before Stoker became Keras' backend. Restart Python with "
            "KERAS_BACKEND=stoker.",
            PerformanceWarning,
            stacklevel=1,
        )


def install(replace: Replacer) -> None:
    _keep_tensorflow_off_the_cards(replace)
    for name, function in _FUNCTIONS.items():
        replace.around(find(name), function)
    replace.attribute(device_lib, "list_local_devices", _local_devices)
