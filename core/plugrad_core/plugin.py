"""`Plugin`: decorators that collect registrations and answer the hooks with them."""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import product
from typing import Any, TypeVar

import numpy as np

from plugrad_core import caches
from plugrad_core.devices import HOST, Backend, Device
from plugrad_core.dtypes import DType, as_dtype
from plugrad_core.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_core.hookspecs import API_VERSION, hookimpl
from plugrad_core.ops import REQUIRED, Call, Kernel, Op, PreparedKernel, Reads, Rule

Function = TypeVar("Function", bound=Callable[..., Any])
AnyKernel = TypeVar("AnyKernel", bound=Kernel)


class Plugin:
    """Collects ops, rules, kernels and backends. Point an entry point at an instance.

        plugin = Plugin()

        @plugin.formula_op(family="elementwise")
        def Softsign(x):
            return x / (1 + abs(x))

    A later entry replaces this plugin's earlier one. `overrides` names the ops and backends for
    which this plugin wins when another plugin has an entry too.
    """

    def __init__(self, *, api: int = API_VERSION, overrides: Collection[str] = ()) -> None:
        self.plugrad_api = api
        self.plugrad_overrides = overrides
        self._ops: dict[str, Op] = {}
        self._rules: dict[str, Rule | None] = {}
        self._kernels: dict[tuple[str, str | None, DType | None], Kernel] = {}
        self._backends: dict[str, Backend] = {}

    def add_op(self, op: Op) -> Op:
        """Register `op`. If it replaces an earlier one, that one's kernels go with it."""
        if not isinstance(op, Op):
            raise ArgumentTypeError(f"add_op takes an Op, not {op!r}.")
        if op.name in self._ops:
            self._kernels = {key: kept for key, kept in self._kernels.items() if key[0] != op.name}
        self._ops[op.name] = op
        caches.drop()
        return op

    def add_backend(self, name: str, devices: Callable[[], Sequence[Device]]) -> None:
        """Register a backend. `devices` is called when its devices are first asked for."""
        self._backends[name] = Backend(name, devices)
        caches.drop()

    def formula_op(self, name: str | None = None, **fields: Any) -> Callable[..., Op]:
        """Decorate a function of tensors to make it an op, with itself as the decomposition.

        Positional parameters are the inputs; keyword-only ones, and those with a default, are
        the attributes. `name` defaults to the function's; `fields` go to `Op`.
        """
        _check_name(name, "formula_op")
        return lambda function: self.add_op(
            _op_like(function, name, {"decomposition": function, **fields})
        )

    def numpy_op(self, name: str | None = None, **fields: Any) -> Callable[..., Op]:
        """Decorate a function of NumPy arrays to make it an op, with itself as the CPU kernel.

        Parameters are read as for `formula_op`. The arrays are read-only, half precision comes as
        float32, and float results are rounded to the output's dtype.
        """
        _check_name(name, "numpy_op")

        def define(function: Callable[..., Any]) -> Op:
            op = self.add_op(_op_like(function, name, fields))
            self.kernel(op)(PreparedKernel(lambda call: _numpy_kernel(function, call)))
            return op

        return define

    def gradient(
        self, op: Op | str, *, reads: Reads | None = None
    ) -> Callable[[Function], Function]:
        """Decorate `rule(op, *upstream)` to be the gradient of `op`. See `Rule` for `reads`."""
        name = _name_of(op)

        def register(function: Function) -> Function:
            self._rules[name] = Rule(function, reads)
            caches.drop()
            return function

        return register

    def no_gradient(self, op: Op | str) -> None:
        """Mark `op` as not differentiable: its gradient is None."""
        self._rules[_name_of(op)] = None
        caches.drop()

    def kernel(
        self, op: Op | str, backend: str | None = HOST, *, dtypes: Iterable[Any] | None = None
    ) -> Callable[[AnyKernel], AnyKernel]:
        """Decorate a kernel to run `op` on a backend, if the first input has one of `dtypes`.

        A backend of None means all, for a kernel that never looks inside a buffer.
        """
        name = _name_of(op)
        served = [None] if dtypes is None else [as_dtype(dtype) for dtype in dtypes]
        if backend is not None and (not isinstance(backend, str) or ":" in backend):
            raise InvalidArgumentError(f"backend is a name such as 'opencl', not {backend!r}.")

        def register(kernel: AnyKernel) -> AnyKernel:
            self._kernels.update({(name, backend, dtype): kernel for dtype in served})
            caches.drop()
            return kernel

        return register

    @hookimpl
    def plugrad_ops(self) -> list[Op]:
        return list(self._ops.values())

    @hookimpl
    def plugrad_gradients(self) -> dict[str, Rule]:
        return {name: rule for name, rule in self._rules.items() if rule is not None}

    @hookimpl
    def plugrad_non_differentiable(self) -> list[str]:
        return [name for name, rule in self._rules.items() if rule is None]

    @hookimpl
    def plugrad_backends(self) -> list[Backend]:
        return list(self._backends.values())

    @hookimpl
    def plugrad_kernel(self, op: Op, device: Device, dtypes: tuple[DType, ...]) -> Kernel | None:
        for backend, dtype in product((device.backend, None), (*dtypes[:1], None)):
            if kernel := self._kernels.get((op.name, backend, dtype)):
                return kernel
        return None


script = Plugin()
"""The plugin behind `RegisterGradient` and the other decorators for scripts and notebooks."""


def _name_of(op: Op | str) -> str:
    if not isinstance(op, Op | str):
        raise ArgumentTypeError(f"Expected an op or an op's name, not {op!r}.")
    return op if isinstance(op, str) else op.name


def _check_name(name: object, decorator: str) -> None:
    if callable(name):
        raise ArgumentTypeError(f"{decorator} needs parentheses: write @{decorator}().")


def _op_like(function: Callable[..., Any], name: str | None, fields: dict[str, Any]) -> Op:
    """An op with the name, parameters and docstring of `function`."""
    inputs, attrs = [], {}
    if isinstance(function, np.ufunc):
        inputs = ["x", "y", "z", *(f"x{i}" for i in range(4, function.nin + 1))][: function.nin]
        fields = {"family": "elementwise", **fields}
    elif "inputs" not in fields:
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                inputs.append(f"*{parameter.name}")
            elif parameter.default is not parameter.empty:
                attrs[parameter.name] = parameter.default
            elif parameter.kind is parameter.KEYWORD_ONLY:
                attrs[parameter.name] = REQUIRED
            elif parameter.kind is not parameter.VAR_KEYWORD:
                inputs.append(parameter.name)
    doc = (inspect.getdoc(function) or "").partition("\n")[0]
    return Op(name or function.__name__, **{"inputs": inputs, "attrs": attrs, "doc": doc, **fields})


def _numpy_kernel(function: Callable[..., Any], call: Call) -> Any:
    """Adapts a user's function, which may return a scalar, a wider float or an array it keeps."""

    def adopt(result: Any, dtype: DType) -> Any:
        array = np.array(result)
        rounds = dtype.is_floating and "float" in array.dtype.name
        return array.astype(dtype.dtype, copy=False) if rounds else array

    def kernel(*arrays: Any) -> Any:
        # NumPy would sum bfloat16 in bfloat16, and much of SciPy refuses half precision.
        wide = [x.astype(np.float32) if x.dtype.name.endswith("float16") else x for x in arrays]
        results = function(*wide, **call.attrs)
        if results is NotImplemented:
            return results
        if not isinstance(results, tuple | list):
            return adopt(results, call.outputs[0].dtype)
        adopted = [adopt(r, spec.dtype) for r, spec in zip(results, call.outputs, strict=False)]
        return [*adopted, *results[len(adopted) :]]

    return kernel
