"""Random ops. Drawing a key is stateful; the rest are pure functions of a key.

The kernels here draw on the host, which serves every device that has none of its own.
"""

import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import (
    FLOATS,
    REQUIRED,
    Call,
    DType,
    PreparedKernel,
    Sample,
    Sampler,
    Spec,
    as_int,
    dtypes,
)
from plugrad_ops.define import INDEX_DTYPES, define, plugin, require, require_dtype
from plugrad_ops.shapes import Shape, as_shape

KEY = Spec((4,), dtypes.int32)


class _Streams:
    """A stream of keys for each op-level seed, all derived from the global seed."""

    def __init__(self) -> None:
        self.restart(None)

    def restart(self, seed: int | None) -> None:
        self.lock = threading.RLock()  # One that Ctrl-C has left held must not stop this thread.
        self.seed = seed
        self.generators: dict[int | None, np.random.Generator] = {}

    def draw(self, seed: int | None) -> NDArray[Any]:
        with self.lock:
            if seed not in self.generators:
                entropy = [0 if each is None else each % 2**64 + 1 for each in (self.seed, seed)]
                self.generators[seed] = np.random.default_rng(entropy if any(entropy) else None)
            return (
                self.generators[seed]
                .integers(2**32, size=KEY.shape, dtype=np.uint32)
                .view(np.int32)
            )

    def after_fork(self) -> None:
        """Unseeded workers must not all draw the same numbers."""
        self.lock = threading.RLock()
        if self.seed is None:
            self.generators.pop(None, None)


_streams = _Streams()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_streams.after_fork)


def set_seed(seed: int | None) -> None:
    """Make the draws that follow repeatable, on every device. None undoes that."""
    _streams.restart(None if seed is None else as_int(seed, "seed"))


define(
    "RandomKey(): The next key of the stream for `seed`.",
    attrs={"seed": None},
    normalize=lambda seed: {"seed": None if seed is None else as_int(seed, "seed")},
    infer=lambda seed: KEY,
    stateful=True,
    traits=["draws_key"],
    on_host=True,
    differentiable=False,
)
plugin.kernel("RandomKey")(
    PreparedKernel(lambda call: lambda: _streams.draw(call.attrs["seed"]), direct=True)
)

Draw = Callable[..., Any]


def distribution(
    name: str, doc: str, draw: Draw, allowed: tuple[DType, ...] = FLOATS, **bounds: int
) -> None:
    """Register an op of a key. `draw(generator, shape, dtype, **bounds)` gives the numbers."""

    def infer(key: Spec, shape: Shape, dtype: DType, minval: int = 0, maxval: int = 1) -> Spec:
        require(key == KEY, f"the key must be {KEY}.")
        require_dtype(Spec(shape, dtype), allowed, "dtype")
        require(
            dtype.min
            <= as_int(minval, "minval")
            < as_int(maxval, "maxval")
            <= float(dtype.max) + 1,
            f"there is no {dtype} from {minval} up to {maxval}.",
        )
        return Spec(shape, dtype)

    def prepare(call: Call) -> Draw:
        def kernel(key: NDArray[Any]) -> NDArray[Any]:
            generator = np.random.default_rng(key.astype(np.uint32))
            return np.asarray(draw(generator, **call.attrs), call.outputs[0].dtype.dtype)

        return kernel

    def samples(s: Sampler) -> list[Sample]:
        dtype = dtypes.float32 if allowed is FLOATS else dtypes.int32
        return [
            Sample(
                s.rng.integers(99, size=4, dtype=np.int32), shape=(s.m, s.n), dtype=dtype, **bounds
            )
        ]

    define(
        f"{name}(key): {doc}",
        attrs={"shape": REQUIRED, "dtype": allowed[-2], **dict.fromkeys(bounds, REQUIRED)},
        dtypes=[dtypes.int32],
        normalize=lambda key, shape, dtype, **rest: {
            "shape": as_shape(shape),
            "dtype": dtypes.as_dtype(dtype),
        },
        infer=infer,
        traits=["random"],
        on_host=True,
        differentiable=False,
        samples=samples,
    )
    plugin.kernel(name)(PreparedKernel(prepare, direct=True))


def _normal(generator: Any, shape: Shape, dtype: DType) -> Any:
    return generator.standard_normal(shape, np.float64 if dtype.size == 8 else np.float32)


def _truncated_normal(generator: Any, shape: Shape, dtype: DType) -> Any:
    values = np.array(_normal(generator, shape, dtype))
    while (outside := np.abs(values) > 2).any():
        values[outside] = _normal(generator, (outside.sum(),), dtype)
    return values


def _uniform(generator: Any, shape: Shape, dtype: DType) -> Any:
    if dtype.size > 2:
        return generator.random(shape, dtype.dtype)
    steps = 2**11 if dtype is dtypes.float16 else 2**8  # Rounding a wider float could give 1.
    return generator.integers(steps, size=shape) / steps


distribution("StatelessRandomNormal", "Standard normal numbers.", _normal)
distribution(
    "StatelessTruncatedNormal", "Standard normal numbers between -2 and 2.", _truncated_normal
)
distribution("StatelessRandomUniform", "Uniform numbers from 0 up to 1.", _uniform)
distribution(
    "StatelessRandomUniformInt",
    "Uniform integers from `minval` up to `maxval`.",
    lambda generator, shape, dtype, minval, maxval: generator.integers(minval, maxval, shape),
    INDEX_DTYPES,
    minval=-3,
    maxval=10,
)
distribution(
    "StatelessPermutation",
    "0, 1, ... in a random order, as many as fill `shape`.",
    lambda generator, shape, dtype: generator.permutation(int(np.prod(shape))).reshape(shape),
    INDEX_DTYPES,
)
