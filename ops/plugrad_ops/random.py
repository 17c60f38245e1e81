"""Random ops. Drawing a key is stateful; the rest are pure functions of a key.

The kernels here draw on the host, which serves every device that has none of its own.
"""

from __future__ import annotations  # So that importing this does not load `numpy.random`.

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
STATE = Spec((4,), dtypes.int64)  # The two 128-bit numbers of a stream's generator.


def _key_from(generator: np.random.Generator) -> NDArray[Any]:
    return generator.integers(2**32, size=KEY.shape, dtype=np.uint32).view(np.int32)


def _state_of(generator: np.random.Generator) -> NDArray[Any]:
    numbers = generator.bit_generator.state["state"]
    return np.frombuffer(b"".join(numbers[k].to_bytes(16) for k in ("state", "inc")), np.int64)


def generator_at(state: int, increment: int) -> np.random.Generator:
    bits = np.random.PCG64(0)
    # A key is an even number of 32-bit words, so no half of a 64-bit draw is ever left over.
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": state, "inc": increment},
        "has_uint32": 0,
        "uinteger": 0,
    }
    return np.random.Generator(bits)


def _revived(state: NDArray[Any]) -> np.random.Generator:
    return generator_at(int.from_bytes(state[:2].tobytes()), int.from_bytes(state[2:].tobytes()))


class _Streams:
    """A stream of keys for each op-level seed, all derived from the global seed."""

    def __init__(self) -> None:
        self.restart(None)

    def restart(self, seed: int | None) -> None:
        self.lock = threading.RLock()  # One that Ctrl-C has left held must not stop this thread.
        self.seed = seed
        self.generators: dict[int | None, np.random.Generator] = {}

    def _generator(self, seed: int | None) -> np.random.Generator:
        if seed not in self.generators:
            entropy = [0 if each is None else each % 2**64 + 1 for each in (self.seed, seed)]
            self.generators[seed] = np.random.default_rng(entropy if any(entropy) else None)
        return self.generators[seed]

    def draw(self, seed: int | None) -> NDArray[Any]:
        with self.lock:
            return _key_from(self._generator(seed))

    def state(self, seed: int | None) -> NDArray[Any]:
        with self.lock:
            return _state_of(self._generator(seed))

    def set_state(self, seed: int | None, state: NDArray[Any]) -> None:
        with self.lock:
            self.generators[seed] = _revived(state)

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


def _next_key(state: NDArray[Any]) -> list[NDArray[Any]]:
    key = _key_from(generator := _revived(state))
    return [_state_of(generator), key]


def _next_key_infer(state: Spec) -> list[Spec]:
    require(state == STATE, f"the state must be {STATE}.")
    return [STATE, KEY]


define(
    "NextKey(state): RandomKey as a pure function: a stream's next state, and its key.",
    dtypes=[dtypes.int64],
    infer=_next_key_infer,
    on_host=True,
    differentiable=False,
    samples=lambda s: [Sample(s.rng.integers(99, size=4))],
)
plugin.kernel("NextKey")(PreparedKernel(lambda call: _next_key, direct=True))

Draw = Callable[..., Any]


def generator_of(key: NDArray[Any]) -> np.random.Generator:
    return np.random.default_rng(key.astype(np.uint32))


def sample_key(s: Sampler) -> NDArray[Any]:
    return s.rng.integers(99, size=4, dtype=np.int32)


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
            return np.asarray(draw(generator_of(key), **call.attrs), call.outputs[0].dtype.dtype)

        return kernel

    def samples(s: Sampler) -> list[Sample]:
        dtype = dtypes.float32 if allowed is FLOATS else dtypes.int32
        return [Sample(sample_key(s), shape=(s.m, s.n), dtype=dtype, **bounds)]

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
