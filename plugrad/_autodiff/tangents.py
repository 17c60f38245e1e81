"""The tangents of one op's outputs, from its family or from its gradient rule."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from plugrad._api.creation import cast
from plugrad._autodiff import rules
from plugrad._autodiff.history import ObservedTape
from plugrad._autodiff.interpreters import undifferentiated
from plugrad._autodiff.strong_zeros import broadcast_inputs
from plugrad_core.engine import backward, dispatch
from plugrad_core.engine.plan import Plan
from plugrad_core.engine.record import Binding, Record, bind, with_needs
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.host import registry
from plugrad_core.types.errors import MissingGradientError
from plugrad_core.types.ops import Gradient, Rule

Tangent = Tensor | str | None
"""None is zero. A string says why there is none: an error, if the tangent is ever wanted."""

_PROBE = 2.0**-10
"""The upstream gradient at which a rule is differentiated. For a linear rule any value would do.
One that clips, or tests the sign, lets a small positive value through."""

_FEW_INPUTS = 8  # Symmetry asks the rule once for each input, and transposing it once for all.

own_rules: dict[str, Callable[[Record, Sequence[Tangent]], Sequence[Tangent]]] = {}
"""For the ops that hold graphs, by name."""


def push_forward(record: Record, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    """Only an exact op's rule is known to agree with its family, so any other rule is asked."""
    plan, binding = record._plan, record._binding
    if plan.op.name in own_rules:
        return own_rules[plan.op.name](record, tangents)
    family, own = plan.op.family, rules.is_own(plan, binding)
    # The Jacobian of one complex element is a 2 by 2 matrix, which is not its own transpose.
    is_real = not any(type_.dtype.is_complex for type_ in (*plan.inputs, *plan.outputs))
    pointwise = family == "elementwise" and len(record.outputs) == 1 and is_real
    multilinear = family in ("linear", "bilinear") and not plan.op.stateful
    if pointwise and own and len(tangents) <= _FEW_INPUTS:
        return [_by_symmetry(record, tangents)]
    if multilinear and rules.is_exact(plan, binding):
        return _by_linearity(record, tangents)
    try:
        return _by_transposing(record, tangents)
    except MissingGradientError:
        if pointwise and binding.function is not None:
            return [_by_symmetry(record, tangents)]
        if multilinear and own:
            return _by_linearity(record, tangents)
        raise


def _known(tangent: Tangent) -> Any:
    if isinstance(tangent, str):
        raise MissingGradientError(tangent)
    return tangent


def _by_symmetry(record: Record, tangents: Sequence[Tangent]) -> Tangent:
    """An elementwise op's Jacobian is diagonal, so its rule is its own transpose."""
    (output,), terms = record.outputs, []
    for index, tangent in enumerate(tangents):
        if tangent is None:
            continue
        weight = cast(tangent, output.dtype) if isinstance(tangent, Tensor) else output
        if weight.shape != output.shape:
            weight = raw.BroadcastTo(weight, shape=tuple(output.shape))
        alone = with_needs(record, tuple([i == index for i in range(len(tangents))]))
        if (term := backward.pull_back(broadcast_inputs(alone), [weight])[index]) is not None:
            _known(tangent)
            terms.append(cast(term, output.dtype))
    return reduce(raw.AddV2, terms) if terms else None


def _by_linearity(record: Record, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    plan, inputs = record._plan, record.inputs
    if plan.op.family == "linear":
        filled = [x if t is None else _known(t) for x, t in zip(inputs, tangents, strict=True)]
        for index, x in enumerate(inputs):
            if tangents[index] is None and x.dtype.is_differentiable:
                filled[index] = dispatch.filled(0, x._type)
        return dispatch.proceed(plan, filled)
    terms = [
        dispatch.proceed(plan, [*inputs[:index], _known(tangent), *inputs[index + 1 :]])
        for index, tangent in enumerate(tangents)
        if tangent is not None
    ]
    return [reduce(raw.AddV2, column) for column in zip(*terms, strict=True)]


def _by_transposing(record: Record, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    """A rule is linear in the upstream gradient, so its gradient for that is the forward map."""
    probes = [_probe(y) if y.dtype.is_differentiable else None for y in record.outputs]
    sources = [probe for probe in probes if probe is not None]
    with _Transposer(sources) as tape:
        gradients = backward.pull_back(record, probes)
    pairs = [
        (g, _known(t))
        for g, t in zip(gradients, tangents, strict=True)
        if g is not None and g._id in tape._followed
    ]
    found = iter(tape._backward([g for g, _ in pairs], [t for _, t in pairs], sources))
    results = [None if probe is None else next(found) for probe in probes]
    if tape.has_branched:
        with undifferentiated():
            _check_transpose(record, tangents, results)
    return results


def _check_transpose(
    record: Record, tangents: Sequence[Tangent], results: Sequence[Tensor | None]
) -> None:
    """A branch that suits the probe, such as a solver's stopping early, may suit nothing else.

    The true tangents have the same product with any weights as the given ones have with the
    rule's gradients for those weights.
    """
    generator = np.random.default_rng(0)

    def drawn(y: Tensor) -> Tensor:
        values: Any = generator.normal(size=y.shape)
        values = values + 1j * generator.normal(size=y.shape) if y.dtype.is_complex else values
        return conversion.convert(values, y.dtype, y._type.device)

    weights = [drawn(y) if y.dtype.is_differentiable else None for y in record.outputs]
    forward = _products(results, weights)
    reverse = _products(tangents, backward.pull_back(record, weights))
    coarse = any(each.dtype._is_half for each in (*record.inputs, *record.outputs))
    scale = np.linalg.norm(forward) + np.linalg.norm(reverse)
    if abs(forward.sum() - reverse.sum()) > (0.05 if coarse else 1e-3) * scale:
        raise MissingGradientError(
            f"At {record.location}, the gradient rule of {record._label} branches on its upstream "
            "gradient and is not linear in it, so forward mode cannot follow from it. Use a "
            "GradientTape, or give a loop in the rule a fixed number of steps."
        )


def _products(first: Sequence[Tangent], second: Sequence[Tangent]) -> Any:
    parts = [
        (a._read(False).astype(complex).conj() * b._read(False).astype(complex)).real.ravel()
        for a, b in zip(first, second, strict=True)
        if isinstance(a, Tensor) and isinstance(b, Tensor)
    ]
    return np.concatenate([np.zeros(0), *parts])


def _probe(like: Tensor) -> Any:
    scalar = conversion.literal(_PROBE, like.dtype, like._type.device)
    return raw.BroadcastTo(scalar, shape=tuple(like.shape))


def _refuse(op: Record, *upstream: Tensor) -> NoReturn:
    raise MissingGradientError(
        f"At {op.location}, a gradient rule passes its upstream gradient through {op.name}, which "
        f"is not differentiable, so forward mode cannot follow from it. Give {op.name} a rule."
    )


class _Transposer(ObservedTape):
    """Records a rule. It needs the true derivative of each op there, whatever a script says."""

    _is_tape = False  # The dispatcher's fast path would bind the usual rules.

    def __init__(self, probes: Sequence[Tensor]) -> None:
        super().__init__(watch_accessed_variables=False)
        for probe in probes:
            self._watch(probe)
        self._derived = {probe._id for probe in probes}  # Unlike `_followed`, with the bools.
        self.has_branched = False

    def _process(
        self, plan: Plan, inputs: Sequence[Any], proceed: Any = dispatch.proceed
    ) -> Sequence[Tensor]:
        outputs = super()._process(plan, inputs, proceed)
        if any(x._id in self._derived for x in inputs):
            self._derived.update(y._id for y in outputs)
        return outputs

    def _on_read(self, tensor: Tensor, as_data: bool) -> None:
        self.has_branched |= tensor._id in self._derived
        super()._on_read(tensor, as_data)

    @staticmethod
    def _bind(plan: Plan, needs: tuple[bool, ...], overrides: Mapping[str, Any] | None) -> Binding:
        op, binding = plan.op, bind(plan, needs, None)
        gradient = binding.gradient
        if "exact" in op.traits and gradient.plugin not in ("", plan.owner):
            own = registry.current().own_gradient(op.name)
            gradient = gradient if own.state == "missing" else own
        if gradient.state == "non-differentiable" and "shape_only" not in op.traits:
            function = (lambda op, g: g) if "identity" in op.traits else _refuse
            gradient = Gradient.of(Rule(function, ()), plan.owner)
        return binding if gradient is binding.gradient else Binding(plan, needs, gradient)
