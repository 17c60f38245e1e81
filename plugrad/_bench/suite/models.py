"""A user's model, from an ONNX file or a Python function, and the op calls that it makes."""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib import import_module, util
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import plugrad as pg
from plugrad.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from plugrad.extend import Sampler

from .calls import OpCall, given_attrs, in_words
from .costs import Trace
from .shapes import Input, parse_shapes

Loaded = tuple[Callable[..., Any], list[Any]]
"""A callable and its inputs."""


@dataclass(frozen=True)
class Model:
    """What `--model` and `--shape` say, and `--dtype` if it is given."""

    path: str
    shapes: str = ""
    dtype: str = ""

    @property
    def is_onnx(self) -> bool:
        return not re.fullmatch(r".+:[^\W\d][\w.]*", self.path) or self.path.endswith(".onnx")

    @property
    def name(self) -> str:
        name = Path(self.path).stem if self.is_onnx else self.path.rpartition(":")[2]
        return re.sub(r"\W", "_", name, flags=re.ASCII)[:60]

    def load(self) -> Loaded:
        """On the current device."""
        function, inputs = (_load_onnx if self.is_onnx else _load_function)(self)
        is_array = (np.ndarray, np.generic)
        return function, pg.nest.map_structure(
            lambda x: pg.constant(x) if isinstance(x, is_array) else x, [*inputs]
        )

    def identity(self) -> str:
        """Another file is other work. A function may change, since that is what is tracked."""
        if not self.is_onnx:
            return ""
        with Path(self.path).open("rb") as file:
            return f" from the file {hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"


def _drawn(sampler: Sampler, dtype: Any, shape: Sequence[int]) -> NDArray[Any]:
    """Ones are valid as tokens, as classes and as a mask."""
    sampler.dtype = pg.as_dtype(dtype)
    if sampler.dtype.kind in "fc":
        return np.asarray(sampler.values(*shape, low=0, high=1))
    return np.ones(shape, sampler.dtype.dtype)


def _load_onnx(model: Model) -> Loaded:
    if Path(model.path).suffix and not Path(model.path).exists():
        raise NotFoundError("the file does not exist.")
    if not Path(model.path).is_file() or model.path.endswith(".py"):
        raise NotFoundError("give an ONNX file, FILE.py:FUNCTION or MODULE:FUNCTION.")
    if model.dtype:
        raise InvalidArgumentError("--dtype would be ignored: an ONNX file has its own dtypes.")
    try:
        importer = import_module("plugrad_onnx")
    except ImportError as error:
        raise FailedPreconditionError(
            f"an ONNX file needs plugrad-onnx ({error}). From the root of plugrad's checkout, "
            "`pip install ./plugins/plugrad-onnx`."
        ) from error
    loaded, sampler = importer.load(model.path), Sampler()
    declared = loaded.input_specs
    if others := [name for name in loaded.input_names if name not in declared]:
        raise InvalidArgumentError(f"the input {others[0]!r} is no tensor, so none can be drawn.")
    given = parse_shapes(model.shapes)
    if sum(not each.name for each in given) not in (0, len(declared)):
        raise InvalidArgumentError(f"--shape must name inputs, or give all of {[*declared]}.")
    in_order = iter(declared)
    by_name = {each.name or next(in_order): each for each in given}
    axes = {n for _, sizes in declared.values() for n in sizes or () if isinstance(n, str) and n}
    for name, each in by_name.items():
        if name not in declared and not (name in axes and len(each.shape) == 1):
            raise InvalidArgumentError(
                f"--shape takes a shape for the inputs {[*declared]}, or a size for the axes "
                f"{sorted(axes)}, unlike {name!r}."
            )
    sizes_of_axes = {name: each.shape[0] for name, each in by_name.items() if name not in declared}
    inputs = []
    for name, (dtype, sizes) in declared.items():
        known: Any = [sizes_of_axes.get(n, n) for n in ([None] if sizes is None else sizes)]
        each = by_name.get(name) or Input(name, "", tuple(known))
        if not all(isinstance(n, int) for n in each.shape):
            raise InvalidArgumentError(
                f"the input {name!r} has the open shape {sizes}. Give sizes with --shape, for an "
                f"input as in {name}=8x128, or for a named axis as in batch=8."
            )
        if any(sizes_of_axes.get(n, m) != m for n, m in zip(sizes or (), each.shape, strict=False)):
            raise InvalidArgumentError(f"--shape gives two sizes for an axis of {name!r}.")
        inputs.append(_drawn(sampler, each.dtype or dtype, each.shape))
    return loaded, inputs


def _imported(path: str) -> Any:
    where, _, name = path.rpartition(":")
    file = Path(where).resolve() if where.endswith(".py") else None
    if file and not file.exists():
        raise NotFoundError("the file does not exist.")
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    if file is None:
        module = import_module(where)
    else:
        spec: Any = util.spec_from_file_location(f"_model_{file.stem}", file)
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return reduce(getattr, name.split("."), module)


def _load_function(model: Model) -> Loaded:
    function, given, sampler = _imported(model.path), parse_shapes(model.shapes), Sampler()
    if any(each.name for each in given):
        raise InvalidArgumentError("a function's inputs go in order, with no names.")
    inputs = [_drawn(sampler, x.dtype or model.dtype or "float32", x.shape) for x in given]
    signature = inspect.signature(function)
    told = {"dtype": model.dtype} if model.dtype and "dtype" in signature.parameters else {}
    if model.dtype and not told and all(each.dtype for each in given):
        raise InvalidArgumentError(
            "--dtype would be ignored: the function has no parameter `dtype`, and no input "
            "takes it."
        )
    takes_any = any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
    made: Any = function(**told) if _accepts(function, [], told) and not takes_any else None
    if isinstance(made, tuple) and len(made) == 2 and callable(made[0]):
        if given:
            raise InvalidArgumentError("--shape would be ignored: the function gives its inputs.")
        return made[0], [*made[1]] if isinstance(made[1], list | tuple) else [made[1]]
    function, told = (made, {}) if callable(made) else (function, told)
    if not _accepts(function, inputs, told):
        raise InvalidArgumentError(
            f"it takes {inspect.signature(function)}, and --shape gives {len(inputs)} inputs."
        )
    return lambda *inputs: function(*inputs, **told), inputs


def _accepts(function: Callable[..., Any], inputs: Sequence[Any], named: Any) -> bool:
    try:
        inspect.signature(function).bind(*inputs, **named)
    except TypeError:
        return False
    return True


def floats_in(values: Any) -> list[Any]:
    return [x for x in pg.nest.flatten(values) if pg.is_tensor(x) and x.dtype.is_floating]


def gradients(function: Callable[..., Any], inputs: Sequence[Any], by_inputs: bool) -> list[Any]:
    """Those of the sum of a model's outputs, for its variables, or else for its float inputs."""
    with pg.GradientTape() as tape:
        tape.watch(sources := floats_in(inputs) if by_inputs else [])
        targets = floats_in(function(*inputs))
    return [*tape.gradient(targets, sources or [*tape.watched_variables()])]


@dataclass
class Survey:
    """What one call of a model did. It `learns` if its outputs have a gradient."""

    inputs: list[Any]
    calls: list[tuple[OpCall, int]]
    by_inputs: bool
    learns: bool


def survey(model: Model) -> Survey:
    """Runs the model on the current device, and keeps the arguments of each distinct call."""
    function, inputs = model.load()
    function(*inputs)  # Layers make their variables in their first call.
    results = floats_in((trace := Trace(runs=True)).of(lambda: function(*inputs)))
    followed = {
        outputs[0]._id
        for plan, _, outputs in trace.steps
        if "reads_variable" in plan.op.traits and plan.attrs["variable"].deref().trainable
    }
    by_inputs = not followed
    followed = followed or {x._id for x in floats_in(inputs)}
    found: dict[str, tuple[OpCall, int]] = {}
    for plan, taken, outputs in trace.steps:
        gives_floats = any(y.dtype.is_floating for y in outputs)
        needs = [gives_floats and x._id in followed and x.dtype.is_floating for x in taken]
        if any(needs) and plan.definitions.gradient(plan.op.name).state != "non-differentiable":
            followed.update(y._id for y in outputs)
        if plan.op.stateful or "identity" in plan.op.traits:
            continue
        key = f"{plan.op.name}{[each.spec for each in plan.inputs]}{in_words(plan.attrs)}"
        call, count = found.get(key) or (_op_call(plan, taken), 0)
        call.needs = [a or b for a, b in zip(call.needs, needs, strict=True)]
        found[key] = call, count + 1
    if not found:
        raise InvalidArgumentError("it runs no op.")
    tensors = [x for x in pg.nest.flatten(inputs) if pg.is_tensor(x)]
    return Survey(tensors, [*found.values()], by_inputs, any(y._id in followed for y in results))


def _op_call(plan: Any, inputs: Sequence[pg.Tensor]) -> OpCall:
    shared = [x for at, x in enumerate(inputs) if plan.op.input_name(at) not in plan.op.own_dtype]
    literals = [pg.extend.literal_value(x) is not None for x in inputs]
    dtype = (shared or plan.outputs or inputs)[0].dtype.name
    arrays = [np.array(x.numpy(), x.dtype.dtype) for x in inputs]
    return OpCall(plan.op.name, dtype, arrays, given_attrs(plan), [False] * len(inputs), literals)
