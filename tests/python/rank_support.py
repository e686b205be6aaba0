"""Runs code on two ranks, on loopback, and the checks that every launcher must pass."""

import os
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from parallel_support import assert_agree, outcome

OPEN_MPI = "mpirun -n 2 --allow-run-as-root --oversubscribe"
LOOPBACK = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "UCX_TLS": "self,sm",
}

START = f"""
import os, pickle, signal, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import keras
import numpy as np
import stoker as sk
from parallel_support import outcome
from support import classifier, labelled_rows
rank = sk._core.job_place()[0]
keras.distribution.set_distribution(keras.distribution.DataParallel())
def give(value):
    with open(f"rank{{rank}}", "wb") as file:
        pickle.dump(value, file)
"""


def runner(folder, launcher=OPEN_MPI, **environment):
    """Its function returns the finished process, and what each rank gave."""

    def run(code, fails=False):
        command = [*launcher.split(), sys.executable, "-c", START + textwrap.dedent(code)]
        variables = os.environ | LOOPBACK | environment
        result = subprocess.run(
            command, cwd=folder, env=variables, capture_output=True, text=True, timeout=300
        )
        assert (result.returncode != 0) == fails, result.stderr
        return result, [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("rank?"))]

    return run


def check_results(on_two_ranks):
    cases = [("normalised", 21), ("convolutions", 17), ("attention", 18)]
    _, (first, second) = on_two_ranks(f"give([part for case in {cases} for part in outcome(*case)])")
    assert_agree(first, [part for case in cases for part in outcome(*case)])
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def check_sigterm(on_two_ranks, folder):
    """Only rank 1 is told, and only rank 0 saves."""
    code = """
        def tell(batch, logs):
            if rank == 1 and batch == 4 and not os.path.exists("cut/told"):
                open("cut/told", "w").close()
                os.kill(os.getpid(), signal.SIGTERM)
        def trained(name):
            model = classifier()
            callbacks = [sk.callbacks.Checkpoint(name), keras.callbacks.LambdaCallback(on_batch_begin=tell)]
            model.fit(*labelled_rows(), batch_size=10, epochs=2, callbacks=callbacks, verbose=0)
            return model.get_weights()
        give((trained("cut"), trained("whole")))
    """
    on_two_ranks(code, fails=True)
    assert not list(folder.glob("rank?"))
    result, given = on_two_ranks(code)
    assert result.stdout.count("Resuming") == result.stdout.count("epoch 1, step 6.") == 1, result.stdout
    assert len(given) == 2
    for resumed, whole in given:
        np.testing.assert_equal(resumed, whole)
