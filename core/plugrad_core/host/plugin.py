"""`Plugin`: decorators that collect registrations and answer the hooks with them."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, TypeVar, overload

from plugrad_core.host.from_functions import numpy_kernel, op_like
from plugrad_core.host.hookspecs import hookimpl
from plugrad_core.types import caches
from plugrad_core.types.devices import HOST, Backend, Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_core.types.ops import Call, Kernel, Op, PreparedKernel, Reads, Rule, as_dtypes
from plugrad_core.types.regions import Compiler

Function = TypeVar("Function", bound=Callable[..., Any])
AnyKernel = TypeVar("AnyKernel", bound=Kernel)
OpDecorator = Callable[[Callable[..., Any]], Op]


class Plugin:
    """Collects ops, rules, kernels and backends. Point an entry point at an instance.

        plugin = Plugin()

        @plugin.formula_op(family="elementwise")
        def Softsign(x):
            return x / (1 + abs(x))

    A later entry replaces this plugin's earlier one. `overrides` names the ops and backends for
    which this plugin wins when another plugin has an entry too. `api` is the version of the
    plugin API that it was written for.
    """

    def __init__(self, *, api: int = 1, overrides: Collection[str] = ()) -> None:
        self.plugrad_api = api
        self.plugrad_overrides = overrides
        self._ops: dict[str, Op] = {}
        self._rules: dict[str, Rule | None] = {}
        self._kernels: dict[tuple[str, str | None, DType | None], Kernel] = {}
        self._backends: dict[str, Backend] = {}
        self._compilers: dict[str, Callable[[Device], Compiler]] = {}
        # Rules and kernels that were added before their op. True if added since it was defined.
        self._ahead: dict[tuple[Any, ...], bool] = {}

    def _target(self) -> "Plugin":
        """The plugin that takes a new entry. Call `caches.drop` once that is in."""
        return self

    def _on_added(self, *keys: tuple[Any, ...]) -> None:
        """A rule, a marker or a kernel is in. Each key starts with the name of its op."""
        target = self._target()
        for key in keys:
            if key[0] not in target._ops or key in target._ahead:
                target._ahead[key] = True
        caches.drop()

    def add_op(self, op: Op) -> Op:
        """Register `op`. If it replaces an earlier one, that one's kernels and rule go with it."""
        if not isinstance(op, Op):
            raise ArgumentTypeError(f"add_op takes an Op, not {op!r}.")
        target = self._target()
        keys: list[Any] = [
            (op.name,),
            *(key for key in target._kernels.copy() if key[0] == op.name),
        ]
        for key in keys:
            # A notebook cell that gives the rule and then the op must work the second time too.
            if target._ahead.pop(key, False):
                target._ahead[key] = False
            elif len(key) == 1:
                target._rules.pop(op.name, None)
            else:
                del target._kernels[key]
        target._ops[op.name] = op
        caches.drop()
        return op

    def add_backend(self, name: str, devices: Callable[[], Sequence[Device]]) -> None:
        """Register a backend. `devices` is called when its devices are first asked for."""
        if not callable(devices):
            raise ArgumentTypeError(
                f"add_backend takes a function that lists the devices, not {devices!r}. "
                "Write `lambda: [...]`, so that no driver is touched before it is needed."
            )
        self._target()._backends[name] = Backend(name, devices)
        caches.drop()

    def add_compiler(self, backend: str, compiler: Callable[[Any], Compiler]) -> None:
        """Register `compiler(device)`, which is called once for each device of `backend`.

        What it returns compiles the graphs of `function`. If the backend is this plugin's, it also
        runs the eager calls that the plugin's own kernels do not. This is provisional.
        """
        if not (isinstance(backend, str) and ":" not in backend and callable(compiler)):
            raise ArgumentTypeError(
                "add_compiler takes a backend's name and a function from a device to its "
                f"compiler, such as the class, not {backend!r} and {compiler!r:.80}."
            )
        self._target()._compilers[backend] = cache(compiler)
        caches.drop()

    @overload
    def formula_op(self, name: str | None = None, **fields: Any) -> OpDecorator: ...
    @overload
    def formula_op(self, name: Callable[..., Any], **fields: Any) -> Op: ...
    def formula_op(self, name: Any = None, **fields: Any) -> Any:
        """Decorate a function of tensors to make it an op, with itself as the decomposition.

        Positional parameters are the inputs; keyword-only ones, and those with a default, are
        the attributes. `name` defaults to the function's; `fields` go to `Op`.
        """
        if callable(name):
            return self.formula_op(**fields)(name)
        return lambda function: self.add_op(
            op_like(function, name, {"decomposition": function, **fields})
        )

    @overload
    def numpy_op(self, name: str | None = None, **fields: Any) -> OpDecorator: ...
    @overload
    def numpy_op(self, name: Callable[..., Any], **fields: Any) -> Op: ...
    def numpy_op(self, name: Any = None, **fields: Any) -> Any:
        """Decorate a function of NumPy arrays to make it an op, with itself as the CPU kernel.

        Parameters are read as for `formula_op`. The arrays are read-only, half precision arrives
        as float32, and float results are rounded to the output's dtype.
        """

        def define(function: Callable[..., Any]) -> Op:
            if fields.get("numpy") not in (None, function):
                raise InvalidArgumentError(
                    "numpy_op runs the function that it decorates, so it takes no other as `numpy`."
                )
            op = self.add_op(op_like(function, None if callable(name) else name, fields))
            kernel = PreparedKernel(lambda call: numpy_kernel(function, call))
            self._target()._kernels[op.name, HOST, None] = kernel
            caches.drop()
            return op

        return define(name) if callable(name) else define

    def gradient(
        self,
        op: Op | str,
        *,
        reads: Reads | None = None,
        in_float32: bool = False,
        joint: Callable[..., Any] | None = None,
        holomorphic: bool = False,
    ) -> Callable[[Function], Function]:
        """Decorate `rule(op, *upstream)` to be the gradient of `op`. See `Rule` for the rest."""
        name = _name_of(op)

        def register(function: Function) -> Function:
            self._target()._rules[name] = Rule(
                function, reads, in_float32=in_float32, joint=joint, holomorphic=holomorphic
            )
            self._on_added((name,))
            return function

        return register

    def no_gradient(self, op: Op | str) -> None:
        """Mark `op` as not differentiable: its gradient is None."""
        name = _name_of(op)
        self._target()._rules[name] = None
        self._on_added((name,))

    def kernel(
        self, op: Op | str, backend: str | Sequence[str] | None = HOST, *, dtypes: Any = None
    ) -> Callable[[AnyKernel], AnyKernel]:
        """Decorate a kernel to run `op` on a backend, if its inputs have one of `dtypes`.

        `backend` may list several. None means all, for a kernel that never looks inside a buffer.
        """
        name = _name_of(op)
        served = (None,) if dtypes is None else as_dtypes(dtypes)
        backends = list(backend) if isinstance(backend, list | tuple) else [backend]
        if backend is not None and not all(isinstance(b, str) and ":" not in b for b in backends):
            raise InvalidArgumentError(f"backend is a name such as 'opencl', not {backend!r}.")
        if not (backends and served):
            empty = "dtypes" if backends else "backend"
            raise InvalidArgumentError(
                f"{empty} is empty, so the kernel for {name} would never run. None means all."
            )

        def register(kernel: AnyKernel) -> AnyKernel:
            if not (callable(kernel) or isinstance(kernel, PreparedKernel)):
                raise ArgumentTypeError(
                    f"A kernel is a function or a PreparedKernel, not {kernel!r:.80}."
                )
            entries: dict[Any, Kernel] = dict.fromkeys(product([name], backends, served), kernel)
            self._target()._kernels.update(entries)
            self._on_added(*entries)
            return kernel

        return register

    @hookimpl
    def plugrad_ops(self) -> list[Op]:
        return list(self._ops.values())

    @hookimpl
    def plugrad_gradients(self) -> dict[str, Rule]:
        return {name: rule for name, rule in self._rules.copy().items() if rule is not None}

    @hookimpl
    def plugrad_non_differentiable(self) -> list[str]:
        return [name for name, rule in self._rules.copy().items() if rule is None]

    @hookimpl
    def plugrad_backends(self) -> list[Backend]:
        return list(self._backends.values())

    @hookimpl
    def plugrad_kernel(self, op: Op, device: Device, dtypes: tuple[DType, ...]) -> Kernel | None:
        shared = [
            d for d, name in zip(dtypes, op.input_names, strict=False) if name not in op.own_dtype
        ]
        compiler = self.plugrad_compiler(device) if device.backend in self._backends else None
        compiled = compiler.kernel(op) if isinstance(compiler, Compiler) else None
        for backend, dtype in product((device.backend, None), (*(shared or dtypes)[:1], None)):
            if kernel := self._kernels.get((op.name, backend, dtype)):
                return _with_fallback(kernel, compiled) if compiled else kernel
        return compiled

    @hookimpl
    def plugrad_compiler(self, device: Device) -> Compiler | None:
        compiler = self._compilers.get(device.backend)
        return compiler(device) if compiler else None


def _with_fallback(first: Kernel, second: PreparedKernel) -> PreparedKernel:
    """`second` runs the calls that `first` declines."""

    def prepare(call: Call) -> Any:
        if isinstance(first, PreparedKernel):
            own = first.prepare(call)
        else:
            own = partial(first, **call.attrs)
        if own is NotImplemented:
            return second.prepare(call)
        fallback = cache(partial(second.prepare, call))

        def run(*buffers: Any) -> Any:
            result = own(*buffers)
            declined = result is NotImplemented and fallback() is not NotImplemented
            return fallback()(*buffers) if declined else result

        return run

    return PreparedKernel(prepare, isinstance(first, PreparedKernel) and first.direct)


class _Script(Plugin):
    def __init__(self) -> None:
        super().__init__()
        self.being_imported: Callable[[], Plugin | None] = lambda: None
        self.review: Callable[[], None] = lambda: None

    def _target(self) -> Plugin:
        """What an installed plugin registers as it is imported is its own, not the script's."""
        return self.being_imported() or self

    def _on_added(self, *keys: tuple[Any, ...]) -> None:
        super()._on_added(*keys)
        if self.being_imported() is None:
            self.review()


script = _Script()
"""The plugin behind `RegisterGradient` and the other decorators for scripts and notebooks."""


def _name_of(op: Op | str) -> str:
    if not isinstance(op, Op | str):
        raise ArgumentTypeError(
            f"Expected an op or an op's name, not {op!r}. As a decorator it takes that in "
            "parentheses: @RegisterGradient(MyOp), @plugin.gradient(MyOp), @kernel(MyOp)."
        )
    return op if isinstance(op, str) else op.name
