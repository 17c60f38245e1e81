"""`Layer`, the base of all layers."""

import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial, wraps
from typing import Any, TypeVar

import numpy as np

from plugrad._api import nest
from plugrad._api.arguments import on_device_of
from plugrad._api.creation import cast
from plugrad._api.module import Module, own_members
from plugrad._api.training import training_flag
from plugrad._nn import building
from plugrad._nn.initializers import initializer_for
from plugrad_core.engine import scope
from plugrad_core.extend import dtypes
from plugrad_core.frontend import conversion, foreign
from plugrad_core.frontend.tensor import Operand
from plugrad_core.frontend.variable import Variable, assign_together
from plugrad_core.types.errors import (
    ArgumentTypeError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
)
from plugrad_core.types.shapes import as_ints, as_open_sizes

# Keras's arguments for what plugrad's layers lack. They are accepted while they ask for nothing.
_LACKED = ("_regularizer", "_constraint", "lora_rank", "lora_alpha", "rms_scaling")
Method = TypeVar("Method")
_name_counts: dict[str, Iterator[int]] = {}


def of_one_tensor(call: Method) -> Method:
    """Marks a `call` for which a list or a tuple is the rows of one tensor, not several inputs."""
    vars(call)["takes_one_tensor"] = True
    return call


def _set_trainable(variable: Variable, trainable: bool) -> None:
    made_trainable = vars(variable).setdefault("_made_trainable", variable.trainable)
    variable._trainable = trainable and made_trainable


def _in_keras_order(module: Module, seen: set[int]) -> Iterator[Variable]:
    """A layer's own weights as they were added, the trainable ones first, then its layers'."""
    seen.add(id(module))
    added = vars(module).get("_weights", ()) if isinstance(module, Layer) else ()
    yield from sorted(added, key=lambda each: not vars(each)["_made_trainable"])
    members = own_members(module, set())
    yield from [each for each in members if isinstance(each, Variable)]
    for member in members:
        if isinstance(member, Module) and id(member) not in seen:
            yield from _in_keras_order(member, seen)


class Layer(Module):
    """The base of layers. A subclass makes its variables in `build` and computes in `call`.

        class Scale(pg.layers.Layer):
            def build(self, input_shape):
                self.gain = self.add_weight(shape=input_shape[-1:], initializer="ones")

            def call(self, inputs):
                return inputs * self.gain

    Calling a layer casts float arguments to its `dtype`, builds it on their device if it is new,
    and hands `training=` on to each layer inside whose `call` takes that. Variables are listed in
    Keras's order. `input_shape`, which leaves out the batch, lets a `Sequential` that starts with
    this layer build at once.
    """

    built = False
    dtype = dtypes.float32
    _rebuilding = False
    _trainable = True
    _input_shape: tuple[Any, ...] | None = None

    def __init__(
        self,
        *,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
        input_shape: Any = None,
        **unknown: Any,
    ) -> None:
        for key, value in unknown.items():
            problem = f"{type(self).__name__} has no argument {key!r}."
            if not key.endswith(_LACKED):
                raise ArgumentTypeError(problem)
            if value is not None and value is not False:
                raise ArgumentTypeError(
                    f"{problem} plugrad's layers lack Keras's regularizers, constraints, LoRA and "
                    "rms_scaling."
                )
        super().__init__(name)
        if not name and (count := next(_name_counts.setdefault(self.name, itertools.count()))):
            self._name = f"{self.name}_{count}"
        self._trainable = bool(trainable)
        self.dtype = dtypes.as_dtype(dtype or dtypes.float32)
        if input_shape is not None:
            self._input_shape = as_open_sizes(np.ravel(input_shape), "Each entry of input_shape")

    @property
    def trainable(self) -> bool:
        """Setting it also sets that of the inner layers, and of the variables made trainable."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        for _, member in self._walk():
            if isinstance(member, Layer):
                member._trainable = self._trainable
            elif isinstance(member, Variable):
                _set_trainable(member, self._trainable)

    def build(self, input_shape: Any) -> None:
        """Make the variables. This runs once, before the first `call`."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the layer's output."""
        raise UnimplementedError(f"{type(self).__name__} must define call(self, inputs).")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Make a `build` that is called by hand count, so the first call does not repeat it."""
        super().__init_subclass__(**kwargs)
        if build := vars(cls).get("build"):

            @wraps(build)
            def build_once(self: Layer, *args: Any, **kwargs: Any) -> None:
                with building.undone_on_failure(self), scope.unseen():
                    outer, self._rebuilding = self._rebuilding, self.built
                    build(self, *args, **kwargs)
                    self._rebuilding, self.built = outer, True

            cls.build = build_once  # type: ignore[method-assign]

    def add_weight(
        self,
        shape: Any = (),
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        name: str | None = None,
    ) -> Variable:
        """A new variable of this layer. `initializer` is a name or a function of (shape, dtype)."""
        if self._rebuilding:
            raise FailedPreconditionError(
                f"{self.name} is built already, and a second build would replace its weights. "
                "Check `built` first, or make a new layer."
            )
        dtype = dtypes.as_dtype(dtype or self.dtype)
        initializer = initializer or ("glorot_uniform" if dtype.is_floating else "zeros")
        sizes = as_ints(shape, "shape")
        with scope.unseen():
            variable = Variable(
                initializer_for(initializer)(sizes, dtype),
                trainable,
                name=name,
                dtype=dtype,
                shape=sizes,
            )
        _set_trainable(variable, self.trainable)
        vars(self).setdefault("_weights", []).append(variable)
        return variable

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args:
            args = (self._prepared(args[0]), *map(self._cast, args[1:]))
        kwargs = {key: self._cast(value) for key, value in kwargs.items()}
        if not self.built or id(self) in building.locks:
            first = args[0] if args else next(iter(kwargs.values()), None)
            building.once(self, partial(self._build_for, first))
        training = kwargs.pop("training", None)
        position = self._training_position
        if position is not None and position < len(args):
            training, position = args[position], None
        outer = training_flag.get()
        training = outer if training is None else training
        if position is not None and training is not None:
            kwargs["training"] = training
        try:
            training_flag.set(training)
            return self.call(*args, **kwargs)
        finally:
            training_flag.set(outer)

    def _build_for(self, inputs: Any) -> None:
        with on_device_of(*nest.flatten(inputs)):
            self.build(nest.map_structure(lambda leaf: getattr(leaf, "shape", None), inputs))

    @cached_property
    def _training_position(self) -> int | None:
        names = list(inspect.signature(self.call).parameters.values())
        for index, parameter in enumerate(names):
            if parameter.name == "training":
                return index if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else sys.maxsize
        return None

    def _prepared(self, inputs: Any) -> Any:
        if isinstance(inputs, Operand):
            return self._cast(inputs)
        whole = hasattr(self.call, "takes_one_tensor") and not isinstance(inputs, Mapping)
        if nest.is_nested(inputs) or (whole and isinstance(inputs, Sequence)):
            numbers = all(isinstance(leaf, int | float) for leaf in nest.flatten(inputs))
            if numbers and (whole or isinstance(inputs, list)):
                dtype = conversion.dtype_of(inputs)
                integer = np.int64 if dtype is dtypes.int64 else np.int32
                return self._prepared(np.asarray(inputs, float if dtype.is_floating else integer))
            if whole:
                return self._cast(self._uploaded(inputs, None))
            return nest.map_structure(self._prepared, inputs)
        inputs = self._cast(inputs)
        return self._uploaded(inputs, None) if isinstance(inputs, np.ndarray) else inputs

    def _uploaded(self, array: Any, dtype: Any) -> Any:
        with on_device_of(*super().variables[:1]):
            return conversion.convert(array, dtype)

    def _cast(self, value: Any) -> Any:
        """Floats in the layer's dtype, and other libraries' arrays as tensors."""
        if isinstance(value, Operand):
            differs = value.dtype.is_floating and value.dtype is not self.dtype
            return cast(value, self.dtype) if differs else value
        if isinstance(value, np.ndarray):
            return self._uploaded(value, self.dtype) if "float" in value.dtype.name else value
        if not foreign.is_array(value) or isinstance(value, np.generic):
            return value
        if (own := conversion.by_registered_function(value)) is not None:
            return Layer._cast(self, own)
        try:
            floats = conversion.dtype_of(value).is_floating
        except ArgumentTypeError:  # Such as a table of text and numbers, for `call` to take apart.
            if hasattr(self.call, "takes_one_tensor"):
                raise
            return value
        return self._uploaded(value, self.dtype if floats else None)

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        # A variable from `add_weight` goes by the attribute that holds it, if one does.
        return sorted(vars(self).items(), key=lambda item: item[0] == "_weights")

    def _is_frozen(self) -> bool:
        return not self.trainable

    def _ordered(self, variables: Iterable[Variable]) -> list[Variable]:
        """Weights are exchanged with Keras by position, and many have one shape."""
        remaining = {id(each): each for each in variables}
        known = [remaining.pop(id(each), None) for each in _in_keras_order(self, set())]
        return [*(each for each in known if each is not None), *remaining.values()]

    @property
    def variables(self) -> list[Variable]:
        """All variables, those of inner layers too."""
        return self._ordered(super().variables)

    @property
    def trainable_variables(self) -> list[Variable]:
        """The variables that training should change: none of a layer whose `trainable` is False."""
        return self._ordered(super().trainable_variables)

    weights = variables
    trainable_weights = trainable_variables
    non_trainable_weights = Module.non_trainable_variables

    def count_params(self) -> int:
        """The number of elements in `variables`."""
        if not self.built:
            raise InvalidArgumentError(f"{self.name} has no variables until its first call.")
        return sum(variable.shape.num_elements() for variable in self.variables)

    def get_weights(self) -> list[Any]:
        """The values of `variables`, as arrays."""
        return [variable.numpy() for variable in self.variables]

    def set_weights(self, weights: Iterable[Any]) -> None:
        """Assign to all of `variables`, or to none if one value does not fit."""
        variables, values = self.variables, list(weights)
        if len(values) != len(variables):
            raise InvalidArgumentError(
                f"{self.name} has {len(variables)} variables; got {len(values)} values. "
                "A layer makes its variables at its first call."
            )
        assign_together(list(zip(variables, values, strict=True)))
