"""Data-parallel training over MPI. Importing this does not start MPI; the first call does.

Every rank must make the same calls in the same order.
"""

from _plugrad_mpi import job as _job
from _plugrad_mpi.job import rank, size
from _plugrad_mpi.ops import all_reduce, broadcast, broadcast_variables, plugin

from plugrad_mpi._tape import DistributedGradientTape

__all__ = [
    "DistributedGradientTape",
    "all_reduce",
    "broadcast",
    "broadcast_variables",
    "plugin",
    "rank",
    "size",
]

_job.guard_if_launched()
