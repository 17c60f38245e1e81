"""The kit finds each fault that is planted in a device, and none where there is none."""

import weakref
from unittest import SkipTest

import numpy as np
import pytest

import plugrad as pg
from plugrad._conformance.expected import matches
from plugrad.testing import conformance_cases
from support.queued_device import QueuedDevice


class ClaimsAll(QueuedDevice):
    dtypes = tuple(dtype for dtype in pg.extend.dtypes.EVERY_DTYPE if dtype is not pg.string)


def faulty_kernel(name, replacement):
    """A device that runs `replacement(kernel, *arrays, **attrs)` for one op."""

    class Faulty(ClaimsAll):
        def compute(self, call, kernel, *arrays):
            if call.op.name != name:
                return kernel(*arrays)
            result = replacement(kernel, *arrays, **call.attrs)
            return np.asarray(result).astype(call.outputs[0].dtype.dtype)

    return Faulty


def wrong_tail(kernel, x):
    out = np.array(kernel(x), order="C")
    if out.size > 65536 and out.size % 8:
        out.flat[-1] = 0
    return out


def ignored_strides(kernel, x):
    return kernel(x.ravel("K").reshape(x.shape))


def mutated_input(kernel, x):
    out = kernel(x)
    if x.flags.writeable:
        x[...] = out
    return out


def in_float16(kernel, a, b, **attrs):
    return kernel(a.astype(np.float16).astype(a.dtype), b.astype(np.float16).astype(b.dtype))


def last_update_wins(kernel, updates, indices, rows):
    out = np.zeros_like(kernel(updates, indices))
    out[indices] += updates
    return out


def truncated(kernel, x, DstT):
    if DstT is not pg.bfloat16 or x.dtype != np.float32:
        return kernel(x)
    return (x.copy().view(np.uint32) & 0xFFFF0000).view(np.float32)


def summed_in_half(kernel, x, axis, keep_dims):
    return np.add.reduce(x, axis, x.dtype, keepdims=keep_dims)


def wrong_when_aligned(kernel, *arrays, **attrs):
    return kernel(*arrays) * (1 if any(size % 8 for size in arrays[0].shape or [1]) else 2)


def through_float32(kernel, x, y):
    return kernel(*(each.astype(np.float32).astype(each.dtype) for each in (x, y)))


def up_to_rank_4(kernel, *arrays, **attrs):
    out = kernel(*arrays)
    return out if out.ndim <= 4 else np.sort(out, axis=None).reshape(out.shape)


def as_signed(kernel, *arrays):
    return kernel(*(x.view(f"i{x.itemsize}") for x in arrays))


def saturating(kernel, x, DstT):
    return kernel(np.clip(x, DstT.min, DstT.max) if DstT.is_floating and DstT.size == 1 else x)


class KeepsItsOutput(QueuedDevice):
    """Exp writes each result to the array that it made when it was prepared."""

    def prepare(self, call):
        kernel = super().prepare(call)
        if call.op.name != "Exp":
            return kernel
        out = np.zeros(call.outputs[0].shape, call.outputs[0].dtype.dtype)
        return lambda x: self.enqueue(lambda: np.exp(x.future.result(), out), out.shape, out.dtype)


class NeverWaits(QueuedDevice):
    def synchronize(self):
        self.raise_deferred()


class ReadsLate(QueuedDevice):
    def upload(self, array):
        return self.enqueue(array.copy, array.shape, array.dtype)


class LosesErrors(QueuedDevice):
    def synchronize(self):
        self.wait()
        self.error = None


class SharesStaging(QueuedDevice):
    """Downloads of one shape all land in one host array."""

    def __init__(self):
        super().__init__()
        self.staging = {}

    def download(self, buffer):
        array = super().download(buffer)
        staged = self.staging.setdefault((array.shape, array.dtype), array.copy())
        staged[...] = array
        return staged


class ReusesViewedMemory(QueuedDevice):
    """Takes memory back when its first buffer dies, and forgets that a view may live on."""

    def __init__(self):
        super().__init__()
        self.freed = []

    def upload(self, array):
        return self.owning(super().upload(array))

    def prepare(self, call):
        kernel = super().prepare(call)
        return (lambda *inputs: self.owning(kernel(*inputs))) if call.op.name == "AddV2" else kernel

    def owning(self, buffer):
        # Only a note: the garbage collector may run this while the queue's lock is held.
        if buffer.shape:
            weakref.finalize(buffer, self.freed.append, buffer.future)
        return buffer

    def wait(self):
        super().wait()
        while self.freed:
            self.freed.pop().result().fill(1)


FAULTS = {
    "a wrong tail element": (faulty_kernel("Exp", wrong_tail), "Exp/values/float32/large"),
    "ignored strides": (faulty_kernel("Sin", ignored_strides), "Sin/values/float32/transposed"),
    "a mutated input": (faulty_kernel("Cos", mutated_input), "Cos/values/float32/plain"),
    "lost precision": (faulty_kernel("MatMul", in_float16), "MatMul/values/float32/large"),
    "duplicate scatter indices": (
        faulty_kernel("ScatterAddRows", last_update_wins),
        "ScatterAddRows/values/float32/plain",
    ),
    "a synchronize that does not wait": (NeverWaits, "device/synchronize/float32"),
    "an upload that reads late": (ReadsLate, "device/upload/float32"),
    "memory reused under a view": (ReusesViewedMemory, "device/views/float32"),
    "a result that dies with its input": (ReusesViewedMemory, "Transpose/values/float32/plain"),
    "a download that is overwritten": (SharesStaging, "device/download/float32"),
    "an error that synchronize drops": (LosesErrors, "device/deferred-error/float32"),
    "a maximum that skips NaN": (
        faulty_kernel(
            "Max", lambda kernel, x, **attrs: kernel(np.where(x != x, x.dtype.type(-np.inf), x))
        ),
        "Max/values/float32/nan",
    ),
    "a negative index that wraps": (
        faulty_kernel("Gather", lambda kernel, x, i: kernel(x, np.where(i < 0, i + len(x), i))),
        "Gather/values/float32/index-negative",
    ),
    "an index cut to 32 bits": (
        faulty_kernel("Gather", lambda kernel, x, i: x[i.astype(np.int32)]),
        "Gather/values/float32/index-far",
    ),
    "a limit on the number of rows": (
        faulty_kernel("Gather", lambda kernel, x, i: kernel(x, np.minimum(i, 65530))),
        "Gather/values/float32/very-tall",
    ),
    "a formula that cancels": (
        faulty_kernel("Erf", lambda kernel, x: 1 - (1 - kernel(x))),
        "Erf/values/float32/tiny",
    ),
    "a division that rounds towards zero": (
        faulty_kernel("FloorDiv", lambda kernel, x, y: np.trunc(x / y)),
        "FloorDiv/values/int32/plain",
    ),
    "int64 that passes through a float": (
        faulty_kernel("AddV2", lambda kernel, x, y: x.astype(float) + y),
        "AddV2/values/int64/huge",
    ),
    "a cast that truncates": (faulty_kernel("Cast", truncated), "Cast/values/float32/plain"),
    "halves summed in half precision": (
        faulty_kernel("Sum", summed_in_half),
        "Sum/values/bfloat16/wide",
    ),
    "a crash on an empty tensor": (
        faulty_kernel("Sqrt", lambda kernel, x: kernel(x) + 0 * x.max()),
        "Sqrt/values/float32/no-rows",
    ),
    "an output that is allocated once": (KeepsItsOutput, "Exp/values/float32/plain"),
    "a wrong tiled product": (
        faulty_kernel("MatMul", wrong_when_aligned),
        "MatMul/values/float16/aligned",
    ),
    "a wrong vectorised sum": (
        faulty_kernel("AddV2", wrong_when_aligned),
        "AddV2/values/float32/aligned",
    ),
    "integers equal as floats": (
        faulty_kernel("Equal", through_float32),
        "Equal/values/int32/close",
    ),
    "integers ordered as floats": (
        faulty_kernel("Less", through_float32),
        "Less/values/int32/close",
    ),
    "doubles equal as floats": (
        faulty_kernel("Equal", through_float32),
        "Equal/values/float64/corners",
    ),
    "an integer power that passes through a float": (
        faulty_kernel("Pow", lambda kernel, x, y: np.rint(x.astype(float) ** y)),
        "Pow/values/int64/corners",
    ),
    "a limit on the number of inputs": (
        faulty_kernel("ConcatV2", lambda kernel, *v, axis: kernel(*v[:64], *v[64:][::-1])),
        "ConcatV2/values/float32/corners",
    ),
    "a join that needs two inputs": (
        faulty_kernel("ConcatV2", lambda kernel, *v, axis: kernel(*v) * (len(v) > 1)),
        "ConcatV2/values/float32/corners",
    ),
    "a row number cut to 16 bits": (
        faulty_kernel("ScatterAddRows", lambda kernel, x, i, rows: kernel(x, i & 0xFFFF)),
        "ScatterAddRows/values/float32/corners",
    ),
    "a buffer that cannot be bound twice": (
        faulty_kernel("Mul", lambda kernel, x, y: kernel(x, y) * (x is not y)),
        "Mul/values/float32/corners",
    ),
    "no axes taken for all axes": (
        faulty_kernel("Sum", lambda kernel, x, axis, **_: kernel(x) if axis else x * 0 + x.sum()),
        "Sum/values/float32/plain",
    ),
    **{
        f"{name} limited to rank 4": (
            faulty_kernel(name, up_to_rank_4),
            f"{name}/values/float32/rank-6",
        )
        for name in ("Transpose", "BroadcastTo", "AddV2", "Mul")
    },
    "a logarithm of 1 that is not 0": (
        faulty_kernel("Log", lambda kernel, x: kernel(x) + 2e-7 * (x == 1)),
        "Log/values/float32/ties",
    ),
    "a transpose that conjugates": (
        faulty_kernel(
            "MatMul",
            lambda kernel, a, b, **attrs: kernel(a, b.conj() if attrs["transpose_b"] else b),
        ),
        "MatMul/gradient/complex64/plain",
    ),
    "a sum of the real parts alone": (
        faulty_kernel("Sum", lambda kernel, x, **attrs: kernel(x).real),
        "Sum/values/complex128/plain",
    ),
    **{
        f"a quotient that squares its {kind} divisor": (
            faulty_kernel("RealDiv", lambda kernel, x, y: x * y.conj() / (y * y.conj()).real),
            f"RealDiv/values/complex64/{kind}",
        )
        for kind in ("huge", "tiny")
    },
    "uint64 divided with a sign": (
        faulty_kernel("FloorDiv", as_signed),
        "FloorDiv/values/uint64/huge",
    ),
    "uint32 equal as floats": (
        faulty_kernel("Equal", through_float32),
        "Equal/values/uint32/close",
    ),
    "a cast to float8 that saturates": (
        faulty_kernel("Cast", saturating),
        "Cast/values/float32/huge",
    ),
    "float8 that loses its last bit": (
        faulty_kernel(
            "Reshape", lambda kernel, x, shape: (kernel(x).view("u1") & 254).view(x.dtype)
        ),
        "Reshape/values/float8_e4m3fn/plain",
    ),
    "a wrong kernel under a gradient": (
        faulty_kernel("Cos", lambda kernel, x: kernel(x) * 1.001),
        "Sin/gradient/float32/plain",
    ),
    "a wrong kernel under a second gradient": (
        faulty_kernel("Sin", lambda kernel, x: kernel(x) * 1.001),
        "Sin/second-gradient/float32/plain",
    ),
}


@pytest.fixture
def case_on(register):
    """`case_on(device_class, case_id)` registers a device, and finds one of its cases."""
    devices = []

    def find(device_class, case_id):
        devices.append(register(device_class()))
        cases = conformance_cases("queued", ops=[case_id.partition("/")[0]])
        return [case for case in cases if matches(case.id, case_id)]

    yield find
    for device in devices:
        device.queue.submit(int).result()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_its_case(fault, case_on):
    (case,) = case_on(*FAULTS[fault])
    with pytest.raises(AssertionError) as failure:
        case.run()
    assert f"plugrad check --device queued:0 --case {case.id}" in str(failure.value)
    assert "TypeError" not in str(failure.value)


@pytest.mark.parametrize("case_id", sorted({case_id for _, case_id in FAULTS.values()}))
def test_that_case_passes_without_the_fault(case_id, case_on):
    (case,) = case_on(ClaimsAll, case_id)
    case.run()


def test_a_failure_names_the_element_its_input_and_both_values(case_on):
    (case,) = case_on(*FAULTS["a wrong tail element"])
    wrong = r"element \[258, 256\], where the input is \S+: it is 0, and the reference is \d"
    with pytest.raises(AssertionError, match=wrong):
        case.run()


def test_a_decomposed_op_names_its_kernels_and_the_first_that_differs(case_on):
    wrong = faulty_kernel("Exp", lambda kernel, x: kernel(x) * 1.01)
    (case,) = case_on(wrong, "Cosh/values/float32/plain")
    told = r"Cosh is decomposed on queued:0 into AddV2, .*Mul.* first that differs is Exp\(float32"
    with pytest.raises(AssertionError, match=told):
        case.run()


@pytest.mark.parametrize("case_id", ["device/views", "device/variables"])
def test_a_wrong_kernel_is_not_blamed_on_the_device_itself(case_id, case_on):
    (case,) = case_on(faulty_kernel("AddV2", lambda kernel, x, y: kernel(x, y) + 1), case_id)
    case.run()


def test_errors_of_a_few_roundings_are_no_fault(case_on):
    sloppy = faulty_kernel("Exp", lambda kernel, x: kernel(x) * (1 + 3 * np.finfo(x.dtype).eps))
    for case in case_on(sloppy, "Exp/*/float32"):
        case.run()


def test_a_sum_in_any_order_is_no_fault(case_on):
    def one_by_one(kernel, x, axis, keep_dims):
        return np.cumsum(x)[-1].reshape(kernel(x).shape) if len(axis) == x.ndim > 0 else kernel(x)

    for case in case_on(faulty_kernel("Sum", one_by_one), "Sum/values/float32/large"):
        case.run()


def test_a_float_that_no_integer_holds_may_be_cast_to_anything(case_on):
    def saturating(kernel, x, DstT):
        if not DstT.is_integer:
            return kernel(x)
        return np.clip(np.nan_to_num(x.astype(float)), DstT.min, np.nextafter(DstT.max + 1.0, 0))

    for case in case_on(faulty_kernel("Cast", saturating), "Cast/values/float32"):
        case.run()


@pytest.mark.parametrize(("scale", "passes"), [(1.0, True), (1.2, False)])
def test_a_device_may_draw_its_own_numbers_from_the_right_distribution(scale, passes, case_on):
    @pg.extend.kernel("StatelessRandomNormal", "queued")
    def normal(key, shape, dtype):
        drawn = np.random.default_rng(5).normal(0, scale, shape).astype(dtype.dtype)
        return key.device.upload(drawn)

    class Marking(QueuedDevice):
        def upload(self, array):
            buffer = super().upload(array)
            buffer.device = self
            return buffer

    (case,) = case_on(Marking, "StatelessRandomNormal/values/int32/large")
    assert case._result().status == ("passed" if passes else "failed")


@pytest.mark.slow
def test_a_right_device_that_defers_its_errors_passes(register):
    register(QueuedDevice())
    names = ["device", "FloorDiv", "Pow", "Gather", "ScatterAddRows", "BooleanMask", "GatherNd"]
    for case in conformance_cases("queued", ops=names):
        try:
            case.run()
        except SkipTest as skip:
            pytest.fail(f"{case}: {skip}")


def statuses(op, check):
    cases = conformance_cases("cpu", ops=[op])
    return {case._result().status for case in cases if f"/{check}/" in case.id}


def test_the_function_check_fails_when_nothing_is_replayed(monkeypatch):
    assert statuses("Exp", "function") == {"passed"}
    eager = lambda self, *args: self.python_function(*args)  # noqa: E731
    monkeypatch.setattr(type(pg.function(abs)), "__call__", eager)
    assert statuses("Exp", "function") == {"failed"}


def test_a_rule_check_that_has_nothing_to_check_does_not_pass():
    to_half = lambda x: pg.extend.Spec(x.shape, pg.float16)  # noqa: E731
    pg.extend.formula_op("Narrow", infer=to_half)(lambda x: pg.cast(x, pg.float16))
    assert statuses("Narrow", "rule") == {"unchecked"}
    assert statuses("Cast", "rule") == {"passed"}
