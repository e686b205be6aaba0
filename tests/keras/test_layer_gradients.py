import inspect

import keras
import pytest
from parity import compare, layers


@pytest.fixture(scope="module")
def on_jax(tmp_path_factory):
    return compare.run_on_jax(layers, tmp_path_factory.mktemp("layers"))


@pytest.mark.parametrize("name", layers.LAYERS)
def test_output_and_gradients_are_those_of_jax(name, on_jax):
    layers.assert_close(layers.output_and_gradients(name), on_jax[name])


def test_the_table_has_every_trainable_layer():
    def has_weights(cls):
        own = [base for base in cls.__mro__ if issubclass(base, keras.Layer) and base is not keras.Layer]
        signs = ("add_weight(", "EinsumDense(", "self.cell", "self.layer", "self.forward_layer")
        return any(sign in inspect.getsource(base) for base in own for sign in signs)

    classes = {cls for cls in vars(keras.layers).values() if inspect.isclass(cls) and has_weights(cls)}
    tried = {type(layer) for make, *_ in layers.LAYERS.values() for layer in make()._flatten_layers()}
    other_frameworks = {"FlaxLayer", "JaxLayer", "TFSMLayer"}
    nothing_to_train = {"Normalization", "Wrapper"}
    assert {cls.__name__ for cls in classes - tried} == other_frameworks | nothing_to_train
