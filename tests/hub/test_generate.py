"""KerasHub's generate. It runs apart, since KerasHub 0.32 does not import on Keras 3.16."""

import os
import pickle
import subprocess
import sys

import hub_models
import numpy as np
import pytest
from hub_models import COMPARED, PROMPT, prepared, tokens
from keras_hub import samplers

import stoker as sk


def test_the_tokens_are_jaxs(tmp_path):
    command = [sys.executable, hub_models.__file__, tmp_path / "tokens"]
    subprocess.run(command, env={**os.environ, "KERAS_BACKEND": "jax"}, check=True)
    expected = pickle.loads((tmp_path / "tokens").read_bytes())
    assert [tokens(prepared(*pair)) for pair in COMPARED] == expected
    assert len(set(expected[0][0])) > 5


def test_a_second_call_runs_no_layer_and_sees_new_weights():
    model, calls = prepared("gpt2", "greedy"), []
    block = model.backbone.transformer_layers[0]
    block.call = lambda *args, call=block.call, **kwargs: calls.append(1) or call(*args, **kwargs)
    first = tokens(model)
    calls.clear()
    model.backbone.layer_norm.gamma.assign(-model.backbone.layer_norm.gamma)
    assert tokens(model) != first
    assert not calls


@pytest.mark.parametrize(
    "sampler",
    [
        lambda: samplers.TopKSampler(9, seed=1),
        lambda: samplers.TopPSampler(0.9, seed=1),
        lambda: samplers.RandomSampler(seed=1),
        lambda: samplers.ContrastiveSampler(3),
    ],
)
def test_each_sampler_gives_what_it_does_eagerly(sampler):
    compiled, eager = prepared("gpt2", sampler()), prepared("gpt2", sampler(), run_eagerly=True)
    found = [tokens(compiled), tokens(compiled)]
    assert found == [tokens(eager), tokens(eager)]
    assert (found[0] != found[1]) == hasattr(compiled.sampler, "seed")


def test_stop_tokens_and_a_samplers_new_settings():
    model = prepared("gpt2", samplers.TopKSampler(9, seed=1))
    tokens(model)
    model.sampler.k = 1
    greedy = tokens(model)
    assert greedy == tokens(prepared("gpt2", "greedy"))
    for stop in (greedy[0][6], greedy[0][9]):
        kept = model.generate(PROMPT, stop_token_ids=[stop])["padding_mask"]
        assert kept[0].sum() == greedy[0].index(stop, 3) + 1


def test_a_sampler_that_needs_values_runs_eagerly():
    class OnTheHost(samplers.Sampler):
        def get_next_token(self, probabilities):
            return np.asarray(probabilities).argmax(-1)

    with pytest.warns(sk.PerformanceWarning, match="test_generate.py"):
        assert tokens(prepared("gpt2", OnTheHost())) == tokens(prepared("gpt2", "greedy"))
