"""Two ranks under Open MPI's mpirun, on loopback."""

from pathlib import Path

import keras
import pytest
import rank_support
from parallel_support import assert_agree
from support import classifier, labelled_rows


@pytest.fixture
def on_two_ranks(tmp_path):
    return rank_support.runner(tmp_path)


def test_the_results_are_those_of_one_process(on_two_ranks):
    rank_support.check_results(on_two_ranks)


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


def test_a_sigterm_to_one_rank_saves_a_whole_step_and_the_run_resumes(on_two_ranks, tmp_path):
    rank_support.check_sigterm(on_two_ranks, tmp_path)
