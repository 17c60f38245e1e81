"""Reads `--shape` and `--attr`, and draws valid inputs of those shapes for an op."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import plugrad as pg
from plugrad.errors import InvalidArgumentError, PlugradError, UnimplementedError
from plugrad.extend import Op, Sampler

from .arguments import sample_at
from .calls import OpCall, given_attrs
from .internals import dispatch, placement

_INPUT = re.compile(
    r"(?:(?P<name>[^=]+)=)?(?:(?P<dtype>\w+):)?(?P<shape>scalar|[0-9]{1,12}(?:x[0-9]{1,12})*)"
)


class Input(NamedTuple):
    """One part of `--shape`. `name` and `dtype` are empty unless they are given."""

    name: str
    dtype: str
    shape: tuple[int, ...]


def parse_shapes(text: str) -> list[Input]:
    found = []
    for part in text.split(",") if text.strip() else ():
        if (match := _INPUT.fullmatch(part.strip())) is None:
            raise InvalidArgumentError(
                f"{part!r} is no shape. Write each input as in 128x512, scalar or int32:128."
            )
        shape = tuple(map(int, re.findall("[0-9]+", match["shape"])))
        dtype = pg.as_dtype(match["dtype"]).name if match["dtype"] else ""
        found.append(Input(match["name"] or "", dtype, shape))
    if len(names := [each.name for each in found if each.name]) > len(set(names)):
        raise InvalidArgumentError("a name is given twice.")
    return found


def parse_attrs(texts: Sequence[str]) -> dict[str, Any]:
    """A value is a Python literal, or else text, as for a padding or a dtype."""
    attrs: dict[str, Any] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or name in attrs:
            raise InvalidArgumentError(f"give each --attr once, as NAME=VALUE, unlike {text!r}.")
        try:
            attrs[name] = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
        except (ValueError, SyntaxError, TypeError):
            attrs[name] = value
    return attrs


def call_of(op: Op, dtype: str, given: Sequence[Input], attrs: Mapping[str, Any]) -> OpCall:
    """The call with inputs that the host has accepted. Raises what the op has against it."""
    for at, each in enumerate(given[: None if op.variadic else len(op.inputs)]):
        if each.name not in ("", op.input_name(at)):
            raise InvalidArgumentError(f"the inputs are ({', '.join(op.inputs)}), in that order.")
    shared = [x.dtype for at, x in enumerate(given) if x.dtype and not _has_own_dtype(op, at)]
    dtype = shared[0] if shared else dtype
    sample = sample_at(op, dtype, "small") if pg.as_dtype(dtype) in op.dtypes else None
    likes = [*(sample.inputs if sample else ())] or [Sampler(pg.as_dtype(dtype)).values(64)]
    likes += likes[-1:] * len(given)
    arrays = [_like(like, each) for like, each in zip(likes, given, strict=False)]
    with pg.device("cpu"):
        plan = dispatch.find_plan(op.name, [*map(pg.constant, arrays)], attrs, placement.host())
        refusals = []
        for inputs in _candidates(op, dtype, arrays, plan.attrs):
            try:
                dispatch.apply(op.name, [*map(pg.constant, inputs)], attrs)
            except UnimplementedError:  # Only some device has a kernel.
                pass
            except PlugradError as error:
                refusals.append(error)
                continue
            gives_floats = any(y.dtype.is_floating for y in plan.outputs)
            needs = [gives_floats and pg.as_dtype(x.dtype).is_floating for x in inputs]
            return OpCall(op.name, dtype, inputs, given_attrs(plan), needs)
    raise refusals[0]


def _has_own_dtype(op: Op, at: int) -> bool:
    return not op.inputs or op.input_name(at) in op.own_dtype


def _like(like: NDArray[Any], wanted: Input) -> NDArray[Any]:
    """Values in the range of a sample's, which keeps them within the op's domain."""
    sampler = Sampler(pg.as_dtype(wanted.dtype or like.dtype))
    sampler.rng = np.random.default_rng(np.frombuffer(like.tobytes()[:16] + b"0", np.uint8))
    if not like.size or pg.as_dtype(like.dtype).kind != sampler.dtype.kind:
        return np.asarray(sampler.values(*wanted.shape))
    if sampler.dtype.is_floating:
        finite = [x for x in like.astype(float).ravel() if np.isfinite(x)] or [0.0]
        return np.asarray(sampler.values(*wanted.shape, low=min(finite), high=max(finite)))
    return np.asarray(sampler.rng.choice(like.ravel(), wanted.shape)).astype(sampler.dtype.dtype)


def _candidates(
    op: Op, dtype: str, arrays: Sequence[NDArray[Any]], attrs: Mapping[str, Any]
) -> Iterator[Sequence[NDArray[Any]]]:
    """Indices below each size in the call, widest first. Last, a sample, if it has these shapes.

    That is for inputs with a structure, such as a positive definite matrix.
    """
    indices = [at for at, x in enumerate(arrays) if _has_own_dtype(op, at) and x.dtype.kind in "iu"]
    sizes = {n for at, x in enumerate(arrays) if at not in indices for n in x.shape}
    sizes |= {n for n in attrs.values() if type(n) is int}
    for bound in sorted({n for n in sizes if n > 0}, reverse=True) if indices else ():
        drawn = [*arrays]
        for at in indices:
            drawn[at] = np.array(Sampler().indices(bound, *arrays[at].shape), arrays[at].dtype)
            drawn[at].flat[:1] = bound - 1  # So that too wide a bound is sure to be refused.
        yield drawn
    yield arrays
    if arrays and arrays[0].ndim > 1 and (sample := sample_at(op, dtype, arrays[0].shape[-2:])):
        pairs = [*zip(sample.inputs, arrays, strict=False)]
        if all((x.shape[-2:], x.dtype) == (y.shape[-2:], y.dtype) for x, y in pairs):
            yield [np.resize(x, y.shape) for x, y in pairs]
