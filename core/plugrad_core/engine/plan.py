"""`Plan`: all that dispatch works out about a call, kept for the next call with that signature."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from plugrad_core.engine import environment, scope
from plugrad_core.types import signature
from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import ALL_DTYPES
from plugrad_core.types.errors import DeviceError, PluginError, PlugradError, UnimplementedError
from plugrad_core.types.locations import name_the_caller
from plugrad_core.types.ops import Call, Kernel, Op
from plugrad_core.types.profiling import Expansion, outermost
from plugrad_core.types.values import TensorType, Value, tensor_type

_DEEPEST_DECOMPOSITION = 24


class Route(NamedTuple):
    """One way to run an op. `kernel` is None for the decomposition."""

    kind: str
    device: Device
    plugin: str
    kernel: Kernel | None


class Plan:
    """An op, checked for given input types and attributes, and placed on a device.

    Attributes:
        gradient_device: Where its gradient rule runs: for a copy, where that came from.
        moves: Which inputs must first be copied to `device`; empty if none.
        single: Whether the op gives one bare tensor, not a list.
        run: A kernel that has proved itself: input buffers in, the output or a list of them out.
        is_direct: `run` is all that a call needs, and it gives one tensor of a known type.
        route: `"native"`, `"decomposed"` or `"host"`, once it has run. `plugin` gave that.
        bindings: The tape's notes, by which inputs it follows, and the formula's graphs.
    """

    __slots__ = (
        "attrs",
        "bindings",
        "definitions",
        "device",
        "gradient_device",
        "inputs",
        "is_direct",
        "kernels",
        "moves",
        "op",
        "outputs",
        "plugin",
        "route",
        "routes",
        "run",
        "single",
    )

    def __init__(
        self, op: Op, inputs: Sequence[TensorType], attrs: Mapping[str, Any], block: Device | None
    ) -> None:
        resolver = environment.resolver
        self.definitions = resolver.definitions()
        self.op = op
        self.inputs = tuple(inputs)
        try:
            checked, specs, self.single = signature.check(op, [t.spec for t in inputs], attrs)
            copies, holds = "moves" in op.traits, "holds_graphs" in op.traits
            placed = [t for t in inputs if t.device is not resolver.host()][:1] if holds else inputs
            device = resolver.find_device(checked["device"]) if copies else block or _shared(placed)
        except Exception as error:
            described = f"{op.name}({', '.join(str(t.spec) for t in inputs)})"
            if isinstance(error, PluginError):
                described += f" of plugin {self.owner!r}"
            if isinstance(error, PlugradError):
                error.args = (f"{described}: {error}",)
                name_the_caller(error, op.name, outermost(scope.current().decomposing))
            else:
                error.add_note(f"Raised while the arguments of {described} were checked.")
            raise
        dtypes = tuple(t.dtype for t in inputs)
        if all(dtype in device.dtypes for dtype in dtypes):
            # Asking may expel a plugin, and then no tape must bind that one's rule.
            self.definitions.kernels(op, device, dtypes)
            self.definitions = resolver.definitions()
        self.attrs: Mapping[str, Any] = MappingProxyType(checked)
        self.device = device
        self.gradient_device = inputs[0].device if copies else device
        self.outputs = tuple(
            tensor_type(spec.shape, spec.dtype, environment.home(device, spec.dtype))
            for spec in specs
        )
        moves = tuple(t.device is not device and t.dtype in device.dtypes for t in inputs)
        self.moves = moves if any(moves) and not (copies or op.on_host) else ()
        self.bindings: dict[Any, Any] = {}
        self.route = self.plugin = ""
        self.routes: list[Route] | None = None
        self.is_direct = False
        self.kernels: dict[int, Any] = {}
        self.run: Callable[..., Any] | None = None
        if holds:  # Each op inside has a device of its own, and is checked there.
            homes = zip(specs, map(resolver.find_device, checked["devices"]), strict=True)
            self.outputs = tuple(tensor_type(*spec, home) for spec, home in homes)
            kernel: Any = self.definitions.kernels(op, resolver.host(), ())[0][1]
            self.moves, self.run = (), kernel.prepare(self.call(device))

    @property
    def owner(self) -> str:
        """The plugin that defines the op."""
        return self.definitions.plugin_of(self.op.name)

    def call(self, device: Device) -> Call:
        inputs, outputs = (tuple(t.spec for t in types) for types in (self.inputs, self.outputs))
        return Call(self.op, inputs, outputs, self.attrs, device)

    def decompose(
        self, inputs: Sequence[Value], interpreters: tuple[scope.Interpreter, ...]
    ) -> list[Any]:
        """Run the op's decomposition on its device, under `interpreters`, and check the results."""
        if not (self.op.decomposition and self.op._decomposes(t.dtype for t in self.inputs)):
            raise UnimplementedError(f"The formula of {self.op.name} is for real numbers alone.")
        outer = scope.current()
        chain = (*outer.decomposing, Expansion(self.op, self.inputs, self.attrs, self.device))
        if len(chain) > _DEEPEST_DECOMPOSITION:
            circle = list(dict.fromkeys(each.op.name for each in chain[len(chain) // 2 :]))
            owners = sorted({repr(self.definitions.plugin_of(name)) for name in circle})
            raise PluginError(
                f"The ops {' -> '.join([*circle, circle[0]])} of plugin {' and '.join(owners)} "
                "decompose in a circle. Give one of them a kernel and a gradient rule, or a "
                "decomposition into other ops."
            )
        inner = outer.replace(interpreters=interpreters, device=self.device, decomposing=chain)
        try:
            scope.activate(inner)
            results: Any = None
            if inner.only_tapes and environment.compiled and self.is_large():
                results = environment.compiled().run(self, inputs)
            results = results or self.op.decomposition(*inputs, **self.attrs)
            results = list(results) if isinstance(results, list | tuple) else [results]
            specs = [r._type.spec if isinstance(r, Value) else r for r in results]
            self.check(specs, "The decomposition", self.owner)
            pairs = zip(results, [type_.device for type_ in self.outputs], strict=True)
            return [y if y._type.device is device else y._on(device) for y, device in pairs]
        finally:
            scope.activate(outer)

    def is_large(self) -> bool:
        """Whether compiling several ops of this size into one is worth a build."""
        types = () if self.op.data_dependent else (*self.inputs, *self.outputs)
        return any(math.prod(t.spec.shape) >= self.device.fusion_threshold for t in types)

    def accepts(self, specs: Sequence[Any]) -> bool:
        """Whether `specs` describe the outputs that the op's definition promises."""
        return len(specs) == len(self.outputs) and all(map(_matches, specs, self.outputs))

    def check(self, specs: Sequence[Any], what: str, plugin: str) -> None:
        """Raise unless `what`, from `plugin`, gave the outputs that the definition promises."""
        if self.accepts(specs):
            return
        got = ", ".join(f"{spec!s:.90}" for spec in specs)
        wanted = ", ".join(str(type_.spec) for type_ in self.outputs)
        way_out = "Fix it, or the op's `infer`."
        if plugin != self.owner:
            way_out = "Fix it, or block the plugin with PLUGRAD_DISABLE."
        elif self.op.infer is None:
            way_out = (
                f"Fix it. Or, if it is right, give the op of {plugin!r} an `infer` such as "
                "`infer=lambda x, **attrs: Spec(x.shape[:-1], x.dtype)`, with a list of Specs for "
                f"several outputs: without one, family={self.op.family!r} decides."
            )
        raise PluginError(
            f"{what} from plugin {plugin!r} for {self.op.name} on {self.device} returned "
            f"{got or 'nothing'}, where the op's definition gives {wanted or 'nothing'}. {way_out}"
        )


def _matches(spec: Any, type_: TensorType) -> bool:
    if type(spec) is not type(type_.spec) or spec.dtype is not type_.dtype:
        return False
    return spec.shape == type_.spec.shape or (
        len(spec.shape) == len(type_.shape)
        and all(want in (None, got) for got, want in zip(spec.shape, type_.shape, strict=True))
    )


def _shared(inputs: Sequence[TensorType]) -> Device:
    """The device of an op outside any `device` block: the one that its tensors are on."""
    if not inputs:
        return environment.resolver.default_device()
    host = environment.resolver.host()
    device = next((t.device for t in inputs if t.device is not host), host)
    if device is host and not any(t.dtype in ALL_DTYPES for t in inputs):
        # These may be on the host only for their dtype. Then abs(z) belongs where constants go.
        default = environment.resolver.default_device()
        device = host if any(t.dtype in default.dtypes for t in inputs) else default
    for type_ in inputs:
        if type_.device is not environment.home(device, type_.dtype):
            raise DeviceError(
                f"its tensors are on both {type_.device} and {device}. Move one with "
                f".to({device.name!r}), or run the op in `with pg.device({device.name!r}):`."
            )
    return device
