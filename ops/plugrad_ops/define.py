"""The constructors with which the built-in ops are defined, and the checks of their arguments."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from plugrad_core.extend import Op, Plugin, Record, Spec, Tensor, as_int, dtypes, errors

plugin = Plugin()

PRIMITIVES: list[str] = []
"""The ops that a device must have. The others decompose into these."""

Function = Callable[..., Any]
REAL = (*dtypes.EVERY_INTEGER, *dtypes.FLOATS)
SIGNED = tuple(dtype for dtype in REAL if not dtype.is_unsigned)
INEXACT = (*dtypes.COMPLEX, *dtypes.FLOATS)
NUMERIC = (*dtypes.COMPLEX, *REAL)
EVERY_DTYPE = dtypes.EVERY_DTYPE
BUT_STRINGS = tuple(dtype for dtype in EVERY_DTYPE if dtype is not dtypes.string)
INDEX_DTYPES = (dtypes.int32, dtypes.int64)
ANY, POSITIVE = (-2.0, 2.0), (0.3, 2.5)  # Domains for samples.


def parse(heading: str) -> tuple[str, list[str], str]:
    """An op's name, its inputs and its one line of documentation."""
    call, _, doc = heading.partition("): ")
    name, _, inputs = call.partition("(")
    return name, inputs.replace(",", " ").split(), doc


def define(
    heading: str,
    *,
    gradient: Function | None = None,
    reads: Sequence[str] | Mapping[str, Sequence[str]] = (),
    wide: bool = False,
    joint: Function | None = None,
    holomorphic: bool = False,
    differentiable: bool = True,
    primitive: bool = False,
    traits: Sequence[Any] = (),
    **fields: Any,
) -> None:
    """Register an op with its gradient. `heading` is as in "Mul(x, y): The product."

    `reads`, `joint` and `holomorphic` are the rule's, and `wide` is its `in_float32`. Compilers
    are offered the ops that are primitives, decompose into them, or vanish from a trace.
    """
    vanishes = "identity" in traits and "moves" not in traits and not fields.get("stateful")
    lowers = primitive or vanishes or fields.get("decomposition") is not None
    traits = ["exact", *traits, *["compilable"] * lowers]
    name, inputs, doc = parse(heading)
    if texts := fields.get("attr_docs"):  # A family's may be for more attributes than this op has.
        fields["attr_docs"] = {key: texts[key] for key in fields["attrs"]}
    plugin.add_op(Op(name, inputs, doc=doc, traits=traits, **fields))
    if gradient is not None:
        how: dict[str, Any] = {"in_float32": wide, "joint": joint, "holomorphic": holomorphic}
        plugin.gradient(name, reads=reads, **how)(gradient)
    elif not differentiable:
        plugin.no_gradient(name)
    if primitive:
        PRIMITIVES.append(name)


def elementwise(
    heading: str,
    numpy: Function,
    expression: str | Mapping[str, str],
    *vjps: Function | None,
    formula: Function | None = None,
    selects: bool = False,
    holomorphic: bool = True,
    algebraic: bool = False,
    **fields: Any,
) -> None:
    """Register an elementwise op. It has a `formula` in other ops, unless it is a `primitive`.

    There is one of `vjps` for each input, or none at all if the op is not differentiable. A VJP
    takes the upstream gradient, then by name whatever it reads: inputs, attributes, or `out`.
    The tape keeps just those. Half precision is computed in float32, unless the VJPs read
    nothing, or each only `selects` or changes a sign. The VJPs of a `holomorphic` op are written
    as for real numbers, and serve complex ones too. The formula does only if it is `algebraic`.
    """
    name, names, _ = parse(heading)
    if (formula is None) != fields.get("primitive", False):
        raise errors.PluginError(f"{name} needs either a formula or primitive=True.")
    taken = [_parameters(vjp)[1:] if vjp else () for vjp in vjps]
    reads = {
        name: ["outputs" if each == "out" else each for each in read if each in (*names, "out")]
        for name, read in zip(names, taken, strict=False)
    }
    slots = [*names, "out", *fields.get("attrs", ())]
    bound = [
        _reading(vjp, [*map(slots.index, read)]) for vjp, read in zip(vjps, taken, strict=True)
    ]

    if formula and not algebraic and dtypes.complex64 in fields.get("dtypes", ()):
        fields["traits"] = [*fields.get("traits", ()), "real_formula"]
    has_attrs, count = "attrs" in fields, len(bound)

    def gradient(op: Record, g: Tensor) -> tuple[Tensor | None, ...]:
        values = tuple(op.inputs) + tuple(op.outputs)  # Cheaper than unpacking them.
        if has_attrs:
            values += tuple(op.attrs.values())
        if count == 1:
            return (bound[0](g, values),)
        if count == 2:  # Unrolled, as these two are most of a backward pass.
            first, second = op.needs
            return bound[0](g, values) if first else None, bound[1](g, values) if second else None
        return tuple([vjp(g, values) if need else None for vjp, need in zip(bound, op.needs)])  # noqa: B905

    define(
        heading,
        family="elementwise",
        gradient=gradient if vjps else None,
        reads=reads,
        wide=any(taken) and not selects,
        holomorphic=holomorphic and any(taken) and not selects,
        differentiable=bool(vjps),
        decomposition=formula,
        numpy=numpy,
        expression=expression,
        **fields,
    )


def _parameters(function: Function) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _reading(vjp: Function | None, slots: Sequence[int]) -> Function:
    if vjp is None:
        return lambda g, values: None
    if not slots:
        return lambda g, values: vjp(g)
    if len(slots) == 1:
        (slot,) = slots
        return lambda g, values: vjp(g, values[slot])
    pick = itemgetter(*slots)
    return lambda g, values: vjp(g, *pick(values))


def complex_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """The narrowest complex dtype that holds the float or complex `dtype`."""
    return dtypes.complex128 if dtype.real_dtype is dtypes.float64 else dtypes.complex64


def real_spec(x: Spec) -> Spec:
    return Spec(x.shape, x.dtype.real_dtype)


def require(condition: object, problem: str) -> None:
    """Refuse an op's arguments. The dispatcher adds the op's name and its inputs' shapes."""
    if not condition:
        raise errors.InvalidArgumentError(problem)


def require_dtype(spec: Spec, allowed: Sequence[dtypes.DType], what: str) -> None:
    if spec.dtype not in allowed:
        raise errors.ArgumentTypeError(
            f"{what} must be {' or '.join(map(str, allowed))}, not {spec.dtype}."
        )


def as_flags(*specs: Spec, **attrs: Any) -> dict[str, bool]:
    """The `normalize` function of an op whose attributes are all bools."""
    return {name: bool(flag) for name, flag in attrs.items()}


def as_integers(*specs: Spec, **attrs: Any) -> dict[str, int]:
    """The `normalize` function of an op whose attributes are all ints."""
    return {name: as_int(value, name) for name, value in attrs.items()}
