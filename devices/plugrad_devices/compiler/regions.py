"""Lowers a region, or one call, for inputs that lie in memory in a given way."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from plugrad_core.extend import CONTROL_FLOW, Call, Device, Region, Spec, dtypes
from plugrad_devices.compiler import lowering, values
from plugrad_devices.compiler.affine import Affine, Layout, row_major
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.formulas import apply
from plugrad_devices.compiler.schedule import Program, schedule
from plugrad_devices.compiler.values import Constant, Control, Input, Result, Value
from plugrad_devices.memo import Memo

Formula = Callable[[Dialect, Sequence[Value]], Sequence[Value]]
"""Gives the outputs for the inputs."""

Kernel = Callable[..., Any]


def program_for(
    formula: Formula,
    specs: Sequence[Spec],
    layouts: Sequence[Layout],
    dialect: Dialect,
    changing: Collection[int] = (),
) -> Program:
    """Of a loop's body, the inputs at the places `changing` differ from round to round."""
    inputs, views = placed(specs, layouts)
    return schedule(inputs, formula(dialect, views), dialect, [inputs[i] for i in changing])


def placed(specs: Sequence[Spec], layouts: Sequence[Layout]) -> tuple[list[Value], list[Value]]:
    """The memory of each input, and the view of it that holds its elements."""
    inputs, views = list[Value](), []
    for (shape, dtype), (offset, strides) in zip(specs, layouts, strict=True):
        inputs.append(Input((max(Affine(offset, strides).bounds(shape)[1] + 1, 0),), dtype))
        views.append(values.view(inputs[-1], shape, strides, offset))
    return inputs, views


def by_layouts(
    prepare: Callable[[tuple[Layout, ...]], Kernel | None],
    inputs: Sequence[Spec],
    copy: Callable[[Any], Any],
) -> Memo[tuple[Layout, ...], Kernel] | None:
    """A kernel for each way in which inputs lie, or None if that for contiguous ones fails.

    Where `prepare` fails for another, the inputs are made contiguous by `copy`.
    """
    usual = contiguous(inputs)
    if (plain := prepare(usual)) is None:
        return None

    def for_layouts(layouts: tuple[Layout, ...]) -> Kernel:
        if layouts == usual:
            return plain
        return prepare(layouts) or (lambda *buffers: plain(*map(copy, buffers)))

    return Memo(for_layouts)


def contiguous(specs: Sequence[Spec]) -> tuple[Layout, ...]:
    return tuple([Affine(0, row_major(spec.shape)) for spec in specs])


def of_call(call: Call, text: str | None = None) -> Formula:
    """With `text`, that stands for the op's C."""
    return lambda dialect, inputs: lowering.lower(call, dialect, inputs, text)


def specs_of(region: Region) -> tuple[list[Spec], list[Spec]]:
    """Those of its inputs, and those of its outputs."""
    return [region.specs[v] for v in region.inputs], [region.specs[v] for v in region.outputs]


def of_region(region: Region, device: Device, skipped: Sequence[int] = ()) -> Formula:
    """It leaves out the outputs at the places `skipped`."""

    def formula(dialect: Dialect, inputs: Sequence[Value]) -> list[Value]:
        known = dict(zip(region.inputs, inputs, strict=True))
        for value, array in region.constants.items():
            shape, dtype = region.specs[value]
            known[value] = (
                Input(shape, dtype, array=array)
                if shape
                else Constant((), dtype, value=array.item())
            )
        for op, taken, made, attrs in region.nodes:
            specs = [tuple([region.specs[value] for value in each]) for each in (taken, made)]
            call, args = Call(op, specs[0], specs[1], attrs, device), [known[v] for v in taken]
            lower = _control if op.name in CONTROL_FLOW else lowering.lower
            known.update(zip(made, lower(call, dialect, args), strict=True))
        return [known[v] for place, v in enumerate(region.outputs) if place not in skipped]

    return formula


def _control(call: Call, dialect: Dialect, args: Sequence[Value]) -> Sequence[Value]:
    """The graphs among its attributes are regions. A carry that never changes is `constant`."""
    attrs, bodies = call.attrs, []
    for region in attrs.get("branches") or [attrs["body"]]:
        specs = [region.specs[value] for value in region.inputs]
        constant = [
            i for i in range(attrs.get("carries", 0)) if region.inputs[i] == region.outputs[i]
        ]
        formula = of_region(region, call.device, constant)
        changing = {*range(attrs.get("carries", 0) + attrs.get("scanned", 0))} - {*constant}
        bodies.append(program_for(formula, specs, contiguous(specs), dialect, changing))
    if call.op.name == "Cond":  # Its last argument is the number of the branch.
        last = values.full((), len(bodies) - 1, dtypes.int64)
        args = [*args, apply("x < 0 || x > y ? y : x", args[0], last, dtype=dtypes.int32)]
    buffers = tuple([values.flat(x) if x.size else Input(x.shape, x.dtype) for x in args])
    control = Control(
        (), call.inputs[0].dtype if args else call.outputs[0].dtype, buffers, call.op.name
    )
    control.attrs = {**attrs, "bodies": bodies, "constant": constant}
    made = {
        i: Result(*spec, (control,)) for i, spec in enumerate(call.outputs) if i not in constant
    }
    control.results = [*made.values()]
    outputs = [made.get(i) or args[i] for i in range(len(call.outputs))]
    return [x if x.size else values.full(x.shape, 0, x.dtype) for x in outputs]
