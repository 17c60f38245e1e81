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

from plugrad_core.extend import Call, Device, Region, Spec, errors
from plugrad_devices.compiler import expressions, failures, lowering, regions
from plugrad_devices.compiler.affine import row_major
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.regions import Formula
from plugrad_devices.cpu import building, memory, threads
from plugrad_devices.cpu.assembly import Assembly
from plugrad_devices.cpu.building import Command
from plugrad_devices.cpu.dialect import dialect
from plugrad_devices.memo import Memo

Kernel = Callable[..., Any]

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


class CpuCompiler:
    """See `plugrad_compiler`."""

    def __init__(self, device: Device, command: Command) -> None:
        self._device, self._command = device, command

    def takes(self, call: Call) -> bool:
        return call.op.name in regions.CONTROL or lowering.can_lower(call, dialect())

    def compile(self, region: Region) -> Kernel | None:
        inputs, outputs = (
            [region.specs[v] for v in each] for each in (region.inputs, region.outputs)
        )
        memory.release_idle()  # What the ops took one by one is of no use to an arena.
        runs = self._runs(regions.of_region(region, self._device), inputs, outputs, dialect())
        return None if runs is None else lambda *arrays: runs[tuple(map(_strides, arrays))](arrays)

    def for_call(self, call: Call) -> Kernel | None:
        """The kernel of an op with one output."""
        # Beside Python's time for a call, a small nest's slower loops cost less than more builds.
        eager = replace(dialect(), most_generic=1 << 10)
        runs = self._runs(regions.of_call(call), call.inputs, call.outputs, eager)
        return (
            None if runs is None else lambda *arrays: runs[tuple(map(_strides, arrays))](arrays)[0]
        )

    def _runs(
        self, formula: Formula, inputs: Sequence[Spec], outputs: Sequence[Spec], form: Dialect
    ) -> Memo[Any, Kernel] | None:
        """By the strides of a tuple of arrays, a function of it. None if nothing can be built."""
        run_for = partial(self._for_strides, formula, inputs, outputs, form)
        if (plain := run_for([row_major(spec.shape) for spec in inputs])) is None:
            return None

        def on_copies(arrays: tuple[Any, ...]) -> Any:
            return plain(tuple([np.asarray(x, order="C") for x in arrays]))

        def prepare(strides: tuple[tuple[int, ...], ...]) -> Kernel:
            layouts = [
                tuple([n // dtype.size * (size > 1) for n, size in zip(own, shape, strict=True)])
                for own, (shape, dtype) in zip(strides, inputs, strict=True)
            ]
            if layouts == [row_major(spec.shape) for spec in inputs]:
                return plain
            return run_for(layouts) or on_copies

        return Memo(prepare)

    def _for_strides(
        self,
        formula: Formula,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        form: Dialect,
        strides: Sequence[Any],
    ) -> Kernel | None:
        program = regions.program_for(formula, inputs, [(0, each) for each in strides], form)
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

        def run(arrays: tuple[Any, ...], constants: Any = assembly.constants) -> list[Any]:
            results = [*map(operator.call, makers)]
            given = (scratch(), *arrays, *results)
            status = machine(code, given, False)
            while status:
                if status == _FAULTED:
                    raise expressions.error_for(*given[0][:3].tolist())
                status = machine(code, given, True)
            return results

        return run
