"""Runs the compiler's programs on NumPy arrays, each as one native call."""

import array
import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import resources
from typing import Any

import numpy as np

from plugrad_core.extend import CONTROL_FLOW, Call, Compiler, Device, Region, Spec, errors
from plugrad_devices.compiler import expressions, failures, lowering, regions
from plugrad_devices.compiler.affine import Layout
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.regions import Formula, Kernel
from plugrad_devices.cpu import building, memory, threads
from plugrad_devices.cpu.assembly import Assembly
from plugrad_devices.cpu.building import Command
from plugrad_devices.cpu.dialect import dialect
from plugrad_devices.memo import Memo

_FAULTED, _SHARED_ARENA = 1, 16 << 20
_strides = operator.attrgetter("strides")


def can_read_addresses() -> bool:
    """Whether a tuple's items and an array's address are where machine.c is told that they are."""
    probe = (np.empty(1),)
    item = ctypes.c_size_t.from_address(id(probe) + tuple.__basicsize__).value
    address = ctypes.c_size_t.from_address(id(probe[0]) + object.__basicsize__).value
    return (item, address) == (id(probe[0]), probe[0].ctypes.data)


@cache
def _machine(compiler: Command) -> Any:
    library = building.build(
        resources.files(__package__).joinpath("machine.c").read_text(), compiler
    )
    library.prepare(threads.COUNT)
    library.run.argtypes = [ctypes.c_char_p, ctypes.py_object, ctypes.c_int]
    return library.run


def _maker(shape: tuple[int, ...], dtype: np.dtype[Any], room: int = 0) -> Callable[[], Any]:
    if math.prod(shape) * dtype.itemsize >= memory.POOLED_BYTES:
        return partial(memory.empty, shape, dtype, room)
    return partial(np.empty, shape, dtype)


class CpuCompiler(Compiler):
    """See `plugrad_compiler`."""

    def __init__(self, device: Device, command: Command) -> None:
        super().__init__(device)
        self._command = command

    def takes(self, call: Call) -> bool:
        return call.op.name in CONTROL_FLOW or lowering.can_lower(call, dialect())

    def compile(self, region: Region) -> Kernel | None:
        memory.release_idle()  # What the ops took one by one is of no use to an arena.
        formula = regions.of_region(region, self.device)
        runs = self._by_strides(formula, *regions.specs_of(region), dialect())
        return None if runs is None else lambda *arrays: runs[tuple(map(_strides, arrays))](*arrays)

    def for_call(self, call: Call, text: str | None = None) -> Kernel | None:
        """The kernel of an op with one output, if it has one. `text` stands for the op's C."""
        if not lowering.can_lower(call, dialect(), text):
            return None
        # Beside Python's time for a call, a small nest's slower loops cost less than more builds.
        eager = replace(dialect(), max_generic_size=1 << 10)
        runs = self._by_strides(regions.of_call(call, text), call.inputs, call.outputs, eager)
        return None if runs is None else lambda *xs: runs[tuple(map(_strides, xs))](*xs)[0]

    def _from_expression(self, call: Call, expression: str) -> Any:
        return self.for_call(call, expression) or NotImplemented

    def _by_strides(
        self, formula: Formula, inputs: Sequence[Spec], outputs: Sequence[Spec], form: Dialect
    ) -> Memo[Any, Kernel] | None:
        """A kernel for each way that NumPy's strides may be. None if nothing can be built."""
        prepare = partial(self._for_layouts, formula, inputs, outputs, form)
        if (runs := regions.by_layouts(prepare, inputs, partial(np.asarray, order="C"))) is None:
            return None

        def layout(strides: tuple[int, ...], spec: Spec) -> Layout:
            axes = zip(strides, spec.shape, strict=True)
            return 0, tuple([n // spec.dtype.size * (size > 1) for n, size in axes])

        return Memo(lambda strides: runs[tuple(map(layout, strides, inputs))])

    def _for_layouts(
        self,
        formula: Formula,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        form: Dialect,
        layouts: Sequence[Layout],
    ) -> Kernel | None:
        program = regions.program_for(formula, inputs, layouts, form)
        try:
            machine = _machine(self._command)
            with failures.naming_origins(program):
                addresses = building.addresses(program.functions(), self._command)
        except (errors.DeviceError, OSError) as error:  # Such as a full disk.
            failures.warn_once(self._command, error)
            return None
        assembly = Assembly(program, addresses, threads.COUNT)
        count = 1 + len(inputs) + len(outputs)
        header = [tuple.__basicsize__, object.__basicsize__, count, assembly.register_bytes]
        code = array.array("q", [*header, *assembly.words[len(header) :]]).tobytes()
        # Arenas of near sizes share a block of the pool. Pages that none touches take no memory.
        scratch = _maker((assembly.scratch_bytes // 8,), np.dtype(np.int64), _SHARED_ARENA)
        makers = [_maker(shape, dtype.dtype) for shape, dtype in outputs]

        def run(*arrays: Any, constants: Any = assembly.constants) -> list[Any]:
            results = [*map(operator.call, makers)]
            given = (scratch(), *arrays, *results)
            status = machine(code, given, False)
            while status:
                if status == _FAULTED:
                    raise expressions.error_for(*given[0][:3].tolist())
                status = machine(code, given, True)
            return results

        return run
