from stoker._keras.training.trainer import StokerTrainer as Trainer

__all__ = ["Trainer"]
