"""The states that recurrent layers carry from batch to batch."""

from typing import Any

from stoker._arrays.trees import flatten


def carried_states(model: Any) -> list[Any]:
    stateful = [layer for layer in model._flatten_layers() if getattr(layer, "stateful", False)]
    # A Bidirectional layer shows the states of its two halves again.
    found = {id(state): state for layer in stateful for state in flatten(getattr(layer, "states", None))[0]}
    return list(found.values())


def reset_states(model: Any) -> None:
    """Sets the state of every stateful layer in a model to zero, as Keras 2's `reset_states` did.

    Args:
        model: A Keras model or layer. Its layers may be nested to any depth.

    Example:
        >>> layer = keras.layers.LSTM(2, stateful=True)
        >>> model = keras.Sequential([keras.Input((5, 1), batch_size=1), layer])
        >>> output = model(np.ones((1, 5, 1)))
        >>> sk.reset_states(model)
        >>> layer.states[0].tolist()
        [[0.0, 0.0]]
    """
    import keras

    for state in carried_states(model):
        state.assign(keras.ops.zeros_like(state))
