"""Arrays, devices, streams and transforms. Nothing here knows of Keras."""
