"""The state of the random streams, as plain data."""

from typing import Any

import numpy as np

from plugrad_ops.keys import generator_at, streams

Streams = tuple[int | None, dict[int | None, np.random.Generator]]


def capture() -> dict[str, Any]:
    with streams.lock:
        states = {seed: each.bit_generator.state for seed, each in streams.generators.items()}
        listed = [[seed, s["state"]["state"], s["state"]["inc"]] for seed, s in states.items()]
        return {"seed": streams.seed, "streams": listed}


def revive(captured: dict[str, Any]) -> Streams:
    """Raises if `captured` is malformed. Nothing changes until `install`."""
    generators = {seed: generator_at(state, step) for seed, state, step in captured["streams"]}
    return None if captured["seed"] is None else int(captured["seed"]), generators


def install(revived: Streams) -> None:
    with streams.lock:
        streams.seed, streams.generators = revived
