"""`Trial`: one sample of one op, run on a device and judged against the CPU in float64."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from plugrad._conformance import declared
from plugrad._conformance.hard_values import Array
from plugrad._conformance.layouts import dense
from plugrad._conformance.tolerance import Reference, is_float, widened
from plugrad._conformance.variants import LONGEST_SUM, Variant
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import Device, Op, Precision, Sample, Spec, Tensor, dtypes
from plugrad_core.host import placement
from plugrad_core.types import signature
from plugrad_core.types.errors import (
    InvalidArgumentError,
    MissingGradientError,
    PluginError,
    PlugradError,
    UnimplementedError,
)

Computation = Callable[[list[Tensor], Device], list[Tensor]]
Outcome = list[Array] | BaseException

CRASHES = (Exception, SystemExit)


class ConformanceError(PlugradError, AssertionError):
    """A device or a plugin fails a case."""


class InaccurateError(ConformanceError):
    """A result is further from the reference than rounding explains."""


class UncheckedError(Exception):
    """A case cannot say whether the device is right."""


class InapplicableError(UncheckedError):
    """A sample has nothing for this check. The case may pass on its other samples."""


def in_words(error: BaseException) -> str:
    return " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


@contextmanager
def fallback(policy: str) -> Iterator[None]:
    """Set `PLUGRAD_FALLBACK` for a block."""
    before = os.environ.get("PLUGRAD_FALLBACK")
    os.environ["PLUGRAD_FALLBACK"] = policy
    try:
        yield
    finally:
        if before is None:
            del os.environ["PLUGRAD_FALLBACK"]
        else:
            os.environ["PLUGRAD_FALLBACK"] = before


@contextmanager
def on_reference() -> Iterator[Device]:
    """The CPU's block. NumPy computes what it can there: that saves builds, and is independent."""
    with scope.Changed(device=placement.host()), Device._first_call(True):
        yield placement.host()


def read(tensor: Tensor) -> Array:
    """The values, which must have the shape and dtype that the tensor claims."""
    array = np.asarray(tensor)
    if array.shape != tensor.shape or dtypes.as_dtype(array.dtype) is not tensor.dtype:
        raise ConformanceError(
            f"a tensor of {tensor._type.spec} downloads as {array.dtype}{list(array.shape)}"
        )
    return array


def identical(first: Array, second: Array) -> bool:
    """Whether two arrays hold the same values. All NaNs are alike."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return first.tobytes() == second.tobytes() or bool(
        ((first == second) | ((first != first) & (second != second))).all()
    )


def fill_free_memory(device: Device, arrays: Sequence[Array]) -> list[Tensor]:
    """Tensors of other values, which take whatever memory of these sizes is free."""
    junk = [np.full(x.shape, 99).astype(x.dtype) for x in arrays]
    return [dense(x, device) for x in junk * 2]


@dataclass
class Trial:
    """One call of an op, to be checked on a device.

    Attributes:
        routes: Collects how the device ran the op.
        other: The same sample, drawn again with other values, if the variant has that.
        precision: To hold the device to, in place of what it declares.
    """

    op: Op
    device: Device
    variant: Variant
    sample: Sample
    routes: list[str] = field(default_factory=list)
    other: Sample | None = None
    precision: Precision | None = None

    @property
    def exact(self) -> bool:
        """Whether the op is held to its full accuracy. Others' formulas may take several steps."""
        return "exact" in self.op.traits

    def call(self, tensors: list[Tensor], device: Device) -> list[Tensor]:
        """The op's outputs. This is the simplest `Computation`."""
        with scope.Changed(device=device):
            outputs = dispatch.apply(self.op.name, tensors, self.sample.attrs)
        return outputs if isinstance(outputs, list) else [outputs]

    def inputs(self, device: Device | None = None) -> list[Tensor]:
        """The sample's inputs in the variant's layout, by default on the device."""
        arrays = self.sample.inputs
        with scope.Changed(device=device or self.device):
            tensors = [self.variant.place(x, device or self.device) for x in arrays]
        # An array that is given twice is one tensor. Not elsewhere: gradients need each apart.
        if self.variant.derive:
            by_array = dict(zip(map(id, arrays), tensors, strict=True))
            return [by_array[id(x)] for x in arrays]
        return tensors

    def redrawn(self) -> "Trial | None":
        return None if self.other is None else replace(self, sample=self.other, other=None)

    def attempt(self, run: Callable[[], Sequence[Tensor]]) -> Outcome:
        """The values that `run` gives, or the error that it or the read raises."""
        try:
            arrays = [read(tensor) for tensor in run()]
        except ConformanceError:
            raise
        except CRASHES as error:
            with suppress(*CRASHES):  # Other deferred errors must not reach the next case.
                self.device.synchronize()
            return error
        try:
            self.device.synchronize()
        except CRASHES as error:
            raise ConformanceError(
                f"the read raised nothing, and then synchronize raised {in_words(error)}"
            ) from error
        return arrays

    def reference(self, computation: Computation, steps: int = 1) -> Reference | BaseException:
        """What the CPU gives in float64 from the same rounded inputs, or the error to expect.

        For the op's own outputs, the NumPy function of its definition is asked, if it has one.
        `steps` is 1 for the op's own outputs, and more for what several kernels compute.
        """
        host = placement.host()

        def compute(arrays: Sequence[Array]) -> list[Array]:
            tensors = [dense(x, host) for x in arrays]
            # NumPy's complex `log1p` cancels, so the CPU's own kernels are the better reference.
            is_complex = self.exact and any(x.dtype.is_complex for x in tensors)
            if self.op.numpy is None or computation != self.call or is_complex:
                with on_reference():
                    return [read(y) for y in computation(tensors, host)]
            plan = dispatch.find_plan(self.op.name, tensors, self.sample.attrs, host)
            wide = [
                x.astype(np.float32) if is_float(x) and x.itemsize < 4 else x.copy() for x in arrays
            ]
            return [np.asarray(self.op.numpy(*wide, **plan.attrs), plan.outputs[0].dtype.dtype)]

        inputs = self._widest_inputs()
        try:
            results = compute(inputs)
        except (MissingGradientError, UnimplementedError) as error:
            what = "gradient" if isinstance(error, MissingGradientError) else "CPU kernel"
            raise UncheckedError(f"there is no {what} for it") from error
        except CRASHES as error:
            if isinstance(error, InvalidArgumentError) and not self.variant.valid:
                return error
            at_fault = self.exact or self.variant.valid or isinstance(error, PluginError)
            kind = ConformanceError if at_fault else UncheckedError
            raise kind(f"the CPU reference fails: {in_words(error)}") from error
        pointwise = self.op.family == "elementwise" and steps == 1
        exact = steps == 1 and (self.exact or self.variant.name == "tiny")
        is_own = self.exact and steps == 1
        if not (self.exact and pointwise):
            steps *= 2 if self.exact else 4
        # Log1p, Expm1 and what builds on them divide by a logarithm near 1, however small it is.
        sensitive = not (self.op.name == "Log" and pointwise)
        floor = 0.0 if exact else 1.0
        found = Reference(compute, inputs, results, pointwise, steps, floor, sensitive)
        found.rounds_once = is_own
        allowed = self.precision or declared.precision(self.device)
        if pointwise and "correctly_rounded" in self.op.traits:
            found.ulps = declared.ulps(self.op, allowed)
        if is_own and self.variant.is_long_sum:  # One rounding, and one of a factor on the way.
            found.half_roundings = 1 / steps
            if self.op.name == "AttentionGrad":  # Terms of this size cancel, each rounded before.
                found.floor = 0.5
        if self.variant.is_long_sum and any(
            is_float(x) and x.itemsize == 2 for x in self.sample.inputs
        ):
            found.terms = (LONGEST_SUM // 4) ** 2  # The errors of equal terms do not cancel.
        if (self.variant.tile > 1 or self.variant.calls) and not self.variant.is_long_sum:
            # Each sum runs over one axis. TF32 would hide in the usual room.
            found.terms = max((x.size for x in inputs), default=0) // 64
        if not any(x.dtype in (np.float64, np.complex128) for x in self.sample.inputs):
            found.lowered = partial(declared.with_cut_factors, allowed, partial(compute, inputs))
        return found

    def _widest_inputs(self) -> Sequence[Array]:
        """In double precision, unless the op lacks that, or its shapes depend on the width."""
        inputs = self.sample.inputs
        if not (dtypes.float64 in self.op.dtypes or dtypes.complex128 in self.op.dtypes):
            return inputs
        wide = [x if self._keeps_dtype(index) else widened(x) for index, x in enumerate(inputs)]

        def shapes(arrays: Sequence[Array]) -> list[tuple[int, ...]]:
            specs = [Spec(x.shape, dtypes.as_dtype(x.dtype)) for x in arrays]
            return [y.shape for y in signature.check(self.op, specs, self.sample.attrs)[1]]

        with suppress(*CRASHES):  # Running the sample reports it.
            return wide if shapes(wide) == shapes(inputs) else inputs
        return wide

    def _keeps_dtype(self, index: int) -> bool:
        """An op may insist on the dtype of such an input, as of float32 weights."""
        return not self.exact and self.op.input_name(index) in self.op.own_dtype

    def judge(
        self, got: Outcome, reference: Reference | BaseException, names: Sequence[str] = ()
    ) -> None:
        """Raise unless `got` agrees with `reference`. `names` says what each result is."""
        if isinstance(reference, BaseException):
            if isinstance(got, type(reference)):
                return
            ours = f"raises {in_words(got)}" if isinstance(got, BaseException) else "gives a result"
            raise ConformanceError(f"it {ours}, where the CPU raises {in_words(reference)}")
        if isinstance(got, BaseException):
            raise ConformanceError(f"it raises {in_words(got)}") from got
        names = names or [f"output {index}" for index in range(len(got))]
        if problem := reference.mismatch(got, names):
            raise InaccurateError(problem)
