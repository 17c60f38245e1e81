"""Builds OpenCL C, at most once for each user and driver."""

import os
import re
import threading
import warnings
from contextlib import suppress
from typing import Any

import pyopencl as cl

from plugrad_core.extend import errors
from plugrad_devices import build_cache
from plugrad_devices.opencl import pocl

# pyopencl, and some drivers, add what these hold to each build's options.
_OPTION_VARIABLES = (
    "PYOPENCL_BUILD_OPTIONS",
    "POCL_EXTRA_BUILD_FLAGS",
    "AMD_OCL_BUILD_OPTIONS",
    "AMD_OCL_BUILD_OPTIONS_APPEND",
    "OCLGRIND_BUILD_OPTIONS",
)


class Builder:
    """The programs of one device."""

    def __init__(self, name: str, context: cl.Context) -> None:
        self._name, self._context = name, context
        (device,) = self._devices = context.devices
        self._is_wheel = pocl.is_wheel(device)
        self._identity = [device.platform.version, device.driver_version, device.version]
        self._identity += [device.name, build_cache.processor()]
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        self._kernels: dict[tuple[str, str], cl.Kernel] = {}
        self._programs: list[cl.Program] = []  # None is released: see `Gate`.
        self._lock = threading.Lock()

    def kernel(self, source: str, name: str, own: bool = False) -> cl.Kernel:
        """The kernel `name` of `source`. `own` is for source with no user's text in it."""
        with self._lock:
            if (source, name) not in self._kernels:
                program = self._program(source, own)
                names = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
                if name not in names:
                    raise errors.NotFoundError(
                        f"The OpenCL source has no kernel called {name!r}. It has: "
                        f"{', '.join(names) or 'none'}."
                    )
                self._kernels[source, name] = cl.Kernel(program, name)
            return self._kernels[source, name]

    def _program(self, source: str, own: bool) -> Any:
        text, options = source, self._options
        if not own:
            options = [*options, "-cl-kernel-arg-info"]
        elif self._is_wheel:
            text = pocl.declarations(source) + source
            options = [*options, pocl.WITHOUT_HEADER]
        added = [f"{name}={os.environ.get(name, '')}" for name in _OPTION_VARIABLES]
        entry = build_cache.Entry("opencl", text, *options, *added, *self._identity)
        if binary := entry.read():
            with suppress(cl.Error):  # A driver may refuse what it once made.
                return self._built(cl.Program(self._context, self._devices, [binary]), options)
        if self._is_wheel:
            pocl.require_linker()
        # A bare program passes by pyopencl's own cache, which does not check its entries.
        program: Any = cl.Program(cl._cl._Program(self._context, text))
        try:
            self._built(program, options)
        except cl.Error as error:
            log = str(program.get_build_info(self._devices[0], cl.program_build_info.LOG)).strip()
            raise errors.DeviceError(self._failure(source, log or str(error))) from None
        entry.write(program.get_info(cl.program_info.BINARIES)[0])
        return program

    def _built(self, program: cl.Program, options: list[str]) -> Any:
        self._programs.append(program)
        with warnings.catch_warnings():  # Some drivers' logs are never empty.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return program.build(options)

    def _failure(self, source: str, log: str) -> str:
        if "unknown target CPU" in log:
            return (
                f"The driver of {self._name} does not know this processor: {log}\nInstall a newer "
                "PoCL, such as conda-forge's, and uninstall pocl-binary-distribution."
            )
        named = {int(number) for number in re.findall(r"(?m)^.*?:(\d+):\d+", log)}
        quoted = [
            f"{number:5}: {line}"
            for number, line in enumerate(source.splitlines(), 1)
            if number in named
        ]
        return "\n".join(
            [f"A kernel does not build on {self._name}. Fix its source.", log, *quoted]
        )
