"""TensorFlow's settings for threads, memory and precision reach the engine too."""

import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.client.session import BaseSession

from stoker import _core
from stoker._tensorflow import devices
from stoker._tensorflow.replacing import Replacer, find


def _configure(intra: int | None = None, inter: int | None = None, tf32: bool | None = None) -> None:
    # A negative `inter` asks TensorFlow to run every op on the caller's thread.
    _core.configure(None, None, None, None, tf32, intra, 1 if inter is not None and inter < 0 else inter)


def _set_intra(original: Any, num_threads: int) -> None:
    original(num_threads)
    _configure(intra=num_threads)


def _set_inter(original: Any, num_threads: int) -> None:
    original(num_threads)
    _configure(inter=num_threads)


def _enable_tf32(original: Any, enabled: bool) -> None:
    original(enabled)
    _configure(tf32=bool(enabled))


def _apply(config: Any) -> None:
    """A ConfigProto. Its allow_growth needs nothing, since the engine's memory always grows on demand."""
    _configure(config.intra_op_parallelism_threads or None, config.inter_op_parallelism_threads or None)
    listed, count = config.gpu_options.visible_device_list, config.device_count.get("GPU")
    if (listed or count is not None) and (cards := devices.cards()):
        numbers = [int(number) for number in listed.split(",")] if listed else range(len(cards))
        if not all(0 <= number < len(cards) for number in numbers):
            raise ValueError(f"visible_device_list is {listed!r}, but the GPUs are 0 to {len(cards) - 1}.")
        devices.show_only([cards[number] for number in numbers][:count])
    if share := config.gpu_options.per_process_gpu_memory_fraction:
        for card in devices.logical_cards():
            _core.set_memory_limit(f"{100 * min(share, 1)}%", card)


def _heeding_config(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialize(session: Any, target: Any = "", graph: Any = None, config: Any = None) -> None:
        if isinstance(given := config, tf.compat.v1.ConfigProto):
            _apply(given)
            config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
            config.MergeFrom(given)
            config.device_count["GPU"] = 0  # a session opens devices of its own
            config.ClearField("gpu_options")
        original(session, target, graph, config)

    return initialize


def _threads_named(kind: str) -> int | None:
    """By TensorFlow's variable, unless Stoker's own is set."""
    value = os.environ.get(f"TF_NUM_{kind}OP_THREADS", "")
    return int(value) if value.isdecimal() and f"STOKER_{kind}_OP_THREADS" not in os.environ else None


def install(replace: Replacer) -> None:
    replace.around(find("config.threading.set_intra_op_parallelism_threads"), _set_intra)
    replace.around(find("config.threading.set_inter_op_parallelism_threads"), _set_inter)
    replace.around(find("config.experimental.enable_tensor_float_32_execution"), _enable_tf32)
    replace.attribute(BaseSession, "__init__", _heeding_config(BaseSession.__init__))
    if any(threads := [_threads_named("INTRA"), _threads_named("INTER")]):
        _configure(intra=threads[0], inter=threads[1])
