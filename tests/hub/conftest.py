import os

os.environ.update(KERAS_BACKEND="stoker", TF_CPP_MIN_LOG_LEVEL="3")
os.environ.setdefault("STOKER_DEVICE", "cpu")
