"""Two ranks under MPICH's launcher, and under Slurm's with either MPI."""

import pytest
import rank_support


@pytest.fixture(params=["mpiexec.mpich -n 2", "srun -n 2 --mpi=pmix", "srun -n 2 --mpi=pmi2"])
def on_two_ranks(request, slurm, tmp_path):
    return rank_support.runner(tmp_path, request.param, SLURM_CONF=slurm)


def test_the_results_are_those_of_one_process(on_two_ranks):
    rank_support.check_results(on_two_ranks)


def test_a_sigterm_saves_a_whole_step_and_the_run_resumes(on_two_ranks, tmp_path):
    rank_support.check_sigterm(on_two_ranks, tmp_path)


def test_a_rank_that_raises_ends_the_job(on_two_ranks):
    code = """
        fate = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / (1 - rank))
        classifier().fit(*labelled_rows(), epochs=3, callbacks=[fate], verbose=0)
    """
    assert "ZeroDivisionError" in on_two_ranks(code, fails=True)[0].stderr


def test_srun_without_mpi_is_refused_with_the_remedy(slurm, tmp_path):
    run = rank_support.runner(tmp_path, "srun -n 2 --mpi=none", SLURM_CONF=slurm)
    assert "srun --mpi=pmix" in run("classifier().fit(*labelled_rows(), verbose=0)", fails=True)[0].stderr
