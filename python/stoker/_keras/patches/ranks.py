"""Under mpirun, only rank 0 prints and saves."""

import copy
from typing import Any

from keras.src.callbacks import BackupAndRestore, CSVLogger, RemoteMonitor, TensorBoard
from keras.src.saving import saving_api
from keras.src.utils import io_utils

from stoker import _core
from stoker._keras.ops.distribution_lib import is_follower, on_first_rank_only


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


def install() -> None:
    if _core.job_place()[1] == 1:
        return
    saving_api.save_model = on_first_rank_only(saving_api.save_model)
    saving_api.save_weights = on_first_rank_only(saving_api.save_weights)
    is_interactive = io_utils.is_interactive_logging_enabled
    io_utils.is_interactive_logging_enabled = lambda: is_interactive() and not is_follower()
