"""A launch as one kernel of a device: its source, its numbers and its groups."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plugrad_devices.compiler.dialect import Dialect, KernelSource
from plugrad_devices.compiler.render import block
from plugrad_devices.compiler.scalars import STORED
from plugrad_devices.compiler.schedule import SMALL, Launch
from plugrad_devices.compiler.tasks import source_of


class Grid(NamedTuple):
    """A group does a block of rows. The kernel takes `numbers` before the launch's operands.

    They are the rows, the rows of a block, and for each task where its own numbers start and its
    units in a row. The tasks' own numbers follow.
    """

    groups: int
    numbers: NDArray[np.int64]


def grid_of(launch: Launch, dialect: Dialect, target_groups: int) -> Grid:
    blocks = target_groups if dialect.threads else min(target_groups, 1 + launch.work // SMALL)
    rows = launch.rows_per_block(blocks)
    numbers, own = [launch.rows, rows], list[int]()
    for task, _ in launch.tasks:
        numbers += [2 + 2 * len(launch.tasks) + len(own), task.units // launch.rows]
        own += task.numbers
    return Grid(-(-launch.rows // rows), np.array([*numbers, *own], np.int64))


def kernel_source(launch: Launch, dialect: Dialect) -> KernelSource:
    memory, functions = dialect.memory, [task.function for task, _ in launch.tasks]
    names = {value: f"b{k}" for k, value in enumerate(launch.operands)}
    parameters = [f"{memory} const long *n", *(f"{memory} void *{name}" for name in names.values())]
    parameters += [f"{memory} long *faults"] * launch.can_fault
    shared = max(function.shared_bytes for function in functions)
    lines = [
        f"{dialect.shared} long shared[{shared // 8}];" * bool(shared),
        f"const long first = {dialect.group} * n[1];",
        "const long last = first + n[1] < n[0] ? first + n[1] : n[0];",
    ]
    for index, (task, operands) in enumerate(launch.tasks):
        own, units = task.function, f"n[{3 + 2 * index}]"
        args = [f"n + n[{2 + 2 * index}]", f"first * {units}", f"last * {units}"]
        args += [f"({memory} {STORED[value.dtype]} *){names[value]}" for value in operands]
        args += ["faults"] * own.can_fault + ["shared"] * bool(own.shared_bytes)
        lines += [
            f"{dialect.barrier};" * bool(index and dialect.threads),
            f"{own.name}({', '.join(args)});",
        ]
    kernel = block(f"{dialect.kernel} run({', '.join(parameters)})", *lines)
    text, is_foreign = source_of(functions, dialect) + kernel, any(f.origins for f in functions)
    return KernelSource(text, "run", len(parameters), dialect.threads or 1, is_foreign)
