"""ONNX's backend interface, as a module: `onnx.backend.test.BackendTest(plugrad_onnx.backend)`.

A device is ONNX's "CPU" or "CUDA:1", or the name of any plugrad device.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import plugrad as pg
from plugrad_onnx._importing.model import load
from plugrad_onnx._importing.protos import type_of

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def _in_numpy(value: Any) -> Any:
    if not isinstance(value, pg.Tensor):
        return value and [*map(_in_numpy, value)]
    array = np.asarray(value.numpy())
    return np.vectorize(bytes.decode, [object])(array) if value.dtype == pg.string else array


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        self._device = device.lower()
        with pg.device(self._device):
            self._model = load(model, trainable=False)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs as arrays, by position or name, for a list, a dict or a single array."""
        with pg.device(self._device):
            outputs = self._model(*inputs if isinstance(inputs, list | tuple) else [inputs])
        names = self._model.output_names
        return base.namedtupledict("Outputs", names)(*(_in_numpy(outputs[x]) for x in names))


class Backend(base.Backend):
    """Runs models eagerly. What it cannot run raises `UnimplementedError`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            with pg.device(device.lower()):
                return True
        except pg.errors.PlugradError:
            return False

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            return cls.supports_device(device) and bool(cls.prepare(model, device))
        except pg.errors.UnimplementedError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        return BackendRep(model, device)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has a value for each input that the node names. `opset_version` is optional."""
        names = [*filter(None, node.input)]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise pg.errors.InvalidArgumentError(
                    f"The node takes the inputs {names}, and is given {len(inputs)}."
                )
            inputs = dict(zip(names, inputs, strict=True))
        values = pg.nest.map_structure(pg.convert_to_tensor, dict(inputs))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _open_type(x)) for name, x in values.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.prepare(model, device).run(values)


def _open_type(value: Any) -> onnx.TypeProto:
    """Its type, in which the items of a sequence may have any shape."""
    kind = type_of(value)
    if isinstance(value, list):
        kind.sequence_type.elem_type.tensor_type.ClearField("shape")
    return kind


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
