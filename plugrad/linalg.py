"""Matrix products, norms, factorizations, and the parts of matrices."""

from plugrad._api.creation import eye as eye
from plugrad._api.factorizations import cholesky as cholesky
from plugrad._api.factorizations import det as det
from plugrad._api.factorizations import inv as inv
from plugrad._api.factorizations import slogdet as slogdet
from plugrad._api.factorizations import solve as solve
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
from plugrad._api.namespaces import publish as _publish

_publish(globals())
