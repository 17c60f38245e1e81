"""The compiler's targets, on the CPU. They need PyTorch, JAX, GCC, clang, and Linux for memory.

python benchmarks/targets/compiler.py [--rounds N] [measure ...]
"""

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from figures import ROUNDS, Figure, parse, ratio, report
from peer_steps import SMALL, STEPS, Contestant, Pullback, time_in_turns

import plugrad as pg
from plugrad._bench.suite.blocks import BLOCKS
from plugrad._bench.suite.workloads import Workload, noise

Build = Callable[[], Workload]

ABOUT_EQUAL = 1.2


def time_first_step(kind: str, build: Build) -> float:
    step = STEPS[kind](build())
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def from_cold(name: str, build: Build) -> float:
    with (
        tempfile.TemporaryDirectory() as cache,
        Contestant(name, PLUGRAD_CACHE_DIR=cache, JAX_ENABLE_COMPILATION_CACHE="0") as process,
    ):
        return float(process.run(time_first_step, build))


def first_call(rounds: int) -> Iterator[Figure]:
    """Each block's first call under `function`, over `jax.jit`'s: new process, empty cache."""
    for block, build in BLOCKS.items():
        turns = [
            (from_cold("plugrad.function", build), from_cold("jax.jit", build))
            for _ in range(rounds)
        ]
        ours, theirs = map(min, zip(*turns, strict=True))
        yield ratio(block, ours, theirs, 3)


def first_eager_step(rounds: int) -> Iterator[Figure]:
    """The seconds of each block's first eager step: new process, empty cache."""
    for block, build in BLOCKS.items():
        yield Figure(block, min(from_cold("plugrad", build) for _ in range(rounds)), 10, "seconds")


def resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) << 10


def bytes_added_by_steps(kind: str, build: Build) -> int:
    # The library first loads whatever it needs for any step.
    STEPS[kind](SMALL["mlp_small"]())()
    workload = build()
    step = STEPS[kind](workload)
    before = resident_bytes("RssAnon")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, VmHWM.
    for _ in range(3):
        step()
    return resident_bytes("VmHWM") - resident_bytes("RssFile") - before


def peak_memory(rounds: int) -> Iterator[Figure]:
    """How far a block's first three steps raise a new process's resident memory, over PyTorch's.

    That counts activations, gradients, graphs, and what allocators and pools hold back. It leaves
    out the imported library, the inputs, mapped files such as code, and the C compiler's process.
    """

    def measure(name: str, build: Build) -> int:
        with Contestant(name) as process:
            return int(process.run(bytes_added_by_steps, build))

    for block, build in BLOCKS.items():
        theirs = min(measure("torch", build) for _ in range(rounds))
        for name in ("plugrad", "plugrad.function"):
            ours = min(measure(name, build) for _ in range(rounds))
            yield ratio(f"{block}, {name}", ours, theirs, 1.2, "MiB")


def around_a_mean(ops: Any, mean: Any, x: Any) -> Any:
    """Ten elementwise ops: four before a row's mean, and six after it."""
    gated = x * ops.sigmoid(x * 1.5) + 0.25
    centred = gated - mean(gated, -1, keepdims=True)
    return ops.tanh(centred) * ops.exp(centred * -0.5) + x


def row_formula(as_op: bool) -> Pullback:
    op = pg.extend.formula_op("AroundAMean")(lambda x: around_a_mean(pg, pg.reduce_mean, x))

    def result(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        return op(*parameters) if as_op else around_a_mean(ops, ops.mean, *parameters)

    return Pullback(result, [noise(0, 4096, 1024)], [noise(1, 4096, 1024)])


def formula_op(rounds: int) -> Iterator[Figure]:
    """An eager formula op and its gradient, over the same formula in PyTorch."""
    with Contestant("plugrad") as ours, Contestant("torch") as theirs:
        entries = {ours: partial(row_formula, True), theirs: partial(row_formula, False)}
        first, second = time_in_turns("the formula", entries, rounds)
    yield ratio("4096x1024", first, second, 0.4)


def mathematics() -> Pullback:
    """Five transcendental functions of 2 million numbers."""

    def result(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        (x,) = parameters
        return ops.tanh(x) * ops.sin(x) + ops.log(ops.exp(x) + 1.0) * ops.sigmoid(x)

    return Pullback(result, [noise(0, 2048, 1024)], [noise(1, 2048, 1024)])


def in_dtype(build: Build, dtype: Any) -> Workload:
    workload = build()
    parameters, data = ([array.astype(dtype) for array in group] for group in workload[1:])
    return workload._replace(parameters=parameters, data=data)


def half_precision(rounds: int) -> Iterator[Figure]:
    """An eager gradient step in each half dtype, over that in float32."""
    dtypes = [np.dtype(each) for each in (np.float32, np.float16, ml_dtypes.bfloat16)]
    with Contestant("plugrad") as a, Contestant("plugrad") as b, Contestant("plugrad") as c:
        for name, build in (("elementwise", mathematics), ("mlp_large", SMALL["mlp_large"])):
            builds = [partial(in_dtype, build, dtype) for dtype in dtypes]
            entries = dict(zip((a, b, c), builds, strict=True))
            single, *halves = time_in_turns(f"{name} in half precision", entries, rounds, 0.05)
            for dtype, half in zip(dtypes[1:], halves, strict=True):
                yield ratio(f"{name}, {dtype}", half, single, 1.3)


def over_rows(kind: str, width: int) -> Pullback:
    """A result of 2 million elements, in rows of `width`."""
    rows, half = (2 << 20) // width, width // 2
    cases: dict[str, tuple[Any, list[tuple[int, ...]]]] = {
        # A slice alone may be a view, which reads nothing.
        "slice": (lambda ops, x: x[:, :width] + x[:, width:], [(rows, 2 * width)]),
        "concat": (lambda ops, *x: ops.concat(x, 1), [(rows, half), (rows, width - half)]),
        "broadcast": (lambda ops, x, row, y: x * row + y, [(rows, width), (width,), (rows, 1)]),
    }
    formula, shapes = cases[kind]
    parameters = [noise(seed, *shape) for seed, shape in enumerate(shapes)]
    return Pullback(lambda ops, x, _: formula(ops, *x), parameters, [noise(9, rows, width)])


def short_rows(rounds: int) -> Iterator[Figure]:
    """Eager slices, concatenations and broadcasts with their gradients, over PyTorch's."""
    with Contestant("plugrad") as ours, Contestant("torch") as theirs:
        for kind in ("slice", "concat", "broadcast"):
            for width in (3, 8, 32):
                entries = dict.fromkeys((ours, theirs), partial(over_rows, kind, width))
                first, second = time_in_turns(kind, entries, rounds)
                yield ratio(f"{kind}, rows of {width}", first, second, ABOUT_EQUAL)


def clang(rounds: int) -> Iterator[Figure]:
    """A gradient step of transcendental functions under `function`: clang's over GCC's."""
    if not (shutil.which("clang") and shutil.which("gcc")):
        sys.exit("This measure needs both clang and gcc on the PATH.")
    compiled_by = partial(Contestant, "plugrad.function")
    with compiled_by(CC="clang") as one, compiled_by(CC="gcc") as other:
        first, second = time_in_turns("math", dict.fromkeys((one, other), mathematics), rounds)
    yield ratio("over gcc", first, second, ABOUT_EQUAL)


# Each with its default rounds, of which the best counts. They are few where each starts processes.
MEASURES = {first_call: 2, first_eager_step: 1, peak_memory: 1}
MEASURES |= dict.fromkeys((formula_op, half_precision, short_rows, clang), 5)


def main() -> bool:
    measures = {each.__name__: each for each in MEASURES}
    args = parse(__doc__, measures, rounds=ROUNDS | {"default": None})
    figures = (
        figure._replace(what=f"{name:18}{figure.what}")
        for name in args.names
        for figure in measures[name](args.rounds or MEASURES[measures[name]])
    )
    return bool(report(figures))


if __name__ == "__main__":
    sys.exit(main())
