"""Factorizations stay on the GPU, and give the CPU's results and errors."""

import numpy as np
import pytest

import plugrad as pg
from plugrad_devices.cuda.device import CudaDevice

pytestmark = pytest.mark.usefixtures("cupy")
linalg = pg.linalg
CALLS = {
    **{name: getattr(linalg, name) for name in ("det", "eig", "eigh", "eigvalsh", "expm", "inv")},
    **{name: getattr(linalg, name) for name in ("lu", "qr", "slogdet", "svd")},
    "pinv": lambda x: pg.raw_ops.MatrixPseudoInverse(x, [[1e-3]]),
    "cholesky": pg.raw_ops.Cholesky,
    "lenient": pg.raw_ops.CholeskyOrNan,
    "solve": lambda x: linalg.solve(x, x[0], adjoint=True),
    "triangular_solve": lambda x: linalg.triangular_solve(x[0], x, adjoint=True),
}


def outcome(name, value, device):
    with pg.device(device):
        try:
            results = pg.nest.flatten(CALLS[name](pg.constant(value)))
        except pg.errors.InvalidArgumentError as error:
            return str(error)
    assert {each.device for each in results} == {pg.constant(0).to(device).device}
    return results


@pytest.mark.parametrize(("size", "dtype"), [(3, "complex128"), (33, "float32")])
@pytest.mark.parametrize("name", CALLS)
def test_a_regular_matrix_is_not_copied_to_the_host(name, size, dtype, monkeypatch):
    noise = np.random.default_rng(0).normal(size=(2, size, 2 * size)).view("complex128") / size
    value = np.diag(np.arange(1, size + 1)) / 4 + (noise if size == 3 else noise.real) / 8
    with monkeypatch.context() as patch:
        patch.setattr(CudaDevice, "download", None)
        results = outcome(name, value.astype(dtype), "cuda:1")
    for got, wanted in zip(results, outcome(name, value.astype(dtype), "cpu"), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), 1e-4, 1e-4, strict=True)


BAD = {
    "nan": [[1, 0], [np.nan, 1]],
    "unread infinity": [[1, np.inf], [0, 1]],
    "singular": [[1, 0], [2, 0]],
    "empty": np.zeros((0, 0)),
}


@pytest.mark.parametrize("kind", BAD)
@pytest.mark.parametrize("name", CALLS)
def test_a_bad_matrix_gets_the_cpus_result_or_error_after_a_good_one(name, kind):
    value = np.array([BAD[kind]], "float64")
    outcome(name, np.eye(value.shape[-1])[None], "cuda:1")
    got, wanted = outcome(name, value, "cuda:1"), outcome(name, value, "cpu")
    if isinstance(wanted, str):
        assert got in (wanted, wanted.partition(", in ")[2])  # The CPU also names the function.
        return
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-12, strict=True)


def test_a_replay_refuses_a_bad_matrix_too():
    inverse = pg.function(linalg.inv, strict=True)
    with pg.device("cuda:1"):
        for scale in (1.0, 2.0, 4.0):
            assert inverse(pg.constant([[scale]])).numpy() == 1 / scale
        with pytest.raises(pg.errors.InvalidArgumentError, match="not invertible"):
            inverse(pg.constant([[0.0]]))


def test_a_routine_that_cusolver_lacks_is_left_to_the_host(cupy, monkeypatch):
    def absent(a):
        raise RuntimeError("geev is not available")

    monkeypatch.setattr(cupy.linalg, "eig", absent)
    assert outcome("eig", np.diag([2.0, 1.0]), "cuda:1")[0].numpy().tolist() == [1, 2]
