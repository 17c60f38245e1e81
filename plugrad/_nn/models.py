"""The models that are made of layers."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

from plugrad._api import nest
from plugrad._api.creation import zeros
from plugrad._api.module import Module, own_members
from plugrad._api.specs import TensorSpec
from plugrad._nn.layer import Layer
from plugrad_core.engine import scope
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError

_LARGEST_DRY_RUN = 256 * 256
_INSTEAD = {
    **dict.fromkeys(["compile", "evaluate", "fit"], "Train with pg.GradientTape and an optimizer."),
    **dict.fromkeys(["load_weights", "save", "save_weights"], "Use pg.train.Checkpoint."),
    "predict": "Call the model.",
}


def _layers_in(module: Module, seen: set[int]) -> Iterator[Layer]:
    """The layers that `module` holds, directly or in modules that are no layers."""
    for member in own_members(module, seen):
        if isinstance(member, Layer):
            yield member
        elif isinstance(member, Module):
            yield from _layers_in(member, seen)


def _spec_of(value: Any) -> Any:
    return TensorSpec(value.shape, value.dtype) if isinstance(value, Operand) else value


def _zeros_of(spec: Any) -> Any:
    return zeros(spec.shape, spec.dtype) if isinstance(spec, TensorSpec) else spec


class Model(Layer):
    """A layer to subclass for a whole model. Train it with a tape and an optimizer."""

    @property
    def layers(self) -> list[Layer]:
        """The layers that this model holds directly."""
        return list(_layers_in(self, {id(self)}))

    def __getattr__(self, name: str) -> Any:
        if name in _INSTEAD:
            raise AttributeError(f"plugrad's models have no {name!r}. {_INSTEAD[name]}", name=name)
        return object.__getattribute__(self, name)  # It raises what the first lookup did.

    def _cast(self, value: Any) -> Any:
        # Its layers cast for themselves, and may be wider than the model's default dtype.
        return value if isinstance(value, Operand) else super()._cast(value)


class Sequential(Model):
    """Layers, or any functions of one tensor, that are applied one after another."""

    _rehearsed: tuple[int, Any] = (0, None)  # How many have had a dry run, and their output.

    def __init__(
        self, layers: Iterable[Any] | None = None, trainable: bool = True, name: str | None = None
    ) -> None:
        super().__init__(trainable=trainable, name=name)
        self._layers: list[Any] = []
        if not isinstance(layers, Iterable | None):
            raise ArgumentTypeError(f"Sequential takes a list of layers, not {layers!r}.")
        for layer in layers or ():
            self.add(layer)

    @property
    def layers(self) -> list[Any]:
        """The layers, in order."""
        return list(self._layers)

    def add(self, layer: Any) -> None:
        """Append a layer."""
        if not callable(layer) or isinstance(layer, type):
            raise ArgumentTypeError(f"Sequential takes layers or functions, not {layer!r}.")
        first = self._layers[0] if self._layers else layer
        if shape := getattr(first, "_input_shape", None):
            with scope.unseen():  # First, so that a layer that does not fit is not kept.
                self._dry_run_next(layer, [1, *shape])
            self.built = True
        if isinstance(layer, Layer) and not any(isinstance(each, Layer) for each in self._layers):
            self.dtype = layer.dtype
        self._layers.append(layer)

    def _dry_run_next(self, layer: Any, shape: list[Any]) -> None:
        """Run `layer` on zeros like those that the layers so far have given."""
        count, specs = self._rehearsed
        try:
            outputs = (
                layer(nest.map_structure(_zeros_of, specs))
                if 0 < count == len(self._layers)
                else None
            )
        except InvalidArgumentError:
            if None not in shape:  # Else larger sizes may fit.
                raise
            outputs = None
        if outputs is None:
            outputs = self._dry_run([*self._layers, layer], shape)
        self._rehearsed = len(self._layers) + 1, nest.map_structure(_spec_of, outputs)

    def build(self, input_shape: Any) -> None:
        """Make all variables now, for inputs of this shape. A size may be None."""
        self._dry_run([self.call], input_shape)

    def _dry_run(self, steps: Iterable[Any], shape: Any, open_size: int = 1) -> Any:
        """Run `steps` on zeros. The sizes that are None grow until every window fits."""
        sizes = [(open_size if axis else 1) if n is None else n for axis, n in enumerate(shape)]
        try:
            return reduce(lambda inputs, step: step(inputs), steps, zeros(sizes, self.dtype))
        except InvalidArgumentError:
            open_axes = list(shape)[1:].count(None)
            if not open_axes or (open_size * 4) ** open_axes > _LARGEST_DRY_RUN:
                raise
        return self._dry_run(steps, shape, open_size * 4)

    def _build_for(self, inputs: Any) -> None:
        """Each layer builds itself when its turn comes."""

    def call(self, inputs: Any) -> Any:
        for layer in self._layers:
            inputs = layer(inputs)
        return inputs
