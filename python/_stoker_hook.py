"""Watches for `import keras`, and brings Stoker in if it is the chosen backend.

Every Python process runs this at start-up, so it imports nothing that is not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec

_FRONT_END = "stoker._tensorflow.loading"


def _chosen_backend() -> object:
    """But for `stoker run`, Keras' own rule: the variable, or else keras.json."""
    if "STOKER_RUN" in os.environ:  # `stoker run` overrules the script, in its child processes too
        os.environ["KERAS_BACKEND"] = "stoker"
    if name := os.environ.get("KERAS_BACKEND"):
        return name
    import json

    home = os.path.expanduser("~")
    default_folder = os.path.join(home if os.access(home, os.W_OK) else "/tmp", ".keras")
    path = os.path.join(os.environ.get("KERAS_HOME", default_folder), "keras.json")
    try:
        with open(os.path.expanduser(path), encoding="utf-8") as file:
            return json.load(file).get("backend")
    except (OSError, ValueError, AttributeError):
        return None


def _is_run_by_stoker() -> bool:
    """Whether this is the very process that `stoker run` became."""
    return os.environ.get("STOKER_RUN") == str(os.getpid())


def _report_at_exit() -> None:
    if not _is_run_by_stoker():  # a forked child
        return
    if "stoker" not in sys.modules:
        print("stoker: the script never imported Keras, so Stoker used no device", file=sys.stderr)
        return
    from stoker._tools import devices_used

    devices_used.finish()


class _KerasFinder:
    is_chosen = False

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if name == "keras" or (name == "tensorflow" and "keras" not in sys.modules):
            self.is_chosen = _chosen_backend() == "stoker"
        if name == "keras" and "keras" not in sys.modules and (front_end := sys.modules.get(_FRONT_END)):
            front_end.uninstall()
        if not self.is_chosen or (name != "tensorflow" and name.partition(".")[0] != "keras"):
            return None
        from stoker._keras.compat import loading
        from stoker._tensorflow.loading import watched_spec

        if name == "keras" and _is_run_by_stoker():
            from stoker._tools import devices_used

            devices_used.start()
        spec = None if name == "tensorflow" else loading.find_spec(name, path)
        return watched_spec(name, lambda: self.is_chosen) if name in ("keras", "tensorflow") else spec


sys.meta_path.insert(0, _KerasFinder())
if _is_run_by_stoker():
    import atexit

    atexit.register(_report_at_exit)
