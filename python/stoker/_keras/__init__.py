"""The Keras 3 backend. Keras imports it; users do not."""
