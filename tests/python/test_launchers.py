"""Launchers that Stoker cannot join, known by the variables that they set."""

import contextlib

import keras
import pytest
from support import classifier, labelled_rows

X, Y = labelled_rows()


def fit(monkeypatch, variables, distribution):
    for name, value in (variable.split("=") for variable in variables.split()):
        monkeypatch.setenv(name, value)
    with distribution.scope() if distribution else contextlib.nullcontext():
        return classifier().fit(X, Y, verbose=0).history["loss"]


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=2 SLURM_PROCID=0",
        "PMI_SIZE=4 PMI_RANK=0",
        "WORLD_SIZE=2 RANK=0",
        "MV2_COMM_WORLD_SIZE=2",
        "PMIX_RANK=1",
    ],
)
def test_one_of_several_ranks_refuses_a_distribution_but_may_work_alone(variables, monkeypatch):
    assert fit(monkeypatch, variables, None)
    with pytest.raises(NotImplementedError, match=rf"\({variables.split()[0]}\).*mpirun -n"):
        fit(monkeypatch, variables, keras.distribution.DataParallel(devices=["cpu:0"]))
    with pytest.raises(NotImplementedError, match="mpirun -n"):
        keras.distribution.initialize()


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_NTASKS=4 SLURM_PROCID=0",
        "SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=4 SLURM_PROCID=0",
        "OMPI_COMM_WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=2",
        "WORLD_SIZE=1 RANK=0",
    ],
    ids=["sbatch", "srun -n 1", "mpirun -n 1 in an allocation", "torchrun with one process"],
)
def test_a_single_task_may_have_a_distribution(variables, monkeypatch):
    assert fit(monkeypatch, variables, keras.distribution.DataParallel(devices=["cpu:0"]))
