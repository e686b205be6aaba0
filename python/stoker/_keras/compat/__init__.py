"""How each version of Keras loads Stoker."""
