from pathlib import Path


def seconds_kept_waiting() -> dict[int, float]:
    """For each of this process's threads, how long it has been ready to run while others had the cores."""
    delays = {}
    for file in Path("/proc/self/task").glob("*/schedstat"):
        try:
            delays[int(file.parent.name)] = int(file.read_text().split()[1]) / 1e9
        except (OSError, IndexError):
            continue  # it has ended meanwhile
    return delays
