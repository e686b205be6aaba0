"""The base class of every backend's trainer. It imports the backend, so the ops cannot import this."""

from keras.src.trainers import trainer

from stoker._keras.compat import versions

BaseTrainer = trainer.BaseTrainer if versions.installed() >= (3, 16) else trainer.Trainer
