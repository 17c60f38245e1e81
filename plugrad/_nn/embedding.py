"""The layer that looks vectors up by id."""

from typing import Any

import numpy as np

from plugrad._api.arguments import at_least, on_device_of
from plugrad._api.arrays import gather
from plugrad._api.creation import cast
from plugrad._nn.initializers import initializer_for
from plugrad._nn.layer import Layer
from plugrad_core.extend import Tensor, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import UnimplementedError
from plugrad_ops.indexing import as_index


class Embedding(Layer):
    """Turns each id from 0 up to `input_dim` into its row of `embeddings`. Others are an error.

    `weights` is a table to start from. With it the layer is built at once. `input_length` is
    ignored, as in Keras.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        *,
        mask_zero: bool = False,
        weights: Any = None,
        input_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if mask_zero:
            raise UnimplementedError("Embedding: layers pass on no masks. Use `ids != 0` yourself.")
        self.input_dim = at_least(1, input_dim, "input_dim")
        self.output_dim = at_least(1, output_dim, "output_dim")
        self._initializer = initializer_for(embeddings_initializer)
        if weights is not None:
            self.build()
            wrapped = isinstance(weights, list | tuple) and np.ndim(weights[0]) == 2
            self.set_weights(weights if wrapped else [weights])

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            shape = (self.input_dim, self.output_dim)
            self.embeddings = self.add_weight(shape, self._initializer, name="embeddings")

    def _prepared(self, inputs: Any) -> Tensor:
        # Ids that come as floats must not pass through the layer's dtype, which may be too coarse.
        with on_device_of(inputs, getattr(self, "embeddings", None)):
            ids = conversion.convert(inputs)
            return as_index(ids) if ids.dtype.is_integer else cast(ids, dtypes.int32)

    def call(self, inputs: Tensor) -> Tensor:
        return gather(self.embeddings, inputs)
