"""The line in which `stoker run` says which device a script uses."""

import sys

from stoker import _core
from stoker._arrays import devices

_named: set[str] = set()


def _say(names: list[str], words: str = "running on") -> None:
    if _named.issuperset(names):
        return
    _named.update(names)
    if names == ["cpu"]:  # listing the devices would load their drivers
        print(f"stoker: {words} cpu", file=sys.stderr)
        return
    models = {device.name: device.model for device in _core.devices()}
    print(f"stoker: {words} {', '.join(f'{name} ({models[name]})' for name in names)}", file=sys.stderr)


def start() -> None:
    """It is said at the first step, since the script may choose a device until then."""
    devices.use_listener = _say


def finish() -> None:
    if not _named:  # the script compiled no step
        _say([_core.current_device()], "ran on")
