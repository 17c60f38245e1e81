"""One step of an optimizer for one variable. The ops give new values, and assign nothing.

All inputs but the variable and its gradient are in the working dtype. The hyperparameters are
scalar inputs, so that a schedule changes no attribute, and needs no new plan or kernel.
"""

from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import Sample, Sampler, Spec, Tensor
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import Function, as_flags, define, parse, require
from plugrad_ops.measures import WIDTH
from plugrad_ops.precision import at_least_float32, require_working, working_values
from plugrad_ops.tensors import cast

_ATTR_DOCS = {
    "decays": "bool: if false, the input `decay` is not read.",
    "nesterov": "bool: Nesterov's momentum, if there is a velocity.",
}


def update(heading: str, formula: Function, counts: Sequence[int], **flags: bool) -> None:
    """Register an op of a variable, its gradient, `decay`, other scalars and the state.

    `formula(gradient, *scalars, *state, **flags)` gives what to subtract, then the new state.
    `counts` lists how many tensors the state may have.
    """
    *scalars, state = parse(heading)[1][2:]

    def infer(variable: Spec, gradient: Spec, *rest: Spec, **attrs: bool) -> list[Spec]:
        require(gradient.shape == variable.shape, "the gradient must have the variable's shape.")
        require_working(variable, (), **dict(zip(scalars, rest, strict=False)))
        slots = rest[len(scalars) :]
        wanted = " or ".join(map(str, counts))
        require(len(slots) in counts, f"{state[1:]} takes {wanted} tensors, not {len(slots)}.")
        for slot in slots:
            require_working(variable, variable.shape, **{state[1:]: slot})
        return [variable, *slots]

    def step(
        variable: Tensor, gradient: Tensor, decay: Tensor, *rest: Tensor, decays: bool, **attrs: Any
    ) -> list[Tensor]:
        change, *slots = formula(at_least_float32(gradient), *rest, **attrs)
        value = at_least_float32(variable)
        value = value - value * decay if decays else value
        return [cast(value - change, variable.dtype), *slots]

    def sample(s: Sampler, count: int, **attrs: bool) -> Sample:
        numbers = (0.5 + 0.125 * s.rng.random(len(scalars))).astype(working_values(s).dtype)
        slots = [abs(working_values(s, s.m, s.n, low=0.3, high=2.5)) for _ in range(count)]
        return Sample(s.values(s.m, s.n), s.values(s.m, s.n), *numbers, *slots, **attrs)

    attrs = {"decays": False, **flags}
    define(
        heading,
        attrs=attrs,
        attr_docs=_ATTR_DOCS,
        own_dtype=[*scalars, state[1:]],
        normalize=as_flags,
        infer=infer,
        decomposition=step,
        sizes={"bert": (WIDTH, 4 * WIDTH)},
        samples=lambda s: [
            *(sample(s, count) for count in counts),
            sample(s, counts[-1], **dict.fromkeys(attrs, True)),
        ],
    )


def _sgd(gradient: Tensor, rate: Tensor, momentum: Tensor, *slots: Tensor, nesterov: bool) -> Any:
    descent = gradient * rate
    if not slots:
        return [descent]
    velocity = slots[0] * momentum - descent
    return descent - velocity * momentum if nesterov else -velocity, velocity


def _adam(
    gradient: Tensor,
    step_size: Tensor,
    share_1: Tensor,
    share_2: Tensor,
    epsilon: Tensor,
    *moments: Tensor,
) -> Any:
    first, second, *peak = moments
    first = first + (gradient - first) * share_1
    # In this order no square overflows before the moment does, and that then stays infinite.
    second = second * (1 - share_2) + gradient * share_2 * gradient
    moments = (first, second, *(raw.Maximum(each, second) for each in peak))
    return first * step_size / (raw.Sqrt(moments[-1]) + epsilon), *moments


update(
    "SgdUpdate(variable, gradient, decay, rate, momentum, *velocity): The variable, and the "
    "velocity if there is one, after a step. If it `decays`, it first loses the share `decay`. "
    "`decay`, `rate` and `momentum` are scalars, and the rest have one shape. For half precision, "
    "the scalars and the velocity are float32.",
    _sgd,
    counts=(0, 1),
    nesterov=False,
)
update(
    "AdamUpdate(variable, gradient, decay, step_size, share_1, share_2, epsilon, *moments): The "
    "variable and its two moments, or AMSGrad's three, after a step. A share is 1 - beta, and "
    "`step_size` includes the correction for bias. `decay`, shapes and dtypes are as for "
    "SgdUpdate.",
    _adam,
    counts=(2, 3),
)
