"""Keras's variable, around one of plugrad's."""

from typing import Any

from keras.src.backend.common import KerasVariable

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor


class Variable(KerasVariable):
    def _initialize(self, value: pg.Tensor) -> None:
        # Tapes watch it whatever `trainable` says, since Keras may change that later.
        self._value = pg.Variable(value, name=self.path)

    def _direct_assign(self, value: pg.Tensor) -> None:
        self._value.assign(value)

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> pg.Tensor:
        return convert_to_tensor(value, dtype)


pg.register_tensor_conversion_function(Variable, lambda variable, **_: variable.value)
