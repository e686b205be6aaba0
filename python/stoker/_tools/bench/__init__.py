"""The benchmark suite: plain Keras programs, timed under each backend in a process of its own."""
