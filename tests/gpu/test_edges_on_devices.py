import edge_support
import pytest

import stoker as sk


def compiled(function, *args):
    return sk.compile(function)(*map(sk.array, args))


@pytest.fixture
def _on_opencl():
    with sk.device("opencl:0"):
        yield


pytestmark = pytest.mark.usefixtures("_on_opencl")


@pytest.mark.parametrize("name", edge_support.LONG_SUMS)
def test_long_sums_do_not_drift(name):
    edge_support.check_long_sum(name, "float32", 2**14)


@pytest.mark.parametrize("name", ["normalize", "huge norm", "rsqrt", "hypot", "arctan2", "softsign", "gelu"])
def test_value_and_gradient(name):
    edge_support.check_edge(name, compiled)


def test_a_running_total_keeps_small_terms_and_infinity():
    totals = sk.cumsum(sk.array([2.0**24] + [1] * 1000 + [float("inf"), 1]))
    # A part starts from a rounded total, so the last bit may differ. A plain sum would stay at 2^24.
    exact = [2**24 + ones for ones in range(1001)] + [float("inf")] * 2
    assert totals.tolist() == pytest.approx(exact, rel=0, abs=2)


def test_ctc_loss():
    edge_support.check_ctc(compiled)


def test_gamma_variates_move_as_their_quantiles():
    edge_support.check_gamma_gradient(compiled)
