import os
import subprocess
import sys
import textwrap


def run_python(code, *arguments, check=True, **environment):
    """Runs `code` in a new interpreter. A variable that is given as None is unset."""
    if environment.get("PYTHONPATH") and os.environ.get("PYTHONPATH"):  # which may choose the Keras
        environment["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    merged = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, env=merged, capture_output=True, text=True, timeout=600)
    assert not check or result.returncode == 0, result.stderr
    return result
