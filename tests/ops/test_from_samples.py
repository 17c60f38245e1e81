"""What holds for every built-in op, checked on its own samples."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import PRIMITIVES, Sampler
from plugrad.testing import check_gradients
from plugrad_core.engine.dispatch import find_plan
from plugrad_ops import plugin
from support.toy_device import Toy

OPS = {op.name: op for op in plugin.plugrad_ops()}
SAMPLED = [name for name, op in OPS.items() if not op.stateful and "holds_graphs" not in op.traits]
WITHOUT_GRADIENT = {*plugin.plugrad_non_differentiable(), "AdjustContrastv2", "PreventGradient"}
TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-12}
TOLERANCE |= {"complex64": TOLERANCE["float32"], "complex128": TOLERANCE["float64"]}


def first_taken(op, *dtypes):
    return next(dtype for dtype in (*dtypes, *op.dtypes) if dtype in op.dtypes)


def outputs_of(op, inputs, attrs):
    return pg.nest.flatten(op(*map(pg.convert_to_tensor, inputs), **attrs))


def assert_same(got, wanted, context):
    assert [(y.dtype, y.shape) for y in got] == [(y.dtype, y.shape) for y in wanted], context
    for ours, theirs in zip(got, wanted, strict=True):
        tolerance = TOLERANCE.get(ours.dtype.name, 0)
        ours, theirs = np.asarray(ours, complex), np.asarray(theirs, complex)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=context)


@pytest.mark.parametrize("name", SAMPLED)
def test_every_op_has_samples_and_a_doc(name):
    assert OPS[name].doc
    assert OPS[name].draw_samples(Sampler(OPS[name].dtypes[-2:][0]))


@pytest.mark.parametrize("name", sorted(set(SAMPLED) - WITHOUT_GRADIENT))
def test_first_and_second_gradients_match_finite_differences(name):
    op = OPS[name]
    samples = op.draw_samples(Sampler(first_taken(op, pg.float64, pg.complex128)))
    if name == "Cast":
        samples = [sample for sample in samples if sample.attrs["DstT"] in (pg.float32, pg.float64)]
    assert samples
    for sample in samples:
        # The sine makes the upstream gradient vary, so that a linear op's rule is differentiated.
        def bent(*inputs, attrs=sample.attrs):
            floats = [y for y in outputs_of(op, inputs, attrs) if y.dtype.is_differentiable]
            return [pg.sin(pg.where(pg.math.is_inf(y), 0, y)) for y in floats]  # An empty maximum.

        check_gradients(bent, *sample.inputs, order=2)


def test_a_device_needs_at_most_thirty_kernels():
    assert len(PRIMITIVES) <= 30


@pytest.mark.parametrize("size", [(3, 4), (0, 4), (3, 0), (1, 1)], ids=str)
@pytest.mark.parametrize("name", SAMPLED)
def test_the_primitives_alone_give_the_same_result_or_error(name, size, register, monkeypatch):
    register(Toy())
    monkeypatch.setenv("PLUGRAD_FALLBACK", "allow" if name == "AdjustContrastv2" else "error")
    op = OPS[name]
    taken = [dtype for dtype in (pg.bool, *pg.extend.NUMBERS) if dtype in op.dtypes]
    for dtype in taken if size == (3, 4) else dict.fromkeys(taken[:1] + taken[-1:]):
        for sample in op.draw_samples(Sampler(dtype, *size)):
            if sample.attrs.get("DstT", dtype) not in pg.extend.ALL_DTYPES:
                continue  # The device lacks it.
            try:
                wanted = outputs_of(op, sample.inputs, sample.attrs)
            except pg.errors.InvalidArgumentError as error:
                assert 0 in size, f"{sample}: {error}"
                with pg.device("toy:0"), pytest.raises(type(error)):
                    outputs_of(op, sample.inputs, sample.attrs)
                continue
            with pg.device("toy:0"):
                assert_same(outputs_of(op, sample.inputs, sample.attrs), wanted, repr(sample))


@pytest.mark.parametrize("size", [(0, 4), (3, 0)], ids=str)
@pytest.mark.parametrize("name", sorted(set(SAMPLED) - WITHOUT_GRADIENT))
def test_empty_tensors_have_gradients_of_their_shape(name, size):
    op = OPS[name]
    for sample in op.draw_samples(Sampler(first_taken(op, pg.float32, pg.complex64), *size)):
        inputs = [pg.constant(array) for array in sample.inputs]
        with pg.GradientTape() as tape:
            tape.watch(inputs)
            try:
                outputs = outputs_of(op, inputs, sample.attrs)
            except pg.errors.OutOfRangeError:  # No index is valid on an empty axis.
                continue
        gradients = tape.gradient(outputs, inputs, unconnected_gradients="zero")
        assert [g.shape for g in gradients] == [x.shape for x in inputs]


@pytest.mark.parametrize("name", [name for name in SAMPLED if OPS[name].batch])
def test_a_batch_function_agrees_with_a_loop(name):
    op = OPS[name]
    dtype = first_taken(op, pg.float64, pg.complex128)
    draws = [op.draw_samples(Sampler(dtype, rng=np.random.default_rng(seed))) for seed in range(3)]
    for examples in zip(*draws, strict=True):
        count, attrs = len(examples[0].inputs), examples[0].attrs
        attrs = find_plan(name, [*map(pg.constant, examples[0].inputs)], attrs, None).attrs
        for batched in [[True] * count, *([i == j for j in range(count)] for i in range(count))]:
            rows = [
                [
                    own if has else first
                    for own, first, has in zip(
                        each.inputs, examples[0].inputs, batched, strict=True
                    )
                ]
                for each in examples
            ]
            wanted = [
                pg.stack(ys)
                for ys in zip(*(outputs_of(op, row, attrs) for row in rows), strict=True)
            ]
            stacked = [
                pg.constant(np.stack(column) if has else column[0])
                for column, has in zip(zip(*rows, strict=True), batched, strict=True)
            ]
            assert_same(
                pg.nest.flatten(op.batch(stacked, batched, **attrs)), wanted, repr(examples[0])
            )
