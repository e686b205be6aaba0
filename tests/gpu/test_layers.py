import warnings

import pytest
from parity import layers

import stoker as sk
from stoker._arrays import host


@pytest.mark.slow
@pytest.mark.parametrize("name", layers.LAYERS)
def test_output_and_gradients_are_those_of_the_cpu_with_no_host_call(name):
    with sk.device("cpu"):
        expected = layers.output_and_gradients(name)
    host.calls.clear()
    with sk.device("opencl:0"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*waits for the host", sk.PerformanceWarning)
        layers.assert_close(layers.output_and_gradients(name), expected)
    assert set(host.calls) <= {"qr"}  # the orthogonal initializer
