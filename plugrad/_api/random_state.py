"""The state of the random streams, as plain data."""

from typing import Any

import numpy as np

from plugrad_ops.random import _streams

Streams = tuple[int | None, dict[int | None, np.random.Generator]]


def capture() -> dict[str, Any]:
    with _streams.lock:
        states = {seed: each.bit_generator.state for seed, each in _streams.generators.items()}
        streams = [[seed, s["state"]["state"], s["state"]["inc"]] for seed, s in states.items()]
        return {"seed": _streams.seed, "streams": streams}


def revive(captured: dict[str, Any]) -> Streams:
    """Raises if `captured` is malformed. Nothing changes until `install`."""
    generators = {}
    for seed, state, increment in captured["streams"]:
        bits = np.random.PCG64(0)
        # A key is an even number of 32-bit words, so no half of a 64-bit draw is ever left over.
        bits.state = {
            "bit_generator": "PCG64",
            "state": {"state": state, "inc": increment},
            "has_uint32": 0,
            "uinteger": 0,
        }
        generators[seed] = np.random.Generator(bits)
    return None if captured["seed"] is None else int(captured["seed"]), generators


def install(streams: Streams) -> None:
    with _streams.lock:
        _streams.seed, _streams.generators = streams
