"""Real signals, sent to real processes."""

import json
import signal
from pathlib import Path

import pytest
from processes import run_python

START = f"""
import json, os, pathlib, random, signal, sys, time
sys.path.insert(0, {str(Path(__file__).parent)!r})
import keras
import stoker as sk
from resume_support import labelled_rows, network, usual_callbacks

os.chdir(sys.argv[1])
x, y = labelled_rows(2000)

def fit(folder, *more, every=37, epochs=40):
    model = network()
    callbacks = [*usual_callbacks(folder), *more, sk.callbacks.Checkpoint(folder, every)]
    history = model.fit(x, y, epochs=epochs, validation_split=0.1, callbacks=callbacks, verbose=0)
    variables = [v.numpy().tobytes().hex() for v in model.variables + model.optimizer.variables]
    return [variables, history.history, pathlib.Path(folder + ".csv").read_text()]
"""


def test_a_run_killed_at_twenty_random_moments_ends_as_one_never_interrupted(tmp_path):
    code = """
import itertools, threading
chance, statuses, caught_saving = random.Random(0), [], 0
for turn in range(20):
    nth, delay = chance.randrange(1, 25), chance.uniform(0, 0.02)
    if (child := os.fork()) == 0:
        die = lambda: os.kill(os.getpid(), signal.SIGKILL)
        calls, sync = itertools.count(1), os.fsync
        # Odd turns die at a random point inside a save, and even ones a random time after one.
        def fsync(descriptor):
            if next(calls) == nth:
                die() if turn % 2 else threading.Timer(delay, die).start()
            sync(descriptor)
        os.fsync = fsync
        fit("cut", epochs=150)
        os._exit(0)
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    caught_saving += os.path.exists("cut/.unfinished")
resumed_from = max(int(path.name[5:]) for path in pathlib.Path("cut").glob("step-*"))
same = fit("cut", epochs=150, every=2000) == fit("whole", epochs=150, every=2000)
print(json.dumps([statuses, caught_saving, resumed_from, same]))
"""
    result = run_python(START + code, tmp_path, PYTHONWARNINGS="error::RuntimeWarning")
    statuses, caught_saving, resumed_from, same = json.loads(result.stdout.splitlines()[-1])
    assert statuses == [-signal.SIGKILL] * 20
    assert caught_saving >= 5
    assert resumed_from > 500
    assert same


@pytest.mark.parametrize(
    ("hook", "condition", "step"),
    [("on_train_batch_end", "next(calls) == 70", 70), ("on_test_batch_end", "next(calls) == 9", 114)],
)
def test_sigterm_saves_first(hook, condition, step, tmp_path):
    code = f"""
import itertools
calls = itertools.count(1)
stop = keras.callbacks.Callback()
stop.{hook} = lambda *_, **__: {condition} and os.kill(os.getpid(), signal.SIGTERM)
fit("cut", stop, every=10**6)
"""
    assert run_python(START + code, tmp_path, check=False).returncode == -signal.SIGTERM
    assert [path.name for path in (tmp_path / "cut").glob("step-*")] == [f"step-{step:010}"]
    run_python(START + 'assert fit("cut", every=10**6) == fit("whole", every=10**6)', tmp_path)


def test_sigterm_reaches_the_native_loop_and_then_the_users_own_handler(tmp_path):
    code = """
import threading
def handler(*_):
    print("saved" if list(pathlib.Path("cut").glob("step-*")) else "lost")
    sys.exit(3)
signal.signal(signal.SIGTERM, handler)
later = lambda *_: threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGTERM)).start()
callbacks = [keras.callbacks.LambdaCallback(on_train_begin=later), sk.callbacks.Checkpoint("cut", 10**9)]
network().fit(x, y, epochs=10**6, callbacks=callbacks, verbose=0)
"""
    result = run_python(START + code, tmp_path, check=False)
    assert (result.returncode, result.stdout) == (3, "saved\n")
