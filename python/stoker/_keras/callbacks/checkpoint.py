"""sk.callbacks.Checkpoint."""

import io
import os
import signal
import threading
import warnings
from pathlib import Path
from typing import Any

from keras.src.backend.common.stateless_scope import StatelessScope
from keras.src.callbacks import BackupAndRestore
from keras.src.saving import saving_lib
from keras.src.utils import io_utils

from stoker._keras.callbacks import training_state
from stoker._keras.callbacks.checkpoint_folder import CheckpointFolder
from stoker._keras.feeding.random_state import random_state, set_random_state
from stoker._keras.ops.distribution_lib import is_follower
from stoker._keras.training.epochs import Advance, NativeCallback
from stoker._keras.training.loop import Loop
from stoker._keras.training.steps import Mode


class Checkpoint(NativeCallback):
    """Saves the whole state of `fit` in `folder`, and resumes from it when the script is run again.

    It saves every `every` steps, or else at each epoch's last step; at the run's last step; and on SIGTERM.
    The newest `keep` checkpoints stay. A folder serves one call of `fit`.
    """

    def __init__(self, folder: str | os.PathLike[str], every: int | None = None, *, keep: int = 2) -> None:
        super().__init__()
        for name, value in (("every", 1 if every is None else every), ("keep", keep)):
            if not hasattr(value, "__index__") or value < 1:
                raise ValueError(f"{name} is {value!r}, but must be a whole number of at least 1.")
        self.folder = os.fspath(folder)
        if "://" in self.folder:
            raise ValueError(f"folder is {self.folder!r}, but must be local. Copy it there afterwards.")
        self._every, self._keep = every, keep
        self._folder: CheckpointFolder | None = None
        self._usual_handler: Any = None
        self._epoch_end: dict[str, Any] | None = None
        self._is_terminated = False

    def on_train_begin(self, logs: Any = None) -> None:
        if sum(isinstance(peer, Checkpoint | BackupAndRestore) for peer in self._peers) > 1:
            raise ValueError(
                "Only one callback can resume a run. Give one Checkpoint, and no BackupAndRestore."
            )
        self._folder = CheckpointFolder(Path(self.folder).expanduser().absolute())
        if not is_follower():
            self._folder.acquire()
        self._step = self._saved_step = 0
        self._is_first_epoch, self._has_failed = True, False
        if found := self._folder.read_newest():
            if (epoch := found[1]["epoch"]) >= self.params["epochs"]:
                raise ValueError(
                    f"{found[0]} is from epoch {epoch + 1}, but epochs is {self.params['epochs']}. Raise "
                    "epochs, or give each call of fit a folder of its own."
                )
            self.model._initial_epoch = epoch
        self._found = found
        if threading.current_thread() is threading.main_thread():
            self._catch_sigterm()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._epoch_end = epoch, None

    def _resume(self, loop: Loop) -> tuple[int, Any] | None:
        if self._is_first_epoch and not loop.source.resumes_exactly:
            warnings.warn(
                "Checkpoint cannot bring a generator, a tf.data.Dataset or a DataLoader back to where it "
                "was: a resumed run reads it from its start. Arrays, Windows and PyDatasets resume exactly.",
                RuntimeWarning,
                stacklevel=2,
            )
        found, self._found, self._is_first_epoch = self._found, None, False
        if found is None:
            return None
        path, state = found
        try:
            loop.source.resume(state["place"])
            loop.compile()
            training_state.restore_variables(self.model, loop.step, state["variables"])
        except ValueError as error:
            raise ValueError(
                f"Cannot resume from {path}: {error}. Run the script as it was, or use another folder."
            ) from error
        training_state.restore_callbacks(self._peers, state["callbacks"])
        set_random_state(state["random"])
        self.model._shuffle_seed, self.model._epochs_begun = state["shuffle_seed"], state["epochs_begun"]
        self._step = self._saved_step = state["step"]
        if not is_follower():
            io_utils.print_msg(f"Resuming from {path}: epoch {self._epoch + 1}, step {state['position']}.")
        return state["position"], state["logs"]

    def _begin_epoch(self, loop: Loop) -> None:
        self._loop = loop

    def _advance(self, loop: Loop, steps: int, advance: Advance) -> int:
        done = advance(min(steps, self._every - self._step % self._every) if self._every else steps)
        self._step += done
        return done

    def _after_round(self, mode: Mode, position: int, logs: Any) -> None:
        if self._folder is None:
            return
        is_terminated = self._is_terminated  # a signal that comes while this saves waits for the next turn
        if mode == "train":
            ends_epoch = not self._loop.source.has_more()
            is_due = (
                self._step // self._every > self._saved_step // self._every if self._every else ends_epoch
            ) or (ends_epoch and self._epoch + 1 == self.params["epochs"])
            if is_due or ends_epoch or is_terminated:
                state = self._capture(position, logs)
                # Kept for a SIGTERM during validation, which changes the metrics.
                self._epoch_end = state if ends_epoch else None
                if is_due or is_terminated:
                    self._save(state)
        elif is_terminated and self._epoch_end:
            self._save(self._epoch_end)
        if is_terminated:
            self._pass_on_sigterm()

    def _capture(self, position: int, logs: Any) -> dict[str, Any]:
        self._variables = training_state.variables_of(self.model, self._loop.step)
        return {
            "step": self._step,
            "epoch": self._epoch,
            "position": position,
            "logs": logs,
            "place": self._loop.source.place(),
            "shuffle_seed": self.model._shuffle_seed,
            "epochs_begun": self.model._epochs_begun,
            "random": random_state(),
            "variables": {name: [v.value for v in group] for name, group in self._variables.items()},
            "callbacks": training_state.callback_states(self._peers),
        }

    def _weights_file(self, state: dict[str, Any]) -> bytes:
        """Made in memory, since HDF5 does not recover from a full disk."""
        store = saving_lib.H5IOStore(file := io.BytesIO(), mode="w")
        left_out = set(map(id, training_state.optimizers_of(self.model)))
        with StatelessScope(list(zip(self._variables["model"], state["variables"]["model"], strict=True))):
            saving_lib._save_state(self.model, store, None, "", left_out)
        store.close()
        return file.getvalue()

    def _save(self, state: dict[str, Any]) -> None:
        assert self._folder is not None
        if state["step"] == self._saved_step:
            return
        self._saved_step = state["step"]
        if is_follower():
            return
        try:
            self._folder.write(state["step"], state, self._weights_file(state), self._keep)
            self._has_failed = False
        except OSError as error:
            if not self._has_failed:
                earlier = [path.name for path in self._folder.checkpoints()]
                warnings.warn(
                    f"The checkpoint of step {state['step']} could not be saved in {self.folder}: {error}. "
                    f"Training goes on, and would resume from {earlier[0] if earlier else 'the start'}. "
                    "Free some space, and the next one will be saved.",
                    RuntimeWarning,
                    stacklevel=2,
                )
            self._has_failed = True

    def _catch_sigterm(self) -> None:
        process, usual = os.getpid(), signal.getsignal(signal.SIGTERM)

        def note(number: int, frame: Any) -> None:
            self._is_terminated = True
            if os.getpid() != process:  # a forked worker has nothing to save
                self._pass_on_sigterm()

        if usual not in (None, signal.SIG_IGN):
            self._usual_handler = usual
            signal.signal(signal.SIGTERM, note)

    def _pass_on_sigterm(self) -> None:
        self._is_terminated = False
        own = signal.signal(signal.SIGTERM, self._usual_handler)
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, own)

    def _release(self) -> None:
        if self._folder is None:
            return
        if self._is_terminated and self._epoch_end:
            self._save(self._epoch_end)
        self._folder.release()
        self._folder = self._found = self._epoch_end = self.model._initial_epoch = None
        self.__dict__.pop("_loop", None)
        if self._usual_handler is not None:
            if self._is_terminated:
                self._pass_on_sigterm()
            signal.signal(signal.SIGTERM, self._usual_handler)
            self._usual_handler = None
