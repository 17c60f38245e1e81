"""Runs programs for a `KernelCompiler`: a kernel for each launch, and its buffers between."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from plugrad_core.extend import Call, Device, Op, Region, Spec, errors
from plugrad_devices.compiler import failures, launches, lowering, regions, values
from plugrad_devices.compiler.affine import Layout, is_row_major
from plugrad_devices.compiler.deferred import DeferredErrors
from plugrad_devices.compiler.dialect import GROUP_SIZES, KernelSource
from plugrad_devices.compiler.regions import Formula, Kernel
from plugrad_devices.compiler.schedule import Program, schedule
from plugrad_devices.compiler.values import Constant, Input, Value
from plugrad_devices.memo import Memo

if TYPE_CHECKING:
    from plugrad_devices.compiler.kernel_compiler import KernelCompiler

_SLICED = ("SplitV", "Unpack")  # Their formulas give views.


class Queue:
    """The work behind one `KernelCompiler`."""

    def __init__(self, compiler: "KernelCompiler", has_views: bool) -> None:
        self._compiler, self._device, self._has_views = compiler, compiler.device, has_views
        self.faults = DeferredErrors(compiler.device)
        self._built: dict[KernelSource, Any] = {}
        self._copiers = Memo[Spec, Kernel](lambda x: self._alone(lambda _, xs: xs, [x], x, False))
        self._checkers = Memo[tuple[Spec, int, str], Kernel](self._checker)

    def serves(self, op: Op) -> bool:
        return bool(op.expression) or (op.name in lowering.RULES and op.name not in _SLICED)

    def takes(self, call: Call) -> bool:
        return lowering.can_lower(call, self._compiler.dialect)

    def for_region(self, region: Region) -> Kernel | None:
        formula = regions.of_region(region, self._device)
        return self._with_fallback(formula, *regions.specs_of(region), False)

    def for_call(self, call: Call, text: str | None = None) -> Any:
        """The kernel of an op with one output, or NotImplemented. `text` stands for its C."""
        if not lowering.can_lower(call, self._compiler.dialect, text, alone=True):
            return NotImplemented
        formula = regions.of_call(call, text)
        if call.op.name in lowering.WINDOWS:
            return self._with_fallback(formula, call.inputs, call.outputs, True) or NotImplemented
        return self._alone(formula, call.inputs, call.outputs[0], self._has_views)

    def contiguous(self, buffer: Any) -> Any:
        spec = self._device.describe(buffer)
        offset, strides = self._compiler.layout(buffer)
        is_plain = not offset and is_row_major(spec.shape, strides)
        return buffer if is_plain else self._copiers[spec](buffer)

    def check_indices(self, indices: Any, size: int, op: str) -> Any:
        return self._checkers[self._device.describe(indices), size, op](indices)

    def _checker(self, key: tuple[Spec, int, str]) -> Kernel:
        spec, size, op = key
        return self._alone(lambda _, xs: [lowering.checked(op, xs[0], size)], [spec], spec, False)

    def _alone(self, formula: Formula, inputs: Sequence[Spec], output: Spec, views: bool) -> Kernel:
        """A function of buffers that gives one, which `views` lets be a view. A build may raise."""
        runs = Memo(partial(self._for_layouts, formula, inputs, [output], True, views))
        layout = self._compiler.layout
        # Most ops have one or two inputs, and a loop over them would add much to a small op's time.
        if len(inputs) == 1:
            return self._launched(lambda x: runs[layout(x),](x))
        if len(inputs) == 2:
            return self._launched(lambda x, y: runs[layout(x), layout(y)](x, y))
        return self._launched(lambda *buffers: runs[tuple(map(layout, buffers))](*buffers))

    def _with_fallback(
        self, formula: Formula, inputs: Sequence[Spec], outputs: Sequence[Spec], is_alone: bool
    ) -> Kernel | None:
        def attempt(layouts: tuple[Layout, ...]) -> Kernel | None:
            try:
                return self._for_layouts(formula, inputs, outputs, is_alone, False, layouts)
            except errors.ResourceExhaustedError:
                raise
            except errors.DeviceError as error:
                failures.warn_once(self._device, error)
                return None

        runs, layout = regions.by_layouts(attempt, inputs, self.contiguous), self._compiler.layout
        if runs is None:
            return None
        return self._launched(lambda *buffers: runs[tuple(map(layout, buffers))](*buffers))

    def _launched(self, kernel: Kernel) -> Kernel:
        """Direct kernels pass by `Device.launch`, which may set up what ours assume."""
        launch = self._device.launch
        if type(self._device).launch is Device.launch:
            return kernel
        return lambda *buffers: launch(kernel, buffers)

    def _for_layouts(
        self,
        formula: Formula,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        is_alone: bool,
        views: bool,
        layouts: Sequence[Layout],
    ) -> Kernel:
        dialect = self._compiler.dialect
        if is_alone:  # One op's small tasks stay apart, as other ops and shapes have the same ones.
            dialect = replace(dialect, max_serial_work=0)
        for threads in [n for n in GROUP_SIZES if n <= dialect.threads] or [0]:
            dialect = replace(dialect, threads=threads)
            memories, args = regions.placed(inputs, layouts)
            results = formula(dialect, args)
            if views and (viewer := self._viewer(memories, results)):
                return viewer
            program = schedule(memories, results, dialect)
            calls = launches.calls_of(program, dialect, self._compiler.target_groups)
            with failures.naming_origins(program):
                kernels = self._build([call.source for call in calls])
            if all(kernel is not None for kernel in kernels):
                return self._runner(program, calls, kernels, outputs, is_alone)
        raise errors.PluginError(
            f"{type(self._compiler).__name__}.build returned None even for a group of one thread. "
            "It must return the built kernel."
        )

    def _viewer(self, memories: Sequence[Value], results: Sequence[Value]) -> Kernel | None:
        """A kernel that launches nothing, if the result is an input's elements or one number."""
        result = results[0]
        if len(results) > 1 or not result.size:
            return None
        (source, place), view = values.layout(result), self._compiler.view
        shape, layout = result.shape, (place.offset, place.strides)
        if isinstance(source, Constant):
            scalar = self._device.upload(np.array(source.value, source.dtype.dtype))
            constant = view(scalar, shape, layout)
            return lambda *buffers: constant
        if source not in memories:
            return None
        index = memories.index(source)
        return lambda *buffers: view(buffers[index], shape, layout)

    def _build(self, sources: Sequence[KernelSource]) -> list[Any]:
        compiler = self._compiler
        missing = [source for source in dict.fromkeys(sources) if source not in self._built]
        if min(len(missing), compiler.parallel_builds) > 1:
            with ThreadPoolExecutor(compiler.parallel_builds) as pool:
                self._built.update(zip(missing, pool.map(compiler.build, missing), strict=True))
        else:
            self._built.update((source, compiler.build(source)) for source in missing)
        return [self._built[source] for source in sources]

    def _runner(
        self,
        program: Program,
        calls: Sequence[launches.KernelCall],
        kernels: Sequence[Any],
        outputs: Sequence[Spec],
        is_alone: bool,
    ) -> Kernel:
        """Python with a line for each launch. A buffer is dropped after its last use.

        It returns a list, unless the program is one op alone.
        """
        compiler, upload = self._compiler, self._device.upload
        scope: dict[str, Any] = {"__name__": __name__, "allocate": compiler.allocate}
        names = {value: f"x{k}" for k, value in enumerate(program.inputs)}
        lines = [f"def run({', '.join(names.values())}):"]
        specs = dict(zip(program.outputs, outputs, strict=False))

        def name(value: Value) -> str:
            if value not in names:
                own = names[value] = f"x{len(names)}"
                if isinstance(value, Input) and value.array is not None:
                    scope[own] = upload(value.array)
                else:
                    shape, scope[f"type_{own}"] = specs.get(value, (value.shape, value.dtype))
                    lines.append(f"{own} = allocate({tuple(map(int, shape))}, type_{own})")
            return names[value]

        last = {value: call for call in calls for value in call.operands}
        for index, call in enumerate(calls):
            scope[f"launch{index}"] = self._launch_failing if call.can_fault else compiler.launch
            scope[f"kernel{index}"], scope[f"n{index}"] = kernels[index], upload(call.numbers)
            operands = ", ".join([f"n{index}", *map(name, call.operands)])
            lines.append(f"launch{index}(kernel{index}, {call.groups}, ({operands},))")
            dying = [v for v in call.operands if last[v] is call and v not in specs]
            lines += [f"del {names[value]}" for value in dying if not isinstance(value, Input)]
        results = ", ".join(map(name, specs))
        lines.append(f"return {results}" if is_alone else f"return [{results}]")
        exec(compile("\n    ".join(lines), "<plugrad program>", "exec"), scope)
        return scope.pop("run")  # type: ignore[no-any-return]

    def _launch_failing(self, kernel: Any, groups: int, buffers: Sequence[Any]) -> None:
        """Launches a kernel that can fail. It takes the record of faults last."""
        with self.faults.lock:
            self._compiler.launch(kernel, groups, (*buffers, self.faults.record()))
            if not self._compiler.defers_errors:
                self.faults.raise_at_once()
