"""Small language models. As a script, it saves what they generate under the backend at hand."""

import pickle
import sys

import keras_hub
import numpy as np

MODELS = {
    "gpt2": lambda: keras_hub.models.GPT2CausalLM(keras_hub.models.GPT2Backbone(99, 2, 2, 16, 32)),
    "llama": lambda: keras_hub.models.LlamaCausalLM(keras_hub.models.LlamaBackbone(99, 2, 4, 16, 32, 2)),
}
PROMPT = {
    "token_ids": np.random.default_rng(0).integers(0, 99, (2, 16), "int32"),
    "padding_mask": np.arange(16) < np.array([[3], [5]]),
}
COMPARED = [("gpt2", "greedy"), ("gpt2", "beam"), ("llama", "greedy")]


def prepared(name, sampler, **options):
    model, random = MODELS[name](), np.random.default_rng(1)
    for weight in model.weights:
        weight.assign(random.normal(weight.name in ("gamma", "scale"), 0.4, weight.shape).astype("float32"))
    model.compile(sampler=sampler, **options)
    return model


def tokens(model, stop=None):
    return model.generate(PROMPT, stop_token_ids=stop)["token_ids"].tolist()


if __name__ == "__main__":
    with open(sys.argv[1], "wb") as file:
        pickle.dump([tokens(prepared(*pair)) for pair in COMPARED], file)
