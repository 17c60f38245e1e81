"""The keys that the distributions take: the next of a stream, or the hash of a seed."""

from __future__ import annotations  # So that importing this does not load `numpy.random`.

import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import (
    Call,
    PreparedKernel,
    Sample,
    Spec,
    as_int,
    dtypes,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import INDEX_DTYPES, define, plugin, require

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


def _generator_from(state: NDArray[Any]) -> np.random.Generator:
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
            self.generators[seed] = _generator_from(state)

    def after_fork(self) -> None:
        """Unseeded workers must not all draw the same numbers."""
        self.lock = threading.RLock()
        if self.seed is None:
            self.generators.pop(None, None)


streams = _Streams()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=streams.after_fork)


define(
    "RandomKey(): The next key of the stream for `seed`.",
    attrs={"seed": None},
    attr_docs={"seed": "int or None: which stream. None is the global one."},
    normalize=lambda seed: {"seed": None if seed is None else as_int(seed, "seed")},
    infer=lambda seed: KEY,
    stateful=True,
    traits=["draws_key"],
    on_host=True,
    differentiable=False,
)
plugin.kernel("RandomKey")(
    PreparedKernel(lambda call: lambda: streams.draw(call.attrs["seed"]), direct=True)
)


def _next_key(state: NDArray[Any]) -> list[NDArray[Any]]:
    key = _key_from(generator := _generator_from(state))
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


def _hash_infer(seed: Spec, salt: str) -> Spec:
    require(seed.shape, "a seed is a vector of integers, not a scalar.")
    return Spec((*seed.shape[:-1], *KEY.shape), KEY.dtype)


def _hash_kernel(call: Call) -> Callable[[NDArray[Any]], NDArray[Any]]:
    from hashlib import blake2b

    salt, shape = call.attrs["salt"].encode(), call.outputs[0].shape

    def kernel(seed: NDArray[Any]) -> NDArray[Any]:
        rows = seed.astype("<i8").reshape(np.prod(shape[:-1], dtype=int), seed.shape[-1])
        digests = [blake2b(salt + row.tobytes(), digest_size=16).digest() for row in rows]
        return np.frombuffer(b"".join(digests), "<i4").astype(np.int32).reshape(shape)

    return kernel


define(
    "SeedKey(seed): A key from the integers along the last axis. Each `salt` gives another.",
    attrs={"salt": ""},
    attr_docs={"salt": "str: hashed with the seed."},
    dtypes=INDEX_DTYPES,
    normalize=lambda seed, salt: {"salt": str(salt)},
    infer=_hash_infer,
    on_host=True,
    differentiable=False,
    batch=lambda inputs, batched, salt: raw.SeedKey(*inputs, salt=salt),
    samples=lambda s: [Sample(s.values(2)), Sample(s.values(s.m, 3), salt="split")],
)
plugin.kernel("SeedKey")(PreparedKernel(_hash_kernel, direct=True))
