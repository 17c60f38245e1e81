"""`fit`, `evaluate` and `predict`: the loops over batches, around traced steps."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend import config
from keras.src.callbacks import CallbackList
from keras.src.trainers.data_adapters import array_slicing, data_adapter_utils
from keras.src.trainers.epoch_iterator import EpochIterator
from keras.src.utils import python_utils, traceback_utils

from keras_plugrad.src.conversion import as_tensors, convert_to_numpy
from keras_plugrad.src.devices import device_of
from keras_plugrad.src.steps import Steps

Logs = dict[str, Any]


def _entry_point(method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def on_its_device(self: Any, *args: Any, **kwargs: Any) -> Any:
        with device_of(self):
            return method(self, *args, **kwargs)

    return traceback_utils.filter_traceback(on_its_device)


class Trainer(Steps):
    @_entry_point
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        self._assert_compile_called("fit")
        if (most := config.max_epochs()) and most < epochs:
            warnings.warn(f"Limiting epochs to {most}", stacklevel=2)
            epochs = most
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = array_slicing.train_validation_split(
                (x, y, sample_weight), validation_split
            )
        batches = self._batches(
            x, y, sample_weight, batch_size, steps_per_epoch, shuffle, class_weight
        )
        self._build_for("train", iterator=batches)
        batches.reset()
        callbacks = self._callbacks(callbacks, verbose, epochs, batches, add_history=True)
        self.stop_training, logs = False, {}
        self.make_train_function()
        callbacks.on_train_begin()
        validation: dict[str, Any] = {}
        for epoch in range(self._initial_epoch or initial_epoch, epochs):
            self.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            logs = self._last_logs("train", batches, callbacks)
            if validation_data is not None and self._should_eval(epoch, validation_freq):
                if not validation:
                    parts = data_adapter_utils.unpack_x_y_sample_weight(validation_data)
                    size = validation_batch_size or batch_size
                    validation = dict(zip(("x", "y", "sample_weight"), parts, strict=True))
                    validation |= {"batch_size": size, "steps": validation_steps}
                    validation["_batches"] = self._batches(**validation)
                found = self.evaluate(**validation, callbacks=callbacks, return_dict=True)
                logs |= {f"val_{name}": value for name, value in found.items()}
            callbacks.on_epoch_end(epoch, logs)
            if self.stop_training:
                break
        if epochs > 0 and hasattr(self.optimizer, "finalize_variable_values"):
            self.optimizer.finalize_variable_values(self.trainable_weights)
        callbacks.on_train_end(logs)
        return self.history

    @_entry_point
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        self._assert_compile_called("evaluate")
        batches = kwargs.pop("_batches", None)  # `fit` keeps them from epoch to epoch.
        if kwargs:
            raise ValueError(f"Arguments not recognized: {kwargs}")
        batches = batches or self._batches(x, y, sample_weight, batch_size, steps)
        self._build_for("test", iterator=batches)
        batches.reset()
        callbacks = self._callbacks(callbacks, verbose, 1, batches)
        self.stop_evaluating = False
        self.make_test_function()
        callbacks.on_test_begin()
        self.reset_metrics()
        logs = python_utils.pythonify_logs(self._last_logs("test", batches, callbacks))
        callbacks.on_test_end(logs)
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    @_entry_point
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        batches = self._batches(x, None, None, batch_size, steps)
        callbacks = self._callbacks(callbacks, verbose, 1, batches)
        self.stop_predicting = False
        self.make_predict_function()
        callbacks.on_predict_begin()
        outputs = []
        for begin, end, data in batches:
            callbacks.on_predict_batch_begin(begin)
            outputs.append(_joined(self.predict_function(data)))
            callbacks.on_predict_batch_end(end, {"outputs": outputs[-1]})
            if self.stop_predicting:
                break
        callbacks.on_predict_end()
        if not outputs:
            raise ValueError("`predict` was given no samples.")
        return _joined(outputs)

    @_entry_point
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        if class_weight is not None:
            if sample_weight is not None:
                raise ValueError(
                    "Arguments `sample_weight` and `class_weight` cannot be specified at the same "
                    "time."
                )
            sample_weight = data_adapter_utils.class_weight_to_sample_weights(y, class_weight)
        return self._on_batch("train", (x, y, sample_weight), return_dict)

    @_entry_point
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        return self._on_batch("test", (x, y, sample_weight), return_dict)

    @_entry_point
    def predict_on_batch(self, x: Any) -> Any:
        return _joined(self.make_predict_function()([(x,)]))

    def _on_batch(self, kind: str, data: tuple[Any, ...], return_dict: bool) -> Any:
        self._assert_compile_called(f"{kind}_on_batch")
        data = as_tensors(data_adapter_utils.pack_x_y_sample_weight(*data))
        self._build_for(kind, data_batch=data)
        self.reset_metrics()
        logs = getattr(self, f"make_{kind}_function")()([data])
        logs = tree.map_structure(convert_to_numpy, logs)
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    def _batches(
        self,
        x: Any,
        y: Any,
        sample_weight: Any,
        batch_size: int | None,
        steps: int | None,
        shuffle: Any = False,
        class_weight: Any = None,
    ) -> EpochIterator:
        return EpochIterator(
            x, y, sample_weight, batch_size, steps, shuffle, class_weight, self.steps_per_execution
        )

    def _callbacks(
        self, given: Any, verbose: Any, epochs: int, batches: EpochIterator, **options: bool
    ) -> CallbackList:
        if isinstance(given, CallbackList):
            return given
        sizes = {"epochs": epochs, "steps": batches.num_batches}
        return CallbackList(
            given, add_progbar=verbose != 0, model=self, verbose=verbose, **sizes, **options
        )

    def _last_logs(self, kind: str, batches: EpochIterator, callbacks: CallbackList) -> Logs:
        """Runs an epoch of "train" or "test" steps."""
        logs: Logs = {}
        for begin, end, data in batches:
            getattr(callbacks, f"on_{kind}_batch_begin")(begin)
            logs = getattr(self, f"{kind}_function")(data)
            getattr(callbacks, f"on_{kind}_batch_end")(end, logs)
            if self.stop_training if kind == "train" else self.stop_evaluating:
                break
        return dict(self._get_metrics_result_or_logs(logs))


def _joined(outputs: list[Any]) -> Any:
    """The outputs for several batches as one nest of arrays."""

    def join(*parts: Any) -> Any:
        if parts[0] is None:
            return None
        arrays = [*map(convert_to_numpy, parts)]
        return np.concatenate(np.atleast_1d(*arrays)) if arrays[1:] else arrays[0]

    return tree.map_structure(join, *outputs)
