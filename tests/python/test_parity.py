import pytest
from parity import compare, runs


@pytest.fixture(scope="module")
def on_jax(tmp_path_factory):
    return compare.run_on_jax(runs, tmp_path_factory.mktemp("parity"))


@pytest.mark.parametrize("optimizer", runs.OPTIMIZERS)
def test_fifty_steps_stay_within_four_times_the_error_of_jax(optimizer, on_jax, every_target):
    compare.check_fifty_steps(optimizer, on_jax)


@pytest.mark.parametrize("name", runs.VARIANTS)
def test_other_layers_losses_and_optimizers(name, on_jax):
    compare.check_variant(name, on_jax)
