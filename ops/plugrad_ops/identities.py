"""Ops that hand their input on unchanged, and matter for what tapes and other layers make of them.

Their kernel never looks inside a buffer, so it serves every device.
"""

from typing import Any, NoReturn

from plugrad_core.extend import (
    REQUIRED,
    PreparedKernel,
    Record,
    Sample,
    Sampler,
    Tensor,
    errors,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import EVERY_DTYPE, as_integers, define, plugin

_VARIABLE = {"variable": "object: a reference to the variable."}


def identity(
    name: str, doc: str, inputs: str = "input", trait: str = "identity", **fields: Any
) -> None:
    define(f"{name}({inputs}): {doc}", dtypes=EVERY_DTYPE, traits=["identity", trait], **fields)
    plugin.kernel(name, backend=None)(
        PreparedKernel(lambda call: lambda first, *rest: first, direct=True)
    )


def _unchanged(op: Record, g: Tensor) -> Tensor:
    return g


def _with(**attrs: Any) -> Any:
    return lambda s: [Sample(s.values(s.m, s.n), **attrs)]


identity("Identity", "The same values.", family="elementwise", gradient=_unchanged)
identity(
    "StopGradient",
    "The same values, as a constant to tapes.",
    family="elementwise",
    differentiable=False,
)
identity(
    "Copy",
    "The same values on `device`.",
    trait="moves",
    attrs={"device": REQUIRED},
    attr_docs={"device": "str: the name of a device."},
    family="linear",
    gradient=_unchanged,  # The tape moves each gradient to where it belongs.
    batch=lambda inputs, batched, device: raw.Copy(*inputs, device=device),
    samples=_with(device="cpu"),
)
identity(
    "ReadVariableOp",
    "Marks a read. `input` is the present value of `variable`.",
    trait="reads_variable",
    attrs={"variable": REQUIRED},
    attr_docs=_VARIABLE,
    family="linear",
    stateful=True,
    gradient=_unchanged,
    samples=lambda s: [],
)
identity(
    "AssignVariableOp",
    "Marks a write. Its output becomes the value of `variable`.",
    inputs="value",
    trait="writes_variable",
    attrs={"variable": REQUIRED},
    attr_docs=_VARIABLE,
    stateful=True,
    differentiable=False,
    samples=lambda s: [],
)


def _refuse(op: Record, g: Tensor) -> NoReturn:
    raise errors.MissingGradientError(op.get_attr("message"))


identity(
    "PreventGradient",
    "`input`, tied to `causes`. Differentiating it raises `message`.",
    inputs="input *causes",
    attrs={"message": "This value cannot be differentiated."},
    attr_docs={"message": "str: the error's text."},
    own_dtype=["causes"],
    gradient=_refuse,
    batch=lambda inputs, batched, message: raw.PreventGradient(
        inputs[0]
        if batched[0]
        else raw.BroadcastTo(inputs[0], shape=(len(inputs[batched.index(True)]), *inputs[0].shape)),
        *inputs[1:],
        message=message,
    ),
    samples=_with(),
)


def _custom_samples(s: Sampler) -> list[Sample]:
    return [Sample(s.values(s.m, s.n), s.values(s.n), count=1, rule=lambda op, g: (g, None))]


def _with_rule(name: str, doc: str, **fields: Any) -> None:
    define(
        f"{name}(*values): The first `count` values, whose gradient is `rule`: {doc}",
        attrs={"count": REQUIRED, "rule": REQUIRED, "label": "a function"},
        attr_docs={
            "count": "int: the number of outputs.",
            "rule": "object: the gradient rule.",
            "label": "str: what errors call it.",
        },
        dtypes=EVERY_DTYPE,
        own_dtype=["values"],
        traits=["identity", "carries_rule"],
        normalize=lambda *values, count, **rest: as_integers(count=count),
        infer=lambda *values, count, **rest: list(values[:count]),
        gradient=lambda op, *upstream: op.get_attr("rule")(op, *upstream),
        samples=_custom_samples,
        **fields,
    )
    plugin.kernel(name, backend=None)(
        PreparedKernel(lambda call: lambda *values: list(values[: len(call.outputs)]), direct=True)
    )


_with_rule("CustomGradient", "the op behind `custom_gradient`.")
_with_rule(
    "GraphGradient",
    "CustomGradient in a graph, where what the rule reads is among the values.",
    reads=["inputs", "outputs"],
)
