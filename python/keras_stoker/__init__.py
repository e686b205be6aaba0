"""Keras finds a backend by this package's name. The backend itself is stoker._keras."""
