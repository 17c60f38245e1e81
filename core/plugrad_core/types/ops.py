"""Definitions of ops, gradient rules and kernels: what plugins hand to the registry."""

from __future__ import annotations

import enum
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np

from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import FLOATS, DType, as_dtype
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, PluginError
from plugrad_core.types.samples import Sample, Sampler
from plugrad_core.types.shapes import Spec

Family = Literal["elementwise", "linear", "bilinear", "reduction", "other"]
Trait = Literal[
    "broadcast",  # Its output only repeats the elements of its input.
    "compilable",  # `plugrad_compile` may be offered it whole.
    "correctly_rounded",  # It is elementwise, and gives the float nearest to the exact result.
    "exact",  # Its kernels and formula lose no digits, and its own rule is the true derivative.
    "identity",  # Its outputs are its first inputs, unchanged.
    "random",  # Its input is a key, from which each device may draw numbers of its own.
    "real_formula",  # Its decomposition is for real inputs alone.
    "shape_only",  # Its output does not depend on the elements of its input.
    "vectorizes",  # Accepted, and no longer used.
    # The rest are for the ops behind plugrad's own features.
    "carries_rule",  # Its gradient is the attribute `rule`, which `label` names.
    "draws_key",  # Its only effect is to advance a random stream.
    "holds_graphs",  # Its attributes hold graphs, which decide where its outputs are.
    "moves",  # It runs on the attribute `device`, wherever its input is.
    "reads_variable",  # Its input is the present value of the attribute `variable`.
    "writes_variable",  # Its output becomes the value of the attribute `variable`.
]
_FUNCTIONS = (
    *("normalize", "infer", "decomposition", "samples", "batch", "numpy"),
    *("flops", "bytes_moved"),
)
_TRAIT_ATTRS = {
    "carries_rule": ("rule", "label"),
    "moves": ("device",),
    "reads_variable": ("variable",),
    "writes_variable": ("variable",),
}


class _Required(enum.Enum):
    REQUIRED = "REQUIRED"

    def __repr__(self) -> str:
        return "REQUIRED"


REQUIRED = _Required.REQUIRED
"""In `Op.attrs`, stands in place of the default of an attribute that has none."""


def as_dtypes(dtypes: Any) -> tuple[DType, ...]:
    """One dtype or several, as a tuple."""
    several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    return tuple(map(as_dtype, dtypes if several else [dtypes]))


def _is_domain(domain: Any, count: int) -> bool:
    try:
        pairs = np.array(domain, float)
    except (TypeError, ValueError):
        return False
    return pairs.shape in ((2,), (count, 2)) and all(
        -np.inf < low <= high < np.inf for low, high in pairs.reshape(-1, 2).tolist()
    )


def _describes(texts: Any, attrs: Mapping[str, Any]) -> bool:
    return isinstance(texts, Mapping) and all(
        name in attrs and isinstance(text, str) for name, text in texts.items()
    )


def _traits_problem(op: Op) -> str | None:
    for trait in sorted(op.traits):
        if trait not in get_args(Trait):
            return f"traits must be among {get_args(Trait)}, unlike {trait!r}"
        if missing := [name for name in _TRAIT_ATTRS.get(trait, ()) if name not in op.attrs]:
            return f"the trait {trait!r} needs an attribute {missing[0]!r}"
    return None


def _sizes_problem(op: Op) -> str | None:
    if not isinstance(op.sizes, Mapping | None):
        return f"sizes must map names to functions or to pairs (m, n), not {op.sizes!r:.60}"
    for name, size in (op.sizes or {}).items():
        if not (isinstance(name, str) and re.fullmatch("(?!small$|large$)[a-z][a-z0-9]*", name)):
            return f"a size's name has only a-z and digits, and is not small or large: {name!r}"
        is_pair = isinstance(size, tuple) and [type(n) is int and n > 0 for n in size] == [True] * 2
        if not (is_pair or callable(size)):
            return f"the size {name!r} must be a function or a pair (m, n), not {size!r:.60}"
    return None


def _numpy_problem(op: Op) -> str | None:
    if isinstance(op.numpy, np.ufunc):
        if op.numpy.nout > 1:
            return "`numpy` is for an op with one output. For several, use `numpy_op` or `kernel`"
        if op.numpy.nin != len(op.inputs) or op.variadic:
            return f"`numpy` takes {op.numpy.nin} inputs, and the op has {list(op.inputs)}"
    elif op.numpy and not op.variadic:
        try:
            with suppress(ValueError):  # Some functions in C do not tell.
                inspect.signature(op.numpy, follow_wrapped=False).bind(*op.inputs, **op.attrs)
        except TypeError as error:
            return f"`numpy` must take the inputs and attributes, and at most `out=None`: {error}"
    return None


def _expression_problem(op: Op) -> str | None:
    if op.expression is None:
        return None
    texts = op.expression if isinstance(op.expression, Mapping) else {"biuf": op.expression}
    if not all(set(str(kinds)) <= set("biuf") and isinstance(c, str) for kinds, c in texts.items()):
        return "expression must be C as a string, or a dict of such for the kinds b, i, u, f"
    if op.variadic:
        return f"`expression` is for named inputs, unlike {op.inputs[-1]!r}"
    for text in texts.values():
        if not text.rstrip().endswith(";") and (why := _why_no_expression(text)):
            return f"{text!r} is not one C expression: {why}"
    return None


def _why_no_expression(text: str) -> str | None:
    """Finds text that would reach beyond the parentheses that it is put in."""
    depth = 0
    for mark in re.findall(r"[(),]", text):
        depth += {"(": 1, ")": -1, ",": 0}[mark]
        if depth < 0:
            break
        if mark == "," and not depth:  # C would drop all before it.
            return "it has a comma outside a call"
    if foreign := re.search(r"[^\w\s.,()+\-*/%<>=!&|^~?:]|/[/*]|<%|%[>:]|\?\?", text, re.ASCII):
        return f"it has {foreign[0]!r}"
    if depth:
        return "its parentheses do not pair up"
    return None if text.strip() else "it is empty"


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """All there is to know about an op. Calling it runs the op registered under its name.

    Attributes:
        name: An identifier; TensorFlow's raw-op name where the meaning is the same.
        inputs: The tensor arguments' names. A last name such as `"*values"` takes any number.
        attrs: The other arguments, each with its default or `REQUIRED`.
        family: `"elementwise"`: each output element depends on the matching elements of the
            broadcast inputs. `"linear"`: linear in all its float inputs together. `"bilinear"`:
            linear in each of two. `"reduction"`: reduces its one input over the attribute
            `axis`, perhaps with `keep_dims`. Else `"other"`.
        dtypes: What the inputs may be. They all have the same dtype, except for `own_dtype`.
        own_dtype: Inputs whose dtype is their own affair, such as indices. `infer` checks them.
        normalize: `normalize(*specs, **attrs)` returns the attributes that it rewrites into the
            one form that `infer`, kernels and rules see. It must accept its own result.
        infer: `infer(*specs, **attrs)` checks the arguments and returns the output's `Spec`, or
            a list for several outputs. By default the family decides; outside the elementwise
            and reduction families, the output is like the first input.
        decomposition: `decomposition(*tensors, **attrs)` computes the op from other ops.
        samples: `samples(sampler)` lists `Sample` calls. By default the inputs are drawn from
            `domain`, and the attributes keep their defaults.
        domain: The `(low, high)` of the default samples, or one pair for each input.
        batch: `batch(inputs, batched, **attrs)` runs the op once for a whole batch. Inputs
            flagged in `batched` have an extra first axis, and so must each output.
        stateful: Two calls with equal arguments may differ, or a call has an effect.
        data_dependent: Output shapes depend on values. `infer` gives None for those sizes.
        on_host: On a device with no kernel the op runs on the host, and that is no fallback.
        numpy: For an elementwise op, `numpy(*arrays, **attrs)` computes it: on the CPU, and as the
            reference of `plugrad check`. Half precision arrives as float32.
        expression: For an elementwise op, its C: for OpenCL, CUDA and fused kernels. A mapping
            gives it by the `kind` of the inputs' dtype, as in `{"f": ..., "iu": ...}`.
        traits: What else tapes, transforms and compilers may rely on. See `Trait`.
        sizes: Calls from real models to benchmark, by name: a function from a sampler to one
            `Sample`, or the `(m, n)` at which to draw the first sample. Elementwise ops and
            reductions have a default.
        flops: `flops(call)` counts the arithmetic of a `Call`, with a multiply-add as two. By
            default it is one for each element of an elementwise op's output or a reduction's
            input, else the sum over the decomposition, else unknown.
        bytes_moved: `bytes_moved(call)` is the least that a `Call` reads and writes. By default
            that is each input and each output once.
        doc: One line for the op reference.
        attr_docs: For the authors of kernels, a line on each attribute as `normalize` leaves it.
    """

    name: str
    inputs: Sequence[str] = ("x",)
    _: KW_ONLY
    attrs: Mapping[str, Any] = field(default_factory=dict)
    family: Family = "other"
    dtypes: Collection[DType] = FLOATS
    own_dtype: Collection[str] = ()
    normalize: Callable[..., Mapping[str, Any]] | None = None
    infer: Callable[..., Spec | Sequence[Spec]] | None = None
    decomposition: Callable[..., Any] | None = None
    samples: Callable[[Sampler], Iterable[Sample]] | None = None
    domain: tuple[float, float] | Sequence[tuple[float, float]] = (-2.0, 2.0)
    batch: Callable[..., Any] | None = None
    stateful: bool = False
    data_dependent: bool = False
    on_host: bool = False
    doc: str = ""
    numpy: Callable[..., Any] | None = None
    expression: str | Mapping[str, str] | None = None
    traits: Collection[Trait] = frozenset()
    sizes: Mapping[str, tuple[int, int] | Callable[[Sampler], Sample]] | None = None
    flops: Callable[[Call], float] | None = None
    bytes_moved: Callable[[Call], float] | None = None
    attr_docs: Mapping[str, str] = field(default_factory=dict)

    _call: ClassVar[Callable[[str, Sequence[Any], Mapping[str, Any]], Any]]  # From the frontend.

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise InvalidArgumentError(f"An op's name must be an identifier, not {self.name!r}.")
        if isinstance(self.inputs, str):
            raise ArgumentTypeError(f"{self.name}: inputs must be a list of names, not a string.")
        object.__setattr__(self, "inputs", tuple(self.inputs))
        object.__setattr__(self, "dtypes", as_dtypes(self.dtypes))
        if isinstance(self.own_dtype, str):
            object.__setattr__(self, "own_dtype", (self.own_dtype,))
        traits = [self.traits] if isinstance(self.traits, str) else self.traits
        is_listed = isinstance(traits, Collection) and not isinstance(traits, Mapping)
        if not (is_listed and all(isinstance(each, str) for each in traits)):
            raise ArgumentTypeError(f"{self.name}: traits must be a list of names, not {traits!r}.")
        implied = ["compilable"] if self.expression else []
        object.__setattr__(self, "traits", frozenset([*traits, *implied]))
        if not isinstance(self.attrs, Mapping):
            raise ArgumentTypeError(
                f"{self.name}: attrs must map each name to its default or to REQUIRED, "
                f"not {self.attrs!r}."
            )
        for what in _FUNCTIONS:
            if not ((value := getattr(self, what)) is None or callable(value)):
                raise ArgumentTypeError(f"{self.name}: {what} must be a function, not {value!r}.")
        names = [*self.inputs[:-1], *self.input_names[-1:], *self.attrs]
        problem = None
        if self.family not in get_args(Family):
            problem = f"family must be one of {get_args(Family)}, not {self.family!r}"
        elif not all(map(str.isidentifier, names)) or len({*names, "name"}) <= len(names):
            problem = f"inputs and attributes need distinct identifiers other than 'name': {names}"
        elif not set(self.own_dtype) <= set(self.input_names):
            problem = f"own_dtype {list(self.own_dtype)} must name inputs"
        elif not _describes(self.attr_docs, self.attrs):
            problem = f"attr_docs must map some of the attributes {list(self.attrs)} to strings"
        elif self.family == "reduction" and (len(self.inputs) != 1 or "axis" not in self.attrs):
            problem = "a reduction has one input and an attribute 'axis'"
        elif self.infer is None and not self.inputs:
            problem = "an op without inputs needs an `infer` function"
        elif self.infer is None and self.data_dependent:
            problem = "a data-dependent op needs an `infer` function that gives None for some sizes"
        elif (self.numpy or self.expression) and (self.family != "elementwise" or self.stateful):
            problem = "`numpy` and `expression` are for family='elementwise', with no state"
        elif not self.dtypes:
            problem = "dtypes is empty"
        elif not _is_domain(self.domain, len(self.inputs)):
            problem = (
                "domain must be (low, high), finite and in that order, or such a pair for each "
                f"input: {self.domain!r}"
            )
        for check in (_traits_problem, _numpy_problem, _expression_problem, _sizes_problem):
            problem = problem or check(self)
        if problem:
            raise InvalidArgumentError(f"{self.name}: {problem}.")

    @property
    def input_names(self) -> tuple[str, ...]:
        """`inputs` without the star."""
        return tuple(name.removeprefix("*") for name in self.inputs)

    @property
    def variadic(self) -> bool:
        """Whether the last input takes any number of tensors."""
        return bool(self.inputs) and self.inputs[-1].startswith("*")

    def input_name(self, index: int) -> str:
        """The name of the input that the tensor at `index` belongs to."""
        return self.inputs[min(index, len(self.inputs) - 1)].removeprefix("*")

    def expression_for(self, dtype: DType) -> str | None:
        """The op's C for inputs of `dtype`, if it has any. It has none for complex numbers."""
        if not isinstance(self.expression, Mapping):
            return None if dtype.is_complex else self.expression
        return next((text for kinds, text in self.expression.items() if dtype.kind in kinds), None)

    def _decomposes(self, dtypes: Iterable[DType]) -> bool:
        """Whether it has a decomposition for inputs of `dtypes`."""
        is_barred = "real_formula" in self.traits and any(dtype.is_complex for dtype in dtypes)
        return self.decomposition is not None and not is_barred

    def draw_samples(self, sampler: Sampler) -> list[Sample]:
        """The op's own samples, or else the default ones, in the sampler's dtype."""
        if self.samples is not None:
            drawn = self.samples(sampler)
            listed = list(drawn) if isinstance(drawn, Iterable) else None
            if listed is None or not all(isinstance(each, Sample) for each in listed):
                raise PluginError(
                    f"{self.name}: `samples` must return a list of Sample, as in "
                    f"`lambda s: [Sample(s.values(s.m, s.n))]`, not {drawn!r:.80}."
                )
            return [found for each in listed if (found := self._in_dtype(each, sampler.dtype))]
        if any(default is REQUIRED for default in self.attrs.values()) or self.own_dtype:
            return []
        count = len(self.inputs) + self.variadic
        pairs = np.broadcast_to(self.domain, (len(self.inputs), 2)).tolist()
        m, n = sampler.m, sampler.n
        layouts: list[list[tuple[int, ...]]] = [[(m, n)] * count]
        if self.family == "elementwise":
            layouts.append([()] * count)
            if count > 1:
                layouts += [[(m, 1), *[(n,)] * (count - 1)], [(m, n), *[()] * (count - 1)]]
        if self.variadic:  # A function that is written for two may well be wrong for a third.
            layouts.append([(m, n)] * (count + 1))
        return [
            Sample(
                *(
                    sampler.values(*shape, low=low, high=high)
                    for shape, (low, high) in zip(shapes, pairs + pairs[-1:] * 2, strict=False)
                )
            )
            for shapes in layouts
        ]

    def _in_dtype(self, sample: Sample, dtype: DType) -> Sample | None:
        """A literal, or `np.eye` added to a draw, would have every case run in float64."""
        inputs = [np.asarray(x) for x in sample.inputs]
        for index, x in enumerate(inputs if self.inputs else ()):
            if self.input_name(index) not in self.own_dtype and x.dtype != dtype.dtype:
                if x.dtype.kind == "c" and not dtype.is_complex:
                    return None
                with np.errstate(all="ignore"):
                    inputs[index] = cast = x.astype(dtype.dtype)
                kept = np.isfinite(cast) == np.isfinite(x) if dtype.kind in "fc" else cast == x
                if not kept.all():
                    return None
        return Sample(*inputs, **sample.attrs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Op._call(self.name, args, kwargs)

    def __repr__(self) -> str:
        return f"<Op {self.name}>"


Reads = Collection[str] | Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Rule:
    """A gradient function, `function(op, *upstream)`, with what it reads of the forward call.

    `reads` lists input names, `"inputs"` for all of them, and `"outputs"`. A mapping gives a list
    for each input's gradient, and the function must then skip those that `op.needs` rules out.
    The tape drops the values of the rest; their shapes and dtypes remain. None keeps everything.

    With `in_float32`, a call in half precision reaches the function as a call in float32, and its
    results are rounded once. If it reads the outputs, they are computed again from the inputs.

    `joint(ops, upstreams)` is for an op that takes a part of its first input. It gives the sum
    of that input's gradients for several calls at once, so that none costs the input's size.

    With `holomorphic`, the function is written as for real numbers. In a complex call its upstream
    gradients and its results are conjugated, which gives the gradient of a holomorphic op.
    """

    function: Callable[..., Any]
    reads: Reads | None = None
    _: KW_ONLY
    in_float32: bool = False
    joint: Callable[..., Any] | None = None
    holomorphic: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ArgumentTypeError(f"A gradient rule must be callable, not {self.function!r}.")
        if isinstance(self.function, Op):  # It would be handed the record as a tensor.
            raise ArgumentTypeError(
                f"A gradient rule is a function `rule(op, *upstream)`, not {self.function!r}. "
                "Call that op from one."
            )
        if isinstance(self.reads, str):
            object.__setattr__(self, "reads", (self.reads,))


class Gradient(NamedTuple):
    """How an op is differentiated, and which plugin says so."""

    state: Literal["rule", "non-differentiable", "decomposition", "missing"]
    rule: Rule | None = None
    plugin: str = ""

    @staticmethod
    def of(rule: Rule | None, plugin: str) -> Gradient:
        """For a plugin's entry, which is None if it marks the op as not differentiable."""
        return Gradient("rule" if rule else "non-differentiable", rule, plugin)


@dataclass(frozen=True)
class Call:
    """Everything about a call but its values: what a `PreparedKernel` is prepared for."""

    op: Op
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    attrs: Mapping[str, Any]
    device: Device


@dataclass(frozen=True)
class PreparedKernel:
    """A kernel that does its thinking once for each signature.

    `prepare(call)` returns a function of the input buffers alone, or `NotImplemented`.
    If `direct`, only its first call goes through `Device.launch` and has its result checked, and
    it may not decline later ones. That saves a few microseconds a call.
    """

    prepare: Callable[[Call], Any]
    direct: bool = False


Kernel = Callable[..., Any] | PreparedKernel
