"""Keras's variable, around one of plugrad's."""

from typing import Any

from keras.src.backend.common import KerasVariable

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor


class Variable(KerasVariable):  # type: ignore[misc]
    def _initialize(self, value: pg.Tensor) -> None:
        self._value = pg.Variable(value, self.trainable, name=self.path)

    def _direct_assign(self, value: pg.Tensor) -> None:
        self._value.assign(value)

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> pg.Tensor:
        return convert_to_tensor(value, dtype)

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        # Tapes go on watching a frozen one: some programs freeze a model in each step, and a change
        # to plugrad's flag drops all traces.
        if value and self._value is not None:
            self._value.trainable = True


pg.register_tensor_conversion_function(
    Variable, lambda variable, **_: variable.value, own_operators=True
)
