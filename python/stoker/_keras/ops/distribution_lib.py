"""keras.distribution: the devices of this process, or the ranks that mpirun started."""

import functools
import random
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from keras.src.backend.common import global_state

from stoker import _core
from stoker._arrays import devices

_RANK = "rank:"

# The distribution that a model made now keeps for life, and uses whenever Keras has none.
for_new_models: ContextVar[Any] = ContextVar("for_new_models", default=None)


def process_id() -> int:
    return _core.job_place()[0]


def num_processes() -> int:
    return _core.job_place()[1]


def list_devices(device_type: str | None = None) -> list[str]:
    """Under mpirun, each rank's current device goes by the name "rank:N"."""
    if num_processes() > 1:
        return [f"{_RANK}{rank}" for rank in range(num_processes())]
    kind = device_type and device_type.lower()
    if kind == "gpu":
        return [name for name in devices.gpus() if name not in devices.hidden]
    names = (
        [d.name for d in _core.devices() if d.name.partition(":")[0] == kind]
        if kind
        else devices.names_or_all()
    )
    return ["cpu:0" if name == "cpu" else name for name in names]


def get_device_count(device_type: str | None = None) -> int:
    return len(list_devices(device_type))


def initialize(job_addresses: str | None, num_processes: int | None, process_id: int | None) -> None:
    if num_processes not in (None, _core.job_place()[1]):
        raise ValueError(
            f"num_processes is {num_processes}, but this job has {_core.job_place()[1]}. Stoker's processes "
            f"are started by MPI: mpirun -n {num_processes} python train.py"
        )
    _core.join_job()


def distribute_tensor(tensor: Any, layout: Any) -> Any:
    """A hint that Stoker does not need: it follows the batch's rows through the step by itself."""
    return tensor


def current() -> Any:
    return global_state.get_global_attribute("distribution")


def device_names(distribution: Any) -> list[str]:
    """This process' own. Empty stands for the current device."""
    names = [] if distribution is None else map(str, distribution.device_mesh.devices.flat)
    return [name for name in names if not name.startswith(_RANK)]


def spans_ranks() -> bool:
    return current() is not None and num_processes() > 1


def is_follower() -> bool:
    """Whether printing and saving are another rank's job."""
    return spans_ranks() and process_id() > 0


@functools.cache  # NCCL takes seconds to start
def _replicas(names: tuple[str, ...]) -> _core.Replicas:
    return _core.Replicas(names)


def replicas_for(distribution: Any, is_predicting: bool) -> _core.Replicas | None:
    if distribution is None:
        return None
    from keras.src.distribution import DataParallel

    if not isinstance(distribution, DataParallel):
        raise NotImplementedError(
            f"Stoker has no {type(distribution).__name__}: each device holds the whole model. "
            "Use keras.distribution.DataParallel."
        )
    names = [str(device) for device in distribution.device_mesh.devices.flat]
    if num_processes() == 1:
        _core.join_job()  # refuses to be one of several that another launcher started
        return (
            None
            if names in (["cpu:0"], ["cpu"]) and _core.current_device() == "cpu"
            else _replicas(tuple(names))
        )
    if distribution is not current():
        raise NotImplementedError(
            "A MirroredStrategy is for the devices of one process. Under mpirun, call "
            "keras.distribution.set_distribution(keras.distribution.DataParallel()) in its place."
        )
    if len(names) > 1 and names != list_devices():
        raise ValueError(
            f"Under mpirun each rank has one device, but DataParallel was given {names}. "
            "Give it none, and start a rank for each."
        )
    has_own_data = not distribution.auto_shard_dataset
    if has_own_data and is_predicting:
        return None
    return _core.Replicas.across_ranks(names[0] if len(names) == 1 else "", has_own_data)


def shuffle_alike() -> None:
    """Keras shuffles a PyDataset's batches with Python's generator, and ranks must meet them in one order."""
    if spans_ranks() and current().auto_shard_dataset:
        version, state, gauss = random.getstate()
        random.setstate((version, tuple(_core.take_from_first_rank(state)), gauss))


def on_first_rank_only(save: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(save)
    def save_once(*args: Any, **kwargs: Any) -> Any:
        try:
            return None if is_follower() else save(*args, **kwargs)
        finally:
            if spans_ranks():
                _core.pass_on_save()

    return save_once
