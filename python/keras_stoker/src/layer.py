from stoker._keras.layer import StokerLayer as BackendLayer

__all__ = ["BackendLayer"]
