"""Under mpirun, only rank 0 prints and saves."""

import copy
from collections.abc import Callable
from typing import Any

from keras.src.callbacks import BackupAndRestore, CSVLogger, RemoteMonitor, TensorBoard

from stoker import _core
from stoker._keras.ops.distribution_lib import is_follower, num_processes, on_first_rank_only


def followers_callbacks(callbacks: list[Any]) -> list[Any]:
    """Without those that only write. A backup is still restored."""
    kept = []
    for callback in callbacks:
        if isinstance(callback, BackupAndRestore):
            callback = copy.copy(callback)
            callback._save_model, callback.delete_checkpoint = _core.pass_on_save, False
        if not isinstance(callback, CSVLogger | RemoteMonitor | TensorBoard):
            kept.append(callback)
    return kept


def saving_once(save: Callable[..., Any]) -> Callable[..., Any]:
    return save if num_processes() == 1 else on_first_rank_only(save)


def printing_once(is_interactive: Callable[[], bool]) -> Callable[[], bool]:
    return is_interactive if num_processes() == 1 else lambda: is_interactive() and not is_follower()
