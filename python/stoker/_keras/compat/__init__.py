"""All that depends on the version of Keras: how it loads Stoker, and what Stoker changes in it."""
