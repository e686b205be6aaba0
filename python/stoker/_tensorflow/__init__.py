"""Runs TensorFlow's functions on Stoker. It is loaded only once a program has imported TensorFlow."""
