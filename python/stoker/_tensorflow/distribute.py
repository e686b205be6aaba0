"""tf.distribute. A MirroredStrategy is Keras' DataParallel, for the models that are made in its scope."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

import tensorflow as tf
from keras.src.distribution import DataParallel
from tensorflow.python.distribute.distribute_lib import _DefaultDistributionStrategy

from stoker import _core
from stoker._keras.ops import distribution_lib
from stoker._tensorflow import context, devices
from stoker._tensorflow.replacing import Replacer, find

_MirroredStrategy = tf.distribute.MirroredStrategy

_CARDS = "Use tf.distribute.MirroredStrategy."
_MACHINES = "For several machines, set keras.distribution.DataParallel, and start the script with mpirun."
_REFUSED = {
    "MultiWorkerMirroredStrategy": _MACHINES,
    "OneDeviceStrategy": "Use tf.device, or tf.distribute.MirroredStrategy([device]).",
    "ParameterServerStrategy": _MACHINES,
    "TPUStrategy": _CARDS,
    "experimental.CentralStorageStrategy": _CARDS,
    "experimental.MultiWorkerMirroredStrategy": _MACHINES,
    "experimental.TPUStrategy": _CARDS,
}

_in_scope: ContextVar["MirroredStrategy | None"] = ContextVar("in_scope", default=None)


class MirroredStrategy:
    """Shares each batch of `fit`, `evaluate` and `predict` among `devices`: by default, all GPUs."""

    cluster_resolver = None

    def __init__(self, devices: Any = None, cross_device_ops: Any = None) -> None:
        self._devices = _engine_names(devices)
        is_needless = self._devices == [_core.current_device()]
        self._distribution = None if is_needless else DataParallel(devices=self._devices)

    @property
    def num_replicas_in_sync(self) -> int:
        """A step sees the whole batch, as a lone replica would, and must scale its loss as one."""
        return 1 if context.is_in_step() else len(self._devices)

    @contextlib.contextmanager
    def scope(self) -> Iterator["MirroredStrategy"]:
        tokens = _in_scope.set(self), distribution_lib.for_new_models.set(self._distribution)
        try:
            with devices.placed_on(self._devices[0]):
                yield self
        finally:
            _in_scope.reset(tokens[0])
            distribution_lib.for_new_models.reset(tokens[1])

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """Its batches stay whole until the engine shares them out."""
        return dataset

    def _require_one_replica(self, method: str) -> None:
        # Whether a replica's result is a sum or a mean over its rows cannot be told from the whole batch's.
        if len(self._devices) > 1:
            raise NotImplementedError(
                f"MirroredStrategy.{method} needs a Python call for each of {len(self._devices)} replicas, "
                "and Stoker shares out only the batches of fit, evaluate and predict. Move the step into a "
                'train_step, or name one device: MirroredStrategy(["GPU:0"]).'
            )

    def distribute_datasets_from_function(self, dataset_fn: Callable[[Any], Any], options: Any = None) -> Any:
        self._require_one_replica("distribute_datasets_from_function")
        return dataset_fn(tf.distribute.InputContext())

    def run(self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        self._require_one_replica("run")
        with self.scope():
            return fn(*args, **(kwargs or {}))

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        self._require_one_replica("reduce")
        return _reduced(reduce_op, value, axis)

    def gather(self, value: Any, axis: int) -> Any:
        self._require_one_replica("gather")
        return value

    def experimental_local_results(self, value: Any) -> tuple[Any]:
        self._require_one_replica("experimental_local_results")
        return (value,)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(_MirroredStrategy, name):
            raise AttributeError(f"'MirroredStrategy' object has no attribute {name!r}")
        raise NotImplementedError(f"Stoker has no MirroredStrategy.{name}. Use scope() and fit.")


def _reduced(reduce_op: Any, value: Any, axis: int | None) -> Any:
    """Over one replica."""
    kind = tf.distribute.ReduceOp(reduce_op.upper() if isinstance(reduce_op, str) else reduce_op)
    fold = tf.reduce_sum if kind is tf.distribute.ReduceOp.SUM else tf.reduce_mean
    return value if axis is None else tf.nest.map_structure(lambda x: fold(x, axis), value)


def _engine_names(given: Any) -> list[str]:
    if given is None:
        return devices.logical_cards() or ["cpu"]
    if not given:
        raise ValueError("MirroredStrategy: devices is empty. Name at least one, or leave it out to use all.")
    names = [devices.engine_name(device) for device in given]
    if None in names:
        present = [device.name for device in tf.config.list_logical_devices()]
        raise ValueError(f"MirroredStrategy: there is no {given[names.index(None)]!r}. Present: {present}.")
    return [name for name in names if name]


def _refusing(name: str, remedy: str) -> Callable[..., NoReturn]:
    def initialize(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"Stoker has no tf.distribute.{name}. {remedy}")

    return initialize


def install(replace: Replacer) -> None:
    for name, remedy in _REFUSED.items():
        replace.attribute(find(f"distribute.{name}"), "__init__", _refusing(name, remedy))
    replace.everywhere(tf.compat.v1.distribute.MirroredStrategy, MirroredStrategy)
    replace.everywhere(_MirroredStrategy, MirroredStrategy)
    # The strategy that stands where there is none, as in `MirroredStrategy() if gpus else get_strategy()`.
    replace.attribute(_DefaultDistributionStrategy, "reduce", staticmethod(_reduced))
    replace.around(tf.distribute.get_strategy, lambda original: _in_scope.get() or original())
    replace.around(tf.distribute.has_strategy, lambda original: _in_scope.get() is not None)
