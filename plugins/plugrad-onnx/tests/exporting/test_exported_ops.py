"""Every built-in op's samples agree in onnxruntime, or are refused."""

from itertools import islice

import numpy as np
import onnxruntime
import plugrad_onnx
import pytest
from plugrad_onnx._exporting.table import BUILT_IN

import plugrad as pg
from plugrad.extend import Sampler

OPS = {
    op.name: op
    for op in pg.extend.plugin_manager().get_plugin("ops").plugrad_ops()
    if not (op.stateful or "holds_graphs" in op.traits)
}
LACKING = """
    BesselI Betainc BetaincDerivative Igamma IgammaDerivative Igammac Polygamma Zeta ZetaDerivative
    Cholesky CholeskyOrNan Eig LogMatrixDeterminant Lu MatrixCofactors MatrixExponential Qr Svd
    MatrixInverse MatrixPseudoInverse MatrixSolve MatrixTriangularSolve SelfAdjointEigV2
    TridiagonalSolve Angle Conj Complex Imag Real ComplexFFT DCT InverseRealFFT RealFFT
    ArgUnique BooleanMask Where Bitcast NextAfter NextKey SeedKey
"""
REFUSED = LACKING.split() + [name for name, op in OPS.items() if "random" in op.traits]
TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-11}
DTYPES = [pg.float32, pg.float64, pg.bfloat16, pg.int8, pg.int64, pg.uint64, pg.bool]
DTYPES += [pg.float8_e5m2]
# An infinity has no integer. If infinite inputs make all scores -inf, ONNX's Attention gives NaN.
FINITE_ONLY = ["Cast", "Attention"]
EDGES = [np.nan, np.inf, -np.inf, 0.0]


class Edges(Sampler):
    """Puts NaN, infinities and zero, or the limits of an integer dtype, among the values."""

    def values(self, *shape, **domain):
        values = np.array(super().values(*shape, **domain))
        if not self.dtype.is_bool:
            edges = EDGES if self.dtype.is_floating else [self.dtype.min, self.dtype.max]
            for place in np.flatnonzero(self.rng.random(values.size) < 0.2):
                values.flat[place] = edges[self.rng.integers(len(edges))]
        return values


def calls_of(op, sampler):
    """The samples that plugrad runs without an error, with its results."""
    with np.errstate(all="ignore"):
        samples = op.draw_samples(sampler)
    for sample in samples:
        try:
            results = pg.nest.flatten(op(*map(pg.constant, sample.inputs), **sample.attrs))
        except pg.errors.InvalidArgumentError:
            assert type(sampler) is Edges or not sampler.m
            continue
        if not any(y.dtype.is_complex for y in results):
            yield sample, results


def feedable(dtype):
    """onnxruntime's Python takes and gives only NumPy's own dtypes."""
    return dtype if np.dtype(dtype.dtype).isbuiltin == 1 else pg.float32


def run_exported(op, samples, path):
    arrays = [x for sample in samples for x in sample.inputs]
    dtypes = [pg.as_dtype(x.dtype) for x in arrays]

    def function(*inputs):
        rest = map(pg.cast, inputs, dtypes)
        results = [op(*[next(rest) for _ in each.inputs], **each.attrs) for each in samples]
        return [pg.cast(y, feedable(y.dtype)) for y in pg.nest.flatten(results)]

    specs = [pg.TensorSpec(x.shape, feedable(d)) for x, d in zip(arrays, dtypes, strict=True)]
    plugrad_onnx.export(function, specs, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    inputs = zip(session.get_inputs(), arrays, specs, strict=True)
    return session.run(None, {x.name: a.astype(spec.dtype.dtype) for x, a, spec in inputs})


def check(op, calls, path):
    found = iter(run_exported(op, [sample for sample, _ in calls], path))
    for sample, results in calls:
        for result, y in zip(results, found, strict=False):
            wanted = np.asarray(result.numpy()).astype(feedable(result.dtype).dtype)
            if tolerance := TOLERANCE.get(result.dtype.name):
                np.testing.assert_allclose(
                    y, wanted, tolerance, tolerance, err_msg=repr(sample), strict=True
                )
            else:
                np.testing.assert_array_equal(y, wanted, repr(sample), strict=True)


@pytest.mark.parametrize("name", sorted(OPS.keys() - REFUSED))
def test_an_ops_samples_agree_in_onnxruntime(name, tmp_path):
    """All of them in one dtype. An op with an exporter also meets edges, and each kind of dtype."""
    op, edges = OPS[name], Sampler if name in FINITE_ONLY else Edges
    first, *others = [dtype for dtype in DTYPES if dtype in op.dtypes]
    calls = [*calls_of(op, Sampler(first))]
    assert calls
    if name in BUILT_IN:
        others = [dtype for dtype in others if (name, dtype) != ("MatrixDeterminant", pg.float64)]
        for sampler in (edges(first), Sampler(first, 0, 3), *map(edges, others)):
            calls += islice(calls_of(op, sampler), 1)
    check(op, calls, tmp_path / "model.onnx")


@pytest.mark.parametrize("name", REFUSED)
def test_an_op_that_onnx_lacks_is_refused_by_name(name, tmp_path):
    op = OPS[name]
    dtype = next((each for each in op.dtypes if each.is_complex), op.dtypes[-1])
    sample = op.draw_samples(Sampler(dtype))[0]

    named = {"Angle": "Real", "Conj": "Complex"}.get(name, name)  # In their formulas.
    with pytest.raises(pg.errors.UnimplementedError, match=rf"^{named} at .*exported_ops.py:\d+"):
        plugrad_onnx.export(lambda: op(*sample.inputs, **sample.attrs), [], tmp_path / "model.onnx")
    assert not [*tmp_path.iterdir()]
