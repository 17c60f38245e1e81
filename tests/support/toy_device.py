"""A second device for tests: the CPU's kernels for the primitives alone, on opaque buffers."""

import numpy as np

import plugrad as pg
from plugrad.extend import PRIMITIVES, Backend, Device, PreparedKernel, hookimpl
from plugrad_devices.cpu import kernels


class Box:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype


class ToyDevice(Device):
    def __init__(self, name, dtypes):
        self.name, self.dtypes = name, dtypes
        self.downloads = 0

    def upload(self, array):
        return Box(array.copy())

    def download(self, buffer):
        self.downloads += 1
        return buffer.array


class Toy:
    """The plugin. Its devices are toy:0 and toy:1."""

    def __init__(self, dtypes=(pg.bool, *pg.extend.NUMBERS)):
        self.devices = [ToyDevice(f"toy:{index}", dtypes) for index in range(2)]

    @hookimpl
    def plugrad_backends(self):
        return [Backend("toy", lambda: self.devices)]

    @hookimpl
    def plugrad_kernel(self, op, device):
        def prepare(call):
            kernel = kernels.preparer(call.op)(call)
            return lambda *boxes: Box(np.asarray(kernel(*(box.array for box in boxes))))

        if device.backend == "toy" and op.name in PRIMITIVES:
            return PreparedKernel(prepare, direct=True)
        return None
