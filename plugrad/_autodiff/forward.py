"""`ForwardAccumulator`: forward-mode differentiation."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from plugrad._api import nest
from plugrad._api.creation import zeros_for
from plugrad._autodiff.batched import Batched
from plugrad._autodiff.tangents import Tangent, push_forward
from plugrad._autodiff.tape import UnconnectedGradients, direction_for, tensors_of, wants_zeros
from plugrad_core.engine import dispatch, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.engine.record import bind, make_record
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.dtypes import string
from plugrad_core.types.errors import (
    InvalidArgumentError,
    MissingGradientError,
)
from plugrad_core.types.identity import next_id


class _Entry(weakref.ref[Tensor]):
    """Holds a tangent for as long as its tensor lives."""

    __slots__ = ("key", "tangent")
    key: int
    tangent: Tangent


class ForwardAccumulator(scope.BlockInterpreter):
    """Computes Jacobian-vector products as the ops run, and keeps no record of them.

        x = pg.constant([1.0, 2.0])
        with pg.autodiff.ForwardAccumulator(x, pg.constant([1.0, 0.0])) as forward:
            y = x * x
        forward.jvp(y)  # [2.0, 0.0]

    Around a tape and its `gradient` call, it gives Hessian-vector products.

    Args:
        primals: A tensor or variable, or a nest of them.
        tangents: The direction in which each primal changes, nested and shaped like it.
    """

    _noun = "accumulator"

    def __init__(self, primals: Any, tangents: Any) -> None:
        leaves = tensors_of(primals, "The primals")
        if not isinstance(primals, Operand):
            nest.assert_same_structure(primals, tangents, check_types=False)
        directions = [tangents] if isinstance(primals, Operand) else nest.flatten(tangents)
        if len({leaf._id for leaf in leaves}) < len(leaves):
            raise InvalidArgumentError(
                "A tensor appears twice among the primals. Pass it once, with its tangents' sum."
            )
        # A tensor or variable stays itself, so that a tape that opens later can follow it.
        self._given: dict[int, Operand] = {
            leaf._id: direction_for(leaf, direction, f"Tangent {index}")
            for index, (leaf, direction) in enumerate(zip(leaves, directions, strict=True))
            if leaf.dtype.is_differentiable and direction is not None
        }
        self._entries: dict[int, _Entry] = {}
        self._arguments: set[int] = set()  # Of custom gradients, which may ask about dead ones.
        owner = weakref.ref(self)  # A cycle would keep the tangents until the next collection.

        def forget(entry: Any) -> None:
            if (accumulator := owner()) is not None:
                accumulator._entries.pop(entry.key, None)

        self._forget, self._born = forget, next_id()

    def jvp(
        self,
        primals: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
    ) -> Any:
        """The tangent of each of `primals`, which are any tensors from the block, nested alike.

        One that does not depend on the accumulator's primals gives None, or zeros if
        `unconnected_gradients` is `"zero"`. One that needs a missing rule raises `LookupError`.
        """
        self._announce_use()
        zeros, results = wants_zeros(unconnected_gradients), []
        for leaf in tensors_of(primals, "The arguments of jvp"):
            tangent = self._result(leaf)
            unconnected = tangent is None and zeros and leaf.dtype is not string
            results.append(zeros_for(leaf) if unconnected else tangent)
        return nest.pack_sequence_as(primals, results)

    def _result(self, value: Tensor | Variable) -> Tensor | None:
        tangent = self._tangent(value)
        if isinstance(tangent, str):
            raise MissingGradientError(tangent)
        if tangent is None and isinstance(value, Batched):  # Asked inside `vectorized_map`.
            whole = self._result(value._whole)
            return None if whole is None else Batched(value._batch, whole)
        return tangent

    def _tangent(self, value: Tensor | Variable) -> Tangent:
        if (entry := self._entries.get(value._id)) is not None:
            return entry.tangent
        if (given := self._given.get(value._id)) is not None:
            return dispatch.copy(given._operand(), value._type.device)
        return "A custom gradient left through NumPy." if value._id in self._arguments else None

    def _follows(self, tensor: Tensor) -> bool:
        key = tensor._id
        return self._is_on() and (
            key in self._entries or key in self._given or key in self._arguments
        )

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        needs = tuple([self._follows(x) for x in inputs])
        if True not in needs:
            return dispatch.proceed(plan, inputs)
        active = scope.current()
        binding = bind(plan, needs, active.overrides)
        if binding.decomposes:
            return plan.decompose(inputs, (*active.interpreters, self))
        outputs = dispatch.proceed(plan, inputs)
        if not binding.flows:
            return outputs
        tangents: Sequence[Tangent] = [self._tangent(x) for x in inputs]
        if "carries_rule" in plan.op.traits:
            self._arguments.update(x._id for x in inputs if self._follows(x))
        if "reads_variable" not in plan.op.traits:
            record = make_record(plan, binding, inputs, outputs)
            record.inputs, record.outputs = tuple(inputs), tuple(outputs)
            try:
                scope.activate(active.replace(device=plan.device, overrides=None))
                tangents = push_forward(record, tangents)
            except MissingGradientError as error:  # As on a tape, it matters only on the path.
                tangents = [str(error)] * len(outputs)
            finally:
                scope.activate(active)
        for output, tangent in zip(outputs, tangents, strict=True):
            if tangent is not None and output.dtype.is_differentiable:
                if isinstance(tangent, Tensor):
                    tangent = dispatch.copy(tangent, output._type.device)
                entry = self._entries[output._id] = _Entry(output, self._forget)
                entry.key, entry.tangent = output._id, tangent
        return outputs
