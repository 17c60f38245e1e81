"""Matrix products, norms, factorizations, and the parts of matrices."""

from plugrad._api.creation import eye as eye
from plugrad._api.euclidean import l2_normalize as l2_normalize
from plugrad._api.factorizations import cholesky as cholesky
from plugrad._api.factorizations import det as det
from plugrad._api.factorizations import eig as eig
from plugrad._api.factorizations import eigh as eigh
from plugrad._api.factorizations import eigvals as eigvals
from plugrad._api.factorizations import eigvalsh as eigvalsh
from plugrad._api.factorizations import expm as expm
from plugrad._api.factorizations import inv as inv
from plugrad._api.factorizations import logdet as logdet
from plugrad._api.factorizations import lu as lu
from plugrad._api.factorizations import matrix_rank as matrix_rank
from plugrad._api.factorizations import pinv as pinv
from plugrad._api.factorizations import qr as qr
from plugrad._api.factorizations import slogdet as slogdet
from plugrad._api.factorizations import solve as solve
from plugrad._api.factorizations import svd as svd
from plugrad._api.factorizations import triangular_solve as triangular_solve
from plugrad._api.linalg import band_part as band_part
from plugrad._api.linalg import diag as diag
from plugrad._api.linalg import diag_part as diag_part
from plugrad._api.linalg import einsum as einsum
from plugrad._api.linalg import global_norm as global_norm
from plugrad._api.linalg import matmul as matmul
from plugrad._api.linalg import matrix_transpose as matrix_transpose
from plugrad._api.linalg import matvec as matvec
from plugrad._api.linalg import norm as norm
from plugrad._api.linalg import tensordot as tensordot
from plugrad._api.linalg import trace as trace
from plugrad._api.matrices import adjoint as adjoint
from plugrad._api.matrices import cross as cross
from plugrad._api.matrices import normalize as normalize
from plugrad._api.matrices import set_diag as set_diag
from plugrad._api.namespaces import publish as _publish
from plugrad._api.solvers import cholesky_solve as cholesky_solve
from plugrad._api.solvers import lstsq as lstsq
from plugrad._api.solvers import lu_solve as lu_solve
from plugrad._api.solvers import tridiagonal_solve as tridiagonal_solve

_publish(globals())
