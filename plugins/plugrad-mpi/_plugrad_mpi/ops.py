"""The collectives, as ops. They run on the host, so they serve tensors of any device."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import plugrad as pg
from _plugrad_mpi import job
from plugrad import errors
from plugrad.extend import NUMBERS, Op, Plugin, Record, Spec, Tensor, as_int, dtypes

plugin = Plugin()

LARGEST_MESSAGE = 1 << 30  # Bytes.
_SUMMED = (*NUMBERS, dtypes.complex64, dtypes.complex128)


def check_reduction(op: object) -> None:
    if op not in ("sum", "mean"):
        raise errors.InvalidArgumentError(f"op is 'sum' or 'mean', not {op!r}.")


def _infer_all_reduce(x: Spec, op: str, context: str, names: Any) -> Spec:
    check_reduction(op)
    if op == "mean" and not x.dtype.is_differentiable:
        raise errors.ArgumentTypeError(f"a mean needs floats, not {x.dtype}. Use pg.cast.")
    return x


ALL_REDUCE: Op = plugin.add_op(
    Op(
        "MpiAllReduce",
        attrs={"op": "sum", "context": "", "names": ()},
        family="linear",
        dtypes=_SUMMED,
        infer=_infer_all_reduce,
        stateful=True,
        on_host=True,
        doc="The sum or mean of `x` over all MPI ranks, which must agree on `context`, and on "
        "the order of the `names` that they share.",
    )
)

BROADCAST: Op = plugin.add_op(
    Op(
        "MpiBroadcast",
        attrs={"root": 0},
        family="linear",
        dtypes=(dtypes.bool, *_SUMMED),
        normalize=lambda x, root: {"root": as_int(root, "root")},
        stateful=True,
        on_host=True,
        doc="The `x` of the MPI rank `root`.",
    )
)


def _pieces(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Views that cover a contiguous array. MPI counts a message's elements in 32 bits."""
    flat, step = array.reshape(-1), LARGEST_MESSAGE // array.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


@plugin.kernel(ALL_REDUCE)
def _all_reduce(x: NDArray[Any], op: str, context: str, names: Sequence[str]) -> NDArray[Any]:
    call = f"{context}takes the {op} of {x.dtype.name} of shape {x.shape}"
    with job.agreed(call) as world:
        from mpi4py import MPI

        if names:
            job.check_order(names)
        # MPI has no half precision, which is also too coarse to sum in.
        total = np.array(x, np.float32 if x.dtype.itemsize == 2 else x.dtype, order="C")
        for piece in _pieces(total):
            world.Allreduce(MPI.IN_PLACE, piece, MPI.SUM)
    if op == "mean":
        total /= world.size
    with np.errstate(over="ignore"):
        return total.astype(x.dtype, copy=False)


@plugin.kernel(BROADCAST)
def _broadcast(x: NDArray[Any], root: int) -> NDArray[Any]:
    with job.agreed(f"broadcasts {x.dtype.name} of shape {x.shape} from rank {root}") as world:
        if not 0 <= root < world.size:
            raise errors.InvalidArgumentError(f"There is no rank {root} among {world.size}.")
        result = np.array(x, order="C")
        for piece in _pieces(result):
            world.Bcast(piece.view(np.uint8), root)
    return result


# The rules give the gradient of the sum of all ranks' targets, for this rank's input.


@plugin.gradient(ALL_REDUCE, reads=[])
def _all_reduce_gradient(op: Record, upstream: Tensor) -> Any:
    return ALL_REDUCE(upstream, op=op.get_attr("op"))


@plugin.gradient(BROADCAST, reads=[])
def _broadcast_gradient(op: Record, upstream: Tensor) -> Any:
    # Every rank keeps the sum on its path, or a second derivative would leave the root waiting.
    is_root = job.rank() == op.get_attr("root")
    return pg.where(is_root, ALL_REDUCE(upstream), pg.zeros_like(upstream))


def all_reduce(tensor: Any, op: str = "sum", name: str | None = None) -> Any:
    """The `"sum"` or the `"mean"` of `tensor` over all ranks."""
    return ALL_REDUCE(tensor, op=op)


def broadcast(tensor: Any, root: int = 0, name: str | None = None) -> Any:
    """The `tensor` of rank `root`. The other ranks pass one of the same shape and dtype."""
    return BROADCAST(tensor, root=root)


def layout(call: str, tensors: list[Any], what: str) -> str:
    """A `context` on which ranks agree only if their tensors match one by one."""
    lines = [f"calls {call}\n", f"has {len(tensors)} {what}s\n"]
    lines += [
        f"has {each.dtype} of shape {tuple(each.shape)} as {what} {index}\n"
        for index, each in enumerate(tensors)
    ]
    return "".join(lines)


def names_of(tensors: list[Any]) -> tuple[str, ...]:
    return tuple(getattr(each, "name", "") for each in tensors)


def broadcast_variables(variables: Iterable[Any], root: int = 0) -> None:
    """Give each of `variables` the value that it has on rank `root`."""
    is_list = isinstance(variables, Iterable) and not isinstance(variables, pg.Variable)
    listed = list(variables) if is_list else []
    if not listed or not all(isinstance(each, pg.Variable) for each in listed):
        raise errors.InvalidArgumentError(
            "broadcast_variables takes a list of variables, such as model.variables. A layer has "
            "none before its first call."
        )
    ALL_REDUCE(0, context=layout("broadcast_variables", listed, "variable"), names=names_of(listed))
    for variable, value in [(each, broadcast(each, root)) for each in listed]:
        variable.assign(value)
