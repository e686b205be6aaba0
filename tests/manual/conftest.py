import os

os.environ.update(KERAS_BACKEND="stoker", STOKER_DEVICE="cpu", STOKER_VERIFY="1")
