"""`keras.distribution`: it lists the devices, and a model runs on one of them."""

from typing import Any, NoReturn

import plugrad as pg


def list_devices(device_type: str | None = None) -> list[str]:
    """Those of a backend such as "opencl", or with "gpu" all but the host."""
    names = [name if ":" in name else f"{name}:0" for name in pg.devices()]
    if device_type is None:
        return names
    if device_type.lower() == "gpu":
        return [name for name in names if name != "cpu:0"]
    return [name for name in names if name.startswith(f"{device_type.lower()}:")]


def get_device_count(device_type: str | None = None) -> int:
    return len(list_devices(device_type))


def num_processes() -> int:
    return 1


def process_id() -> int:
    return 0


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise pg.errors.UnimplementedError(
        "The plugrad backend runs a model on one device: choose it with keras.device. For data "
        "parallelism, see plugrad-mpi."
    )


initialize = distribute_tensor = _to_backend_mesh = _to_backend_layout = _refuse
