"""Runs programs on a device with a queue: a kernel for each launch, and pooled buffers between."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import Call, Device, DType, Region, Spec, errors
from plugrad_devices.compiler import failures, lowering, regions
from plugrad_devices.compiler.affine import Shape
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.regions import Formula, Layout
from plugrad_devices.compiler.render import block
from plugrad_devices.compiler.scalars import STORED
from plugrad_devices.compiler.schedule import SMALL, Launch, Program
from plugrad_devices.compiler.tasks import source_of
from plugrad_devices.compiler.values import Input, Value
from plugrad_devices.memo import Memo

Kernel = Callable[..., Any]


class Target(Protocol):
    """What differs between such devices.

    Attributes:
        most_groups: How many blocks a launch is cut into at most.
    """

    most_groups: int

    def in_dialect(self, prepare: Callable[[Dialect], Kernel]) -> Kernel:
        """`prepare(dialect)`. It may be tried again, with smaller groups of threads."""

    def load(
        self, source: str, launch: Launch, groups: int, dialect: Dialect, numbers: Any
    ) -> Kernel:
        """A function of buffers that queues the kernel `run`, which takes `numbers` before them."""

    def maker(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        """A function that gives a new buffer."""

    def upload(self, array: NDArray[Any]) -> Any: ...

    def layout_of(self, buffer: Any) -> Layout: ...

    def contiguous(self, buffer: Any) -> Any: ...


class QueuedCompiler:
    """See `plugrad_compiler`. It leaves the ops named in `left` to the device's library."""

    def __init__(
        self, device: Device, target: Target, dialect: Dialect, left: Sequence[str] = ()
    ) -> None:
        self._device, self._target, self._dialect, self._left = device, target, dialect, left

    def takes(self, call: Call) -> bool:
        return call.op.name not in self._left and lowering.can_lower(call, self._dialect)

    def compile(self, region: Region) -> Kernel | None:
        inputs, outputs = (
            [region.specs[v] for v in each] for each in (region.inputs, region.outputs)
        )
        return self._with_fallback(regions.of_region(region, self._device), inputs, outputs, False)

    def for_call(self, call: Call, text: str | None = None) -> Any:
        """The kernel of an op with one output, or NotImplemented. `text` stands for its C."""
        if text is None and not lowering.can_lower(call, self._dialect, alone=True):
            return NotImplemented
        formula = regions.of_call(call, text)
        if call.op.name not in lowering.WINDOWS:
            return self.kernel(formula, call.inputs, call.outputs[0])
        return self._with_fallback(formula, call.inputs, call.outputs, True) or NotImplemented

    def kernel(self, formula: Formula, inputs: Sequence[Spec], output: Spec) -> Kernel:
        """A function of buffers that gives one. It raises if a build fails."""
        runs = Memo(partial(self._for_layouts, formula, inputs, [output], True))
        layout_of = self._target.layout_of
        # Most ops have one or two inputs, and a loop over them would add much to a small op's time.
        if len(inputs) == 1:
            return lambda x: runs[layout_of(x),](x)
        if len(inputs) == 2:
            return lambda x, y: runs[layout_of(x), layout_of(y)](x, y)
        return lambda *buffers: runs[tuple(map(layout_of, buffers))](*buffers)

    def _with_fallback(
        self, formula: Formula, inputs: Sequence[Spec], outputs: Sequence[Spec], is_alone: bool
    ) -> Kernel | None:
        def attempt(layouts: tuple[Layout, ...]) -> Kernel | None:
            try:
                return self._for_layouts(formula, inputs, outputs, is_alone, layouts)
            except errors.ResourceExhaustedError:
                raise
            except errors.DeviceError as error:
                failures.warn_once(self._device, error)
                return None

        target, usual = self._target, regions.contiguous(inputs)
        if (plain := attempt(usual)) is None:
            return None

        def on_copies(*buffers: Any) -> Any:
            return plain(*map(target.contiguous, buffers))

        runs = Memo[tuple[Layout, ...], Kernel](lambda layouts: attempt(layouts) or on_copies)
        runs[usual] = plain
        return lambda *buffers: runs[tuple(map(target.layout_of, buffers))](*buffers)

    def _for_layouts(
        self,
        formula: Formula,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        is_alone: bool,
        layouts: Sequence[Layout],
    ) -> Kernel:
        def prepare(dialect: Dialect) -> Kernel:
            # One op's small tasks stay apart, as other ops and shapes have the same ones.
            dialect = replace(dialect, most_serial=0) if is_alone else dialect
            program = regions.program_for(formula, inputs, layouts, dialect)
            with failures.naming_origins(program):
                return self._runner(program, outputs, is_alone, dialect)

        return self._target.in_dialect(prepare)

    def _runner(
        self, program: Program, outputs: Sequence[Spec], is_alone: bool, dialect: Dialect
    ) -> Kernel:
        """Python with a line for each launch. A buffer is dropped after its last use.

        It returns a list, unless the program is one op alone.
        """
        scope: dict[str, Any] = {"__name__": __name__}
        names = {value: f"x{k}" for k, value in enumerate(program.inputs)}
        lines, specs = (
            [f"def run({', '.join(names.values())}):"],
            dict(zip(program.outputs, outputs, strict=False)),
        )

        def name(value: Value) -> str:
            if value not in names:
                own = names[value] = f"x{len(names)}"
                if isinstance(value, Input) and value.array is not None:
                    scope[own] = self._target.upload(value.array)
                else:
                    scope[f"make_{own}"] = self._target.maker(
                        *specs.get(value, (value.shape, value.dtype))
                    )
                    lines.append(f"{own} = make_{own}()")
            return names[value]

        for index, (step, _, dying) in enumerate(program.lifetimes()):
            assert isinstance(step, Launch)
            scope[f"launch{index}"] = self._launcher(step, dialect)
            operands = ", ".join(map(name, step.operands))
            lines += [f"launch{index}({operands})", *(f"del {names[value]}" for value in dying)]
        results = ", ".join(map(name, specs))
        lines.append(f"return {results}" if is_alone else f"return [{results}]")
        exec(compile("\n    ".join(lines), "<plugrad program>", "exec"), scope)
        return scope.pop("run")  # type: ignore[no-any-return]

    def _launcher(self, launch: Launch, dialect: Dialect) -> Kernel:
        most = self._target.most_groups
        rows = launch.rows_per_block(
            most if dialect.threads else min(most, 1 + launch.work // SMALL)
        )
        numbers, listed = [launch.rows, rows], list[int]()
        for task, _ in launch.tasks:
            numbers += [2 + 2 * len(launch.tasks) + len(listed), task.units // launch.rows]
            listed += task.numbers
        held = self._target.upload(np.array([*numbers, *listed], np.int64))
        return self._target.load(
            _source(launch, dialect), launch, -(-launch.rows // rows), dialect, held
        )


def _source(launch: Launch, dialect: Dialect) -> str:
    """The numbers are the rows, the rows of a block, and for each task where its own numbers start
    and its units in a row."""
    memory, functions = dialect.memory, [task.function for task, _ in launch.tasks]
    names = {value: f"b{k}" for k, value in enumerate(launch.operands)}
    parameters = [f"{memory} const long *n", *(f"{memory} void *{name}" for name in names.values())]
    parameters += [f"{memory} long *faults"] * launch.can_fault
    shared = max(function.shared_bytes for function in functions)
    lines = [
        f"{dialect.shared} long shared[{shared // 8}];" * bool(shared),
        f"const long first = {dialect.group} * n[1];",
        "const long last = first + n[1] < n[0] ? first + n[1] : n[0];",
    ]
    for index, (task, operands) in enumerate(launch.tasks):
        own, units = task.function, f"n[{3 + 2 * index}]"
        args = [f"n + n[{2 + 2 * index}]", f"first * {units}", f"last * {units}"]
        args += [f"({memory} {STORED[value.dtype]} *){names[value]}" for value in operands]
        args += ["faults"] * own.can_fault + ["shared"] * bool(own.shared_bytes)
        lines += [
            f"{dialect.barrier};" * bool(index and dialect.threads),
            f"{own.name}({', '.join(args)});",
        ]
    return source_of(functions, dialect) + block(
        f"{dialect.kernel} run({', '.join(parameters)})", *lines
    )
