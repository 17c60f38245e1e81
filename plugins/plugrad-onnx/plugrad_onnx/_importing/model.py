"""`load`, and the module that it gives."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

import plugrad as pg
from plugrad_onnx._importing import protos
from plugrad_onnx._importing.table import require
from plugrad_onnx._importing.translation import Translator, opsets_of


class Model(pg.Module):
    """An ONNX model. Call it with its inputs, and get a dict of its outputs.

    Inputs go by name, in one dict, or in the order of `input_names`. A sequence is a list, and an
    empty optional is None.

    Attributes:
        input_names: The inputs that a call needs. One that has an initializer may be given too.
        output_names: The keys of the result.
        weights: The variables, by the names of their initializers.
    """

    def __init__(
        self, proto: onnx.ModelProto, trainable: Callable[[str], bool] | None = None
    ) -> None:
        graph, opsets = proto.graph, opsets_of(proto)
        super().__init__(graph.name or None)
        if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
            raise pg.errors.UnimplementedError(
                f"The model has opset {opsets['']}, and the installed onnx knows {newest} at most."
            )
        translator = Translator(proto.functions, trainable, proto.producer_name == "pytorch")
        self._program = translator.checked(translator.graph(graph, opsets, {}))
        # Copies, since a part of a message keeps the whole alive.
        self._types = {
            x.name: onnx.TypeProto.FromString(x.type.SerializeToString()) for x in graph.input
        }
        self._home = pg.constant(0.0)
        stored = dict(protos.initializers(graph))
        self.input_names = tuple(name for name in self._types if name not in stored)
        self.output_names = self._program.outputs
        self.weights = translator.weights

    @property
    def input_specs(self) -> dict[str, tuple[pg.DType, list[Any] | None]]:
        """The dtype and sizes of each tensor among `input_names`, as the file declares them.

        A size is a number, an axis's name, or None. The sizes are None if the rank is open too.
        """
        kinds = {name: self._types[name] for name in self.input_names}
        return {
            name: (protos.dtype_of(kind.tensor_type.elem_type), protos.sizes_of(kind.tensor_type))
            for name, kind in kinds.items()
            if kind.HasField("tensor_type")
        }

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        given = self._by_name(inputs, named)
        with pg.device(self._device(given)):
            sizes: dict[str, tuple[int, str]] = {}
            values = {
                name: _checked(name, x, self._types[name], sizes) for name, x in given.items()
            }
            return dict(zip(self.output_names, self._program.run(values), strict=True))

    def _device(self, given: Mapping[str, Any]) -> str:
        """That of a `device` block, or else of the weights, or else of the first tensor."""
        tensors = [x for x in pg.nest.flatten([*given.values()]) if pg.is_tensor(x)]
        device: str = pg.identity(tensors[0] if tensors and not self.weights else self._home).device
        for x in tensors:
            require(
                x.device in (device, "cpu") or pg.identity(x).device == device,
                f"The model is on {device}, and an input on {x.device}. Use a pg.device block.",
            )
        return device

    def _by_name(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        takes = f"The model takes {[*self.input_names]}."
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            given = dict(inputs[0])
        else:
            require(
                len(inputs) <= len(self.input_names), f"{len(inputs)} inputs are given. {takes}"
            )
            given = dict(zip(self.input_names, inputs, strict=False))
        for name in named:
            require(name not in given, f"The input {name!r} is given twice.")
        given |= named
        for name in given:
            require(name in self._types, f"There is no input {name!r}. {takes}")
        optional = {x: None for x in self.input_names if self._types[x].HasField("optional_type")}
        given = optional | given
        missing = [name for name in self.input_names if name not in given]
        require(not missing, f"The inputs {missing} are missing. {takes}")
        return given


def _checked(name: str, value: Any, kind: onnx.TypeProto, sizes: dict[str, tuple[int, str]]) -> Any:
    """An input as its declared type. `sizes` has each named size so far, and where it was met."""
    if kind.HasField("optional_type"):
        return (
            value if value is None else _checked(name, value, kind.optional_type.elem_type, sizes)
        )
    if kind.HasField("sequence_type"):
        if not isinstance(value, list | tuple):
            raise pg.errors.ArgumentTypeError(f"The input {name!r} is a sequence: pass a list.")
        return [_checked(name, each, kind.sequence_type.elem_type, {}) for each in value]
    if not kind.HasField("tensor_type"):
        raise pg.errors.UnimplementedError(
            f"The input {name!r} is no tensor, sequence or optional."
        )
    dtype = protos.dtype_of(kind.tensor_type.elem_type)
    try:
        tensor = pg.convert_to_tensor(value, None if hasattr(value, "dtype") else dtype)
    except pg.errors.PlugradError as error:
        raise type(error)(f"The input {name!r} must be {dtype.name}: {error}") from None
    if tensor.dtype != dtype:
        raise pg.errors.ArgumentTypeError(
            f"The input {name!r} must be {dtype.name}, not {tensor.dtype.name}."
        )
    if (declared := protos.sizes_of(kind.tensor_type)) is None:
        return tensor
    problem = f"The input {name!r} must have the shape {declared}, not {list(tensor.shape)}"
    require(len(declared) == tensor.ndim, f"{problem}.")
    for wanted, size in zip(declared, tensor.shape, strict=True):
        if isinstance(wanted, int):
            require(size == wanted, f"{problem}.")
        elif wanted and wanted.isidentifier() and wanted != "None":
            first, where = sizes.setdefault(wanted, (size, name))
            require(size == first, f"{problem}: {wanted} is {first} in {where!r}.")
    return tensor


def _read(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except FileNotFoundError:
        raise pg.errors.NotFoundError(f"There is no file {path}.") from None
    except (DecodeError, IsADirectoryError) as error:
        raise pg.errors.InvalidArgumentError(
            f"{path} is not an ONNX model, or is truncated: {error}"
        ) from None
    require(
        proto.HasField("graph") and proto.opset_import,
        f"{path} is not an ONNX model, or is truncated: it lacks a graph or an opset.",
    )
    try:
        onnx.load_external_data_for_model(proto, str(path.absolute().parent))
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise pg.errors.InvalidArgumentError(
            f"The external data of {path} must be whole, in plain files inside its folder: {error}"
        ) from None
    return proto


def load(
    path: str | os.PathLike[str] | onnx.ModelProto,
    *,
    trainable: bool | Callable[[str], bool] = True,
) -> Model:
    """The model in an ONNX file, or in a `ModelProto`, with its weights on the current device.

        model = plugrad_onnx.load("model.onnx")
        logits = model(pixels=images)["logits"]

    Float initializers become trainable variables, apart from scalars, statistics and settings.
    With `trainable=False` all are constants, and a function of an initializer's name chooses.
    """
    if not isinstance(path, str | os.PathLike | onnx.ModelProto):
        raise pg.errors.ArgumentTypeError(
            f"load takes a path or a ModelProto, not a {type(path).__name__}."
        )
    if not (isinstance(trainable, bool) or callable(trainable)):
        raise pg.errors.ArgumentTypeError(
            f"trainable is a bool or a function of a name, not {trainable!r:.60}."
        )
    proto = path if isinstance(path, onnx.ModelProto) else _read(Path(path))
    return Model(
        proto, trainable if callable(trainable) else None if trainable else lambda _: False
    )
