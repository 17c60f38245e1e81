"""The stand-in's factorizations, and the functions and methods that only they need."""

import warnings
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace

import numpy as np
import scipy.linalg

from support.cupy_stand_in import routines
from support.cupy_stand_in.arrays import UFUNCS, ndarray, new, operands, ufunc
from support.cupy_stand_in.gpus import get_current_stream, queue
from support.cupy_stand_in.routines import offered

_on_failure = ContextVar("on_failure", default="ignore")


@contextmanager
def errstate(*, linalg):
    token = _on_failure.set(linalg)
    try:
        yield
    finally:
        _on_failure.reset(token)


def _matrices(*arrays):
    hosts = operands(*arrays)
    assert all(x.dtype.char in "fdFD" and x.ndim >= 2 and x.size for x in hosts)
    assert np.isfinite(hosts[0]).all(), "cuSOLVER promises nothing for NaN or infinity"
    return hosts


def _run(function, *arrays, **keywords):
    """Unless it is told to raise, CuPy returns whatever a failed routine has left."""
    hosts = _matrices(*arrays)
    if _on_failure.get() == "raise":
        get_current_stream().synchronize()
    try:
        with np.errstate(all="ignore"):
            result = function(*hosts, **keywords)
    except np.linalg.LinAlgError:
        if _on_failure.get() == "raise":
            raise
        result = np.ones_like(hosts[-1])
    return tuple(map(new, result)) if isinstance(result, tuple) else new(result)


def _turned(vectors):
    """Another library chooses other signs and phases."""
    return vectors * np.resize(
        [-1, 1j if vectors.dtype.kind == "c" else 1], vectors.shape[-1]
    ).astype(vectors.dtype)


def _eigenvectors(function, a):
    values, vectors = _run(function, a)
    return values, new(_turned(vectors._host))


def _svd(a, full_matrices=True, compute_uv=True):
    result = _run(np.linalg.svd, a, full_matrices=full_matrices, compute_uv=compute_uv)
    if not compute_uv:
        return result
    u, s, v_adjoint = result
    return new(_turned(u._host)), s, new(_turned(v_adjoint._host.mT.conj()).mT.conj())


def _require_one_batch(a, b):
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("CuPy does not broadcast batches.")


def _solve(a, b):
    _require_one_batch(a, b)
    return _run(np.linalg.solve, a, b)


def solve_triangular(a, b, *, lower):
    _require_one_batch(a, b)
    return _run(lambda a, b: np.linalg.solve(np.tril(a) if lower else np.triu(a), b), a, b)


def lu_factor(a, *, check_finite):
    (host,) = _matrices(a)
    assert host.ndim == 2
    packed, swaps, failure = scipy.linalg.get_lapack_funcs("getrf", [host])(host)
    get_current_stream().synchronize()
    if failure:
        warnings.warn("Singular matrix.", RuntimeWarning, stacklevel=2)
    return new(packed), new(swaps)


routines.FUNCTIONS["linalg"] = SimpleNamespace(
    cholesky=lambda a: _run(np.linalg.cholesky, a),
    det=lambda a: _run(np.linalg.det, a),
    eig=lambda a: _eigenvectors(np.linalg.eig, a),
    eigh=lambda a: _eigenvectors(np.linalg.eigh, a),
    eigvalsh=lambda a: _run(np.linalg.eigvalsh, a),
    inv=lambda a: _run(np.linalg.inv, a),
    qr=lambda a, mode: _run(np.linalg.qr, a, mode=mode),
    slogdet=lambda a: _run(np.linalg.slogdet, a),
    solve=_solve,
    svd=_svd,
)
MODULES = {
    "cupyx": {"errstate": errstate},
    "cupyx.scipy.linalg": {"lu_factor": lu_factor, "solve_triangular": solve_triangular},
}


@offered
def argsort(a, axis, kind):
    return new(np.argsort(*operands(a), axis, kind))


@offered
def eye(N):
    queue()
    return new(np.eye(N))


@offered
def stack(tup):
    return new(np.stack(operands(*tup)))


@offered
def take_along_axis(a, indices, axis):
    return new(np.take_along_axis(*operands(a, indices), axis))


UFUNCS.update({name: ufunc(name, getattr(np, name)) for name in ("exp2", "log2")})
_METHODS = {
    "all": lambda self: new(operands(self)[0].all()),
    "conj": lambda self: UFUNCS["conjugate"](self),
    "diagonal": lambda self, offset, axis1, axis2: self._view(
        self._host.diagonal(offset, axis1, axis2)
    ),
    "tolist": lambda self: self.get().tolist(),
    "__abs__": lambda self: UFUNCS["absolute"](self),
    "__ge__": lambda self, other: UFUNCS["greater_equal"](self, other),
    "__matmul__": lambda self, other: routines.matmul(self, other),
}
for _name, _method in _METHODS.items():
    setattr(ndarray, _name, _method)
