class StokerLayer:
    """Keras wants a base class for layers from each backend. Stoker's need nothing of their own."""
