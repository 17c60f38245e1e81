"""Finding devices by name, and deciding where tensors live and ops run."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from plugrad_core.engine import scope
from plugrad_core.host import registry
from plugrad_core.host.loading import lock
from plugrad_core.types import caches, dtypes
from plugrad_core.types.blocks import reusable
from plugrad_core.types.devices import HOST, Device
from plugrad_core.types.errors import ArgumentTypeError, DeviceError, NotFoundError, PluginError


class Opened(NamedTuple):
    """A backend's devices, or the reason that it has none."""

    plugin: object
    devices: Sequence[Device]
    reason: str = ""


# Kept when other plugins come and go: tensors stay on their devices.
_opened: dict[str, Opened] = {}
_by_name: dict[str | None, Device] = {}  # None is the default device.
caches.on_drop(_by_name.clear)


def open_backend(name: str) -> Opened:
    """Ask a backend for its devices, once."""
    with lock:
        found = registry.current().backend(name)
        if found is None:
            known = ", ".join(registry.current().backend_names())
            raise NotFoundError(
                f"No device is called {name!r}. The backends are: {known}. "
                "`plugrad devices` lists their devices."
            )
        info, backend = found
        if name not in _opened or _opened[name].plugin is not info.plugin:
            try:
                listed = list(backend.devices())
                for each in listed:
                    _check_device(each, name)
                if len(set(map(_number, listed))) < len(listed):
                    raise PluginError("two of its devices have the same number")
                _opened[name] = Opened(info.plugin, listed, "" if listed else "it found no device")
            except (Exception, SystemExit) as error:
                plain = isinstance(error, DeviceError | PluginError)
                reason = str(error) if plain else f"{type(error).__name__}: {error}"
                _opened[name] = Opened(info.plugin, [], reason)
        return _opened[name]


def _check_device(device: Any, backend: str) -> None:
    if not isinstance(device, Device):
        raise PluginError(f"it listed {device!r}, which is no plugrad.extend.Device")
    if not re.fullmatch(rf"{re.escape(backend)}(:\d+)?", device.name):
        raise PluginError(f"its device {device.name!r} must be called '{backend}:N'")
    device.dtypes = tuple(map(dtypes.as_dtype, device.dtypes))
    if not {dtypes.bool, dtypes.int32, dtypes.float32} <= set(device.dtypes):
        raise PluginError(f"{device.name} must support bool, int32 and float32")


def _number(device: Device) -> int:
    return int(device.name.partition(":")[2] or 0)


def all_devices() -> list[Device]:
    """Every available device, the host first."""
    found: list[Device] = []
    for name in sorted(registry.current().backend_names(), key=lambda name: name != HOST):
        try:
            found += open_backend(name).devices
        except PluginError:  # A clash is raised when the name is used, and `plugrad devices` says.
            continue
    return found


def find_device(name: str | Device) -> Device:
    """The device called `name`. `"opencl"` means `"opencl:0"`; TensorFlow's names work too."""
    if isinstance(name, Device):
        return name
    if not isinstance(name, str):
        raise ArgumentTypeError(f"A device name is a string such as 'cpu', not {name!r}.")
    if (device := _by_name.get(name)) is None:
        device = _by_name[name] = _search(name)
    return device


def _search(name: str) -> Device:
    match = re.fullmatch(r"(?:(?:/.*)?/)?(?:device:)?([\w-]+)(?::(\d+))?", name)
    backend, digits = match.groups() if match else (name, None)
    if backend not in registry.current().backend_names():
        backend = backend.lower()
    if backend == "gpu" and backend not in registry.current().backend_names():
        choices: Sequence[Device] = [device for device in all_devices() if device.is_gpu]
        if not choices:
            raise NotFoundError(f"No device is called {name!r}: there is no GPU.{_why_no_gpu()}")
        numbered = dict(enumerate(choices))
    else:
        _, choices, reason = open_backend(backend)
        if reason:
            raise DeviceError(f"Device {name!r} is unavailable: {reason}")
        numbered = {_number(device): device for device in choices}
    index = int(digits) if digits else min(numbered)
    if index not in numbered:
        listed = ", ".join(device.name for device in choices) or "none"
        raise NotFoundError(
            f"No device is called {name!r}. Those of its kind are: {listed}. "
            "`plugrad devices` lists all."
        )
    return numbered[index]


def _why_no_gpu() -> str:
    lines = []
    for name in sorted(set(registry.current().backend_names()) & set(_opened) - {HOST}):
        _, found, reason = _opened[name]
        listed = ", ".join(f"{each.name} ({each.hardware})" for each in found)
        lines.append(f"\n  {name}: {reason or f'it has only {listed}'}")
    return "".join(lines)


def host() -> Device:
    return _by_name.get(HOST) or find_device(HOST)


def default_device() -> Device:
    """The device of the enclosing `device` block, else `PLUGRAD_DEVICE`, else the host."""
    device = scope.current().device or _by_name.get(None)
    if device is None:
        try:
            device = _by_name[None] = find_device(os.environ.get("PLUGRAD_DEVICE") or HOST)
        except (NotFoundError, DeviceError) as error:
            if os.environ.get("PLUGRAD_DEVICE"):
                error.args = (f"PLUGRAD_DEVICE: {error}",)
            raise
    return device


@reusable
def device(device_name: str | None) -> Iterator[None]:
    """Run the ops in this block on a device, copying their inputs there.

        with pg.device("opencl:0"):
            y = pg.tanh(x)

    None lifts an enclosing block, so that ops run where their tensors are.
    """
    with scope.Changed(device=None if device_name is None else find_device(device_name)):
        yield


def devices() -> list[str]:
    """The names of all available devices. This opens every backend."""
    return [device.name for device in all_devices()]


def synchronize(device_name: str | None = None) -> None:
    """Wait until a device, or else each one in use, has finished its work."""
    if device_name is not None:
        find_device(device_name).synchronize()
        return
    for opened in list(_opened.values()):
        for each in opened.devices:
            each.synchronize()
