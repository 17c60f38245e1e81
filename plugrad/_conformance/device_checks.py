"""What is checked of a device itself: its transfers, its queue and its memory."""

import gc
import statistics
from collections.abc import Callable
from time import perf_counter

import numpy as np

from plugrad._conformance.hard_values import Array
from plugrad._conformance.layouts import dense
from plugrad._conformance.trial import ConformanceError, fill_free_memory, identical, read
from plugrad_core.engine import scope
from plugrad_core.extend import Device, DType, MemoryStats, Sampler, Spec, Tensor, raw_ops
from plugrad_core.frontend.variable import Variable
from plugrad_core.host import placement
from plugrad_core.types.errors import OutOfRangeError

_SHAPES = ((5, 7), (259, 257), (1024, 513))  # A pool may treat small and large blocks differently.
_LONG_ENOUGH = 0.05  # Seconds of queued work, against which a read is timed.


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ConformanceError(problem)


def _arrays(dtype: DType) -> list[Array]:
    return [Sampler(dtype).values(*shape) for shape in _SHAPES]


def round_trip(device: Device, dtype: DType) -> None:
    """Any array comes back as it went, whatever its shape and its strides on the host."""
    block = Sampler(dtype).values(4, 6, 5)
    part = dtype.real_dtype
    edges = [False, True] if dtype.is_bool else [part.min, part.max, 0]
    edges += [np.nan, np.inf, -np.inf] if part.is_floating else []
    edges += [complex(1, each) for each in edges] if dtype.is_complex else []
    arrays = {
        "scalar": block[0, 0, 0, ...],
        "empty": block[:0],
        "extreme": np.array(edges, dtype.dtype),
        "transposed": block.T,
        "strided": block[::-1, 1::2],
        "broadcast": np.broadcast_to(block[0, 0], (3, 5)),
        "large": _arrays(dtype)[1],
    }
    for kind, array in arrays.items():
        buffer = device.upload(array)
        spec = device.describe(buffer)
        wanted = Spec(array.shape, dtype)
        _require(spec == wanted, f"an upload of {wanted} is described as {spec}")
        _require(identical(device.download(buffer), array), f"the {kind} array came back changed")


def _queue_work(device: Device, size: int) -> Tensor:
    """A scalar at the end of matrix products, which take far longer to run than to queue."""
    x = weights = dense(np.full((size, size), 1 / size, np.float32), device)
    for _ in range(16):
        x = x @ weights
    total: Tensor = raw_ops.Sum(x)
    return total


def upload(device: Device, dtype: DType) -> None:
    """The array's owner may change it as soon as `upload` returns, even behind queued work."""
    for wanted in _arrays(dtype) * 3:
        array = wanted.copy()
        busy = _queue_work(device, 192)
        buffer = device.upload(array)
        array[...] = 99
        _require(
            identical(device.download(buffer), wanted),
            "a write to the array after upload returned reached the buffer: upload must copy it",
        )
        read(busy)


def download(device: Device, dtype: DType) -> None:
    """What `download` gave stays as it is, through other downloads and the buffer's reuse."""
    for array in _arrays(dtype):
        first = device.download(device.upload(array))
        for other in fill_free_memory(device, [array]):
            read(other + other)
        _require(identical(first, array), "a downloaded array changed: its memory was reused")


def synchronize(device: Device, dtype: DType) -> None:
    """Nothing is left to wait for after `synchronize`, so a scalar is then read at once."""

    def timed(size: int) -> tuple[float, float]:
        start = perf_counter()
        total = _queue_work(device, size)
        device.synchronize()
        synchronized = perf_counter()
        read(total)
        return synchronized - start, perf_counter() - synchronized

    # Only work that is long every time counts: one run may have built kernels or been held up.
    for size in (64, 128, 256, 384, 512, 768, 1024, 2048):
        runs = [timed(size)]
        while len(runs) < 6 and sum(runs[-1]) > _LONG_ENOUGH:
            runs.append(timed(size))
        if sum(runs[-1]) > _LONG_ENOUGH:
            break
    waited, late = map(statistics.median, zip(*runs, strict=True))
    _require(
        late < max(waited, _LONG_ENOUGH) / 4,
        f"synchronize does not wait: it returned after {waited * 1e3:.0f} ms, and reading one "
        f"number then took {late * 1e3:.0f} ms more",
    )


def deferred_error(device: Device, dtype: DType) -> None:
    """`synchronize` raises an error that is still to be reported, and the device then goes on."""
    array = _arrays(dtype)[0]
    table = dense(array, device)
    try:
        kept = raw_ops.Gather(table, dense(np.array([1, 5], np.int32), device))
        device.synchronize()
    except OutOfRangeError:
        rows = raw_ops.Gather(table, dense(np.array([1, 4], np.int32), device))
        _require(identical(read(rows), array[[1, 4]]), "results are wrong after an error")
        return
    del kept
    raise ConformanceError("neither Gather nor synchronize raised for an index out of range")


def views(device: Device, dtype: DType) -> None:
    """A buffer is not reused while a view of it, or a view of that view, lives."""

    def view_of(base: Tensor) -> Tensor:
        view: Tensor = raw_ops.Transpose(raw_ops.Reshape(base, shape=base.shape[::-1]))[1:]
        return view

    for array in _arrays(dtype):
        x = dense(array, device)
        kept = x + x
        wanted = read(view_of(kept))  # From the device, so that a wrong kernel is not blamed here.
        view = view_of(x + x)
        del x, kept
        others = [other + other for other in fill_free_memory(device, [array] * 2)]
        _require(identical(read(view), wanted), "a view changed once its base had been freed")
        del others


def variables(device: Device, dtype: DType) -> None:
    """Assignments take effect in order, and leave what was read before as it was."""
    array = _arrays(dtype)[0]
    variable = Variable(dense(array, device))
    before = raw_ops.Identity(variable)
    total = read(before + before)
    variable.assign_add(before)
    _require(variable.device == device.name, f"a variable is on {variable.device}")
    _require(identical(np.asarray(variable), total), "an assignment was lost")
    _require(identical(read(before), array), "an assignment changed a tensor that was read earlier")


def memory_stats(device: Device, dtype: DType) -> None:
    """If memory is counted: a buffer counts until it is freed, and the peak until it is reset."""
    if device.memory_stats() is None:
        return

    def stats() -> MemoryStats:
        device.synchronize()
        found = device.memory_stats()
        assert found is not None
        _require(0 <= found.in_use <= found.peak, f"memory_stats gave {found}")
        return found

    x = dense(array := _arrays(dtype)[2], device)
    read(x + x)  # Its kernel may keep some memory.
    for make in (lambda: device.upload(array), lambda: x + x):
        gc.collect()
        device.reset_peak_memory()
        before, kept = stats(), make()
        added = stats().in_use - before.in_use
        del kept
        after, size = stats(), array.nbytes
        _require(before.peak - before.in_use < size / 2, "reset_peak_memory left an old peak")
        _require(size <= added <= 2 * size, f"a buffer of {size:,} bytes counts as {added:,}")
        _require(after.in_use - before.in_use < size / 2, "a freed buffer still counts as in use")
        _require(after.peak >= before.in_use + size, "the peak misses a buffer that was freed")


def events(device: Device, dtype: DType) -> None:
    """The time between two events is in seconds, and takes in the work queued between them."""
    for size in (64, 128, 256, 384, 512, 768, 1024, 2048):
        shares = list[float]()
        while len(shares) < 4:
            device.synchronize()
            began, start = perf_counter(), device.record_event()
            total = _queue_work(device, size)
            seconds = device.elapsed_time(start, device.record_event())
            read(total)
            passed = perf_counter() - began
            _require(
                0 <= seconds <= 1.1 * passed + 1e-3,
                f"elapsed_time gave {seconds:.3g} for {passed:.3g} seconds on the host's clock",
            )
            if passed < _LONG_ENOUGH:
                break
            shares.append(seconds / passed)
        else:
            _require(
                statistics.median(shares) > 0.5,
                f"elapsed_time gave {statistics.median(shares):.1%} of the time that the work "
                "took: an event must happen after the work queued before it",
            )
            return


def peer_copy(device: Device, dtype: DType) -> None:
    """A copy from another device of the backend has the finished values, and keeps them."""
    peers = [each for each in placement.open_backend(device.backend).devices if each is not device]
    for peer in [each for each in peers if dtype in each.dtypes][:1]:
        for array in _arrays(dtype):
            x = dense(array, peer)
            with scope.Changed(device=peer):
                busy = _queue_work(peer, 192)
                made = [x + x, raw_ops.Transpose(x), x[1:], x[::-1, 1::2], x[:0], x[1, 2]]
            copies = [device.copy_from_peer(peer, each._buffer) for each in made]
            wanted = [np.array(read(each)) for each in made]
            del x, made
            with scope.Changed(device=peer):
                others = [other + other for other in fill_free_memory(peer, [array] * 2)]
            for copy, values in zip(copies, wanted, strict=True):
                _require(
                    identical(device.download(copy), values),
                    f"a copy of {Spec(values.shape, dtype)} from {peer} has other values",
                )
            del others, busy
        _require_own_memory(device, peer, _arrays(dtype)[2])


def _require_own_memory(device: Device, peer: Device, array: Array) -> None:
    """Devices that share memory may share buffers. Only their counts show that they do not."""

    def in_use() -> int:
        peer.synchronize()
        device.synchronize()
        stats = device.memory_stats()
        return stats.in_use if stats else 0

    def added(make: Callable[[], object]) -> bool:
        gc.collect()
        before = in_use()
        kept.append(make())
        return in_use() - before >= array.nbytes / 2

    kept: list[object] = []
    if device.memory_stats() is None or added(lambda: peer.upload(array)):
        return
    _require(
        added(lambda: device.copy_from_peer(peer, kept[0]))
        or not added(lambda: device.upload(array)),
        f"a copy from {peer} takes no memory on {device}, though an upload does: copy_from_peer "
        "must give a buffer of this device, and not the peer's own",
    )


DEVICE_CHECKS: dict[str, Callable[[Device, DType], None]] = {
    "round-trip": round_trip,
    "upload": upload,
    "download": download,
    "synchronize": synchronize,
    "deferred-error": deferred_error,
    "views": views,
    "variables": variables,
    "memory-stats": memory_stats,
    "events": events,
    "peer-copy": peer_copy,
}
