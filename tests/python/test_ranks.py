"""Two ranks under Open MPI's mpirun, on loopback."""

import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import keras
import numpy as np
import pytest
from parallel_support import assert_agree, outcome
from support import classifier, labelled_rows

START = f"""
import os, pickle, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import keras
import numpy as np
from parallel_support import outcome
from support import classifier, labelled_rows
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
keras.distribution.set_distribution(keras.distribution.DataParallel())
def give(value):
    with open(f"rank{{rank}}", "wb") as file:
        pickle.dump(value, file)
"""


@pytest.fixture
def on_two_ranks(tmp_path):
    def run(code, fails=False):
        launcher = "mpirun -n 2 --allow-run-as-root --oversubscribe --mca btl self,tcp"
        loopback = "--mca btl_tcp_if_include lo --mca oob_tcp_if_include lo"
        command = [*launcher.split(), *loopback.split(), sys.executable, "-c", START + textwrap.dedent(code)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=180)
        assert (result.returncode != 0) == fails, result.stderr
        return result, [pickle.loads(path.read_bytes()) for path in sorted(tmp_path.glob("rank?"))]

    return run


def test_the_results_are_those_of_one_process(on_two_ranks):
    cases = [("normalised", 21), ("convolutions", 17), ("attention", 18)]
    _, (first, second) = on_two_ranks(f"give([part for case in {cases} for part in outcome(*case)])")
    assert_agree(first, [part for case in cases for part in outcome(*case)])
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_rank_0_gives_the_weights_and_the_order_and_alone_prints_and_saves(on_two_ranks, tmp_path):
    result, (first, second) = on_two_ranks("""
        model = classifier("sgd")
        if rank == 1:
            model.set_weights([weight + 1 for weight in model.get_weights()])
            model._shuffle_seed = 5
        model.summary()
        callbacks = [
            keras.callbacks.ModelCheckpoint(f"by{rank}.keras", verbose=1),
            keras.callbacks.CSVLogger("log.csv", append=True),
            keras.callbacks.BackupAndRestore("backup"),
        ]
        model.fit(*labelled_rows(), epochs=2, callbacks=callbacks)
        model.save_weights(f"by{rank}.weights.h5")
        model.save("final.keras")
        give(keras.saving.load_model("final.keras").get_weights() + model.get_weights())
    """)
    expected = classifier("sgd")
    expected.fit(*labelled_rows(), epochs=2, verbose=0)
    for found in (first, second):
        assert_agree(found, expected.get_weights() * 2)
    for words in ("Total params", "Epoch 1/2", "Epoch 2: saving"):
        assert result.stdout.count(words) == 1
    assert sorted(path.name for path in tmp_path.glob("b*")) == ["by0.keras", "by0.weights.h5"]
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 3


def test_data_sets_that_shuffle_and_data_that_is_sharded_already(on_two_ranks):
    _, (first, second) = on_two_ranks("""
        import random
        x, y = labelled_rows(100)
        class Batches(keras.utils.PyDataset):
            num_batches = 4
            def __getitem__(self, i):
                return x[32 * i : 32 * i + 32], y[32 * i : 32 * i + 32]
        shuffled = classifier("sgd")
        random.seed(rank)
        shuffled.fit(Batches(), epochs=3, verbose=0)
        keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
        sharded = classifier("sgd")
        sharded.fit(x[rank::2], y[rank::2], batch_size=10, shuffle=False, verbose=0)
        give((shuffled.get_weights(), sharded.get_weights(), sharded.predict(x[: 3 + rank], verbose=0)))
    """)
    expected = classifier("sgd")
    expected.fit(*labelled_rows(100), batch_size=20, shuffle=False, verbose=0)
    assert_agree(first[0], second[0])
    assert_agree(second[1], expected.get_weights())
    assert (len(first[2]), len(second[2])) == (3, 4)


def test_a_bad_label_reaches_every_rank_and_they_go_on(on_two_ranks):
    _, messages = on_two_ranks("""
        x, y = labelled_rows()
        model = classifier()
        try:
            model.fit(x, np.where(np.arange(100) == 60, 7, y), verbose=0)
        except IndexError as error:
            give(str(error))
        model.fit(x, y, verbose=0)
    """)
    assert ["label 7 in row 60" in message for message in messages] == [True, True]


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ("os.kill(os.getpid(), 9)", "signal 9"),
        ("1 / 0", "ZeroDivisionError"),
        ("sys.exit(0)", "a rank has ended while another was still at work"),
        ("self.model.evaluate(*labelled_rows(8))", "the ranks are not at the same step"),
    ],
)
def test_a_rank_that_dies_or_strays_ends_the_job(death, words, on_two_ranks):
    result, _ = on_two_ranks(
        f"""
        class Fate(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                if rank == 1:
                    {death}
        classifier().fit(*labelled_rows(), epochs=3, callbacks=[Fate()], verbose=0)
        """,
        fails=True,
    )
    assert words in result.stderr + result.stdout


def test_mpi_is_not_loaded_without_mpirun():
    with keras.distribution.DataParallel().scope():
        classifier().fit(*labelled_rows(), verbose=0)
    assert "libmpi" not in Path("/proc/self/maps").read_text()


def test_ranks_resume_from_the_checkpoint_of_rank_0(on_two_ranks):
    code = """
        model = classifier()
        model.fit(*labelled_rows(), epochs={}, callbacks=[sk.callbacks.Checkpoint("{}", 3)], verbose=0)
        give(model.get_weights())
    """
    code = "\n        import stoker as sk" + code
    on_two_ranks(code.format(1, "cut"))
    result, resumed = on_two_ranks(code.format(3, "cut"))
    assert result.stdout.count("Resuming") == 1
    np.testing.assert_equal(resumed, on_two_ranks(code.format(3, "whole"))[1])
