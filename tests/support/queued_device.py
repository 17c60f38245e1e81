"""A device that queues its work on a thread, has views, and defers its errors to the next read.

It is right as it stands. A subclass plants a fault.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import plugrad as pg
from plugrad.extend import PRIMITIVES, Backend, Device, PreparedKernel, hookimpl
from plugrad_devices.cpu import kernels


class Pending:
    def __init__(self, future, shape, dtype):
        self.future, self.shape, self.dtype = future, shape, dtype


class QueuedDevice(Device):
    """The device `queued:0`, and its own plugin."""

    name = "queued:0"
    dtypes = (pg.bool, *pg.extend.NUMBERS)

    def __init__(self):
        self.queue = ThreadPoolExecutor(1)
        self.error = None

    def enqueue(self, function, shape, dtype):
        def work():
            try:
                with np.errstate(all="ignore"):
                    return np.asarray(function())
            except Exception as error:
                self.error = self.error or error
                return np.zeros(shape, dtype)

        return Pending(self.queue.submit(work), shape, dtype)

    def wait(self):
        self.queue.submit(int).result()

    def raise_deferred(self):
        error, self.error = self.error, None
        if error is not None:
            raise error

    def upload(self, array):
        copy = array.copy()
        return self.enqueue(lambda: copy, array.shape, array.dtype)

    def download(self, buffer):
        self.wait()
        self.raise_deferred()
        return buffer.future.result()

    def synchronize(self):
        self.wait()
        self.raise_deferred()

    def compute(self, call, kernel, *arrays):
        """Runs on the queue's thread."""
        return kernel(*arrays)

    def prepare(self, call):
        compute = partial(self.compute, call, kernels.preparer(call.op)(call))
        shape, dtype = call.outputs[0]
        return lambda *buffers: self.enqueue(
            lambda: compute(*(each.future.result() for each in buffers)), shape, dtype.dtype
        )

    @hookimpl
    def plugrad_backends(self):
        return [Backend("queued", lambda: [self])]

    @hookimpl
    def plugrad_kernel(self, op, device):
        if device is self and op.name in PRIMITIVES:
            return PreparedKernel(self.prepare, direct=True)
        return None
