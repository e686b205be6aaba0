"""keras.ops, keras.random and keras.distribution, over the engine's functions."""
