"""The kit finds faults in a device's optional methods, and none in a right device."""

import weakref
from time import perf_counter

import pytest

from plugrad.extend import Backend, MemoryStats, hookimpl
from plugrad.testing import conformance_cases
from support.queued_device import QueuedDevice


class Complete(QueuedDevice):
    in_use = peak = 0

    def enqueue(self, function, shape, dtype):
        buffer, size = super().enqueue(function, shape, dtype), dtype.itemsize
        for each in shape:
            size *= each
        self.count(size)
        weakref.finalize(buffer, self.count, -size)
        return buffer

    def count(self, size):
        self.in_use += size
        self.peak = max(self.peak, self.in_use)

    def memory_stats(self):
        return MemoryStats(self.in_use, self.peak)

    def reset_peak_memory(self):
        self.peak = self.in_use

    def record_event(self):
        return self.queue.submit(perf_counter)

    def elapsed_time(self, start, end):
        return end.result() - start.result()

    def copy_from_peer(self, peer, buffer):
        return self.enqueue(buffer.future.result().copy, buffer.shape, buffer.dtype)

    @hookimpl
    def plugrad_backends(self):
        return [Backend("queued", lambda: [self, self.peer])]


def ignoring_strides(self, peer, buffer):
    return self.upload(buffer.future.result().ravel("K").reshape(buffer.shape))


FAULTS = {
    "a freed buffer still counts": (
        "memory-stats",
        {"count": lambda self, size: Complete.count(self, max(size, 0))},
    ),
    "counts as 525,312": (
        "memory-stats",
        {"count": lambda self, size: Complete.count(self, int(size / 4))},
    ),
    "left an old peak": ("memory-stats", {"reset_peak_memory": lambda self: None}),
    "the peak misses": (
        "memory-stats",
        {"memory_stats": lambda self: MemoryStats(self.in_use, self.in_use)},
    ),
    "on the host's clock": (
        "events",
        {"elapsed_time": lambda *arguments: 1e3 * Complete.elapsed_time(*arguments)},
    ),
    "after the work queued before it": (
        "events",
        {"record_event": lambda self: perf_counter(), "elapsed_time": lambda self, a, b: b - a},
    ),
    "has other values": ("peer-copy", {"copy_from_peer": ignoring_strides}),
    "not the peer's own": ("peer-copy", {"copy_from_peer": lambda self, peer, buffer: buffer}),
}


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def run(register, check, methods):
    device, peer = type("Device", (Complete,), methods)(), QueuedDevice()
    device.peer, peer.name = peer, "queued:1"
    register(device)
    register(type("Kernels", (), {"plugrad_kernel": peer.plugrad_kernel})())
    cases = conformance_cases("queued:0", ops=["device"])
    (case,) = [each for each in cases if each.id == f"device/{check}/float32"]
    case.run()


@pytest.mark.parametrize("check", ["memory-stats", slow("events"), "peer-copy"])
def test_a_right_device_passes(register, check):
    run(register, check, {})


def test_devices_that_do_not_count_memory_may_share_a_buffer(register):
    sharing = {"copy_from_peer": lambda self, peer, buffer: buffer, "memory_stats": lambda s: None}
    run(register, "peer-copy", sharing)


@pytest.mark.parametrize("message", [slow(m) if "queued" in m else m for m in FAULTS])
def test_a_planted_fault_is_named(register, message):
    with pytest.raises(AssertionError, match=message):
        run(register, *FAULTS[message])
