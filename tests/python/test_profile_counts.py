"""The profile counts the arithmetic that was done, against the peak of the run's own settings."""

import keras
import numpy as np
import pytest
from keras import ops

import stoker as sk
from stoker._profile.peak import Peak
from stoker._profile.tables import LayerTime


def counted(function, *inputs):
    compiled, arrays = sk.compile(function), [sk.array(x, "float32") for x in inputs]
    compiled(*arrays)
    with sk.profile() as profile:
        compiled(*arrays)
    return sum(layer.flops for layer in profile.layers)


def test_causal_attention_counts_no_later_keys():
    x = np.ones((1, 256, 2, 16))
    full, causal = (
        counted(lambda x, c=c: ops.dot_product_attention(x, x, x, is_causal=c), x) for c in (False, True)
    )
    assert causal / full == pytest.approx(0.5, abs=0.02)


def test_a_sparse_gradient_counts_only_its_nonzero_elements():
    def gradient(kernel, images, bias):
        return sk.grad(lambda k: ops.max_pool(ops.relu(ops.conv(images, k) + bias), 2).sum())(kernel)

    rng = np.random.default_rng(0)
    kernel, images = rng.normal(size=(3, 3, 16, 32)), rng.normal(size=(4, 18, 18, 16))
    alive, dead = (counted(gradient, kernel, images, bias) for bias in (1e3, -1e3))
    assert alive - dead == 2 * (4 * 8 * 8 * 32) * (3 * 3 * 16)


@pytest.mark.parametrize(
    ("flops", "size", "least", "limit"),
    [(400, 10, 4, "arithmetic"), (100, 30, 3, "memory"), (5000, 10, 8, "arithmetic")],
)
def test_the_hardware_allows_the_slower_of_arithmetic_and_memory(flops, size, least, limit):
    layer = LayerTime("dense", "forward", "cpu", 8, flops, size, Peak(flops=100, bytes=10))
    assert (layer.least_seconds, layer.limited_by) == (least, limit)


def test_the_peak_is_that_of_the_settings_in_the_run():
    layer, x, before = keras.layers.Dense(8), np.ones((8, 8)), sk.settings()
    with sk.profile() as profile:
        layer(x)
    printed = str(profile)
    sk.configure(threads=before.threads + 1, simd=sk.simd_targets()[-1])
    try:
        assert str(profile) == printed
    finally:
        sk.configure(threads=before.threads, simd=before.simd)
