"""What a model does with one batch, and tracing that."""

import warnings
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.trainer import BaseTrainer

import plugrad as pg
from keras_plugrad.src.conversion import as_tensors, with_variables_read

OverBatches = Callable[[list[Any]], Any]


class Steps(BaseTrainer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.train_function: Any = None
        self.test_function: Any = None
        self.predict_function: Any = None

    def train_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        weights = self.trainable_weights
        with pg.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([weight.value for weight in weights])
            y_pred = self._forward(x, training=True)
            loss = self._tracked_loss(x, y, y_pred, sample_weight, training=True)
            loss = loss if self.optimizer is None else self.optimizer.scale_loss(loss)
        if weights:
            self.optimizer.apply(tape.gradient(loss, weights), weights)
        else:
            warnings.warn("The model does not have any trainable weights.", stacklevel=2)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def test_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred = self._forward(x, training=False)
        self._tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        return self._forward(unpack_x_y_sample_weight(data)[0], training=False)

    def _forward(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _tracked_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Any:
        loss = self._compute_loss(x, y, y_pred, sample_weight, training)
        samples = next(each for each in tree.flatten(x) if each is not None).shape[0]
        self._loss_tracker.update_state(pg.stop_gradient(loss), sample_weight=samples)
        return loss

    def make_train_function(self, force: bool = False) -> Any:
        if force or self.train_function is None:
            run = self._over_batches("train_step")
            self.train_function = lambda batches: run(batches)[-1]
        return self.train_function

    def make_test_function(self, force: bool = False) -> Any:
        if force or self.test_function is None:
            run = self._over_batches("test_step")
            self.test_function = lambda batches: run(batches)[-1]
        return self.test_function

    def make_predict_function(self, force: bool = False) -> Any:
        if force or self.predict_function is None:
            self.predict_function = self._over_batches("predict_step")
        return self.predict_function

    def _over_batches(self, name: str) -> OverBatches:
        method = getattr(self, name)

        def step(data: Any) -> Any:
            """Of this package, wherever the method is, so that Keras's own state goes unwatched."""
            return with_variables_read(method(data))

        step.__qualname__ = f"{type(self).__name__}.{name}"  # For warnings.
        run = step if self.run_eagerly else pg.function(step, jit_compile=self.jit_compile)
        return lambda batches: [run(as_tensors(data)) for data in batches]

    def _build_for(self, kind: str, **data: Any) -> None:
        """A step of the user's own builds what it uses: the model may not even have a `call`."""
        if getattr(type(self), f"{kind}_step") is getattr(Steps, f"{kind}_step"):
            self._symbolic_build(**data)
