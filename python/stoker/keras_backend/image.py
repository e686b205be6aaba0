"""keras.ops.image."""

from stoker.keras_backend._unsupported import unsupported

__getattr__ = unsupported
