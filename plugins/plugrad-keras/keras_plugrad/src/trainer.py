"""`fit`, `evaluate` and `predict`."""

from keras.src.trainers import trainer


class Trainer(trainer.BaseTrainer):
    pass
