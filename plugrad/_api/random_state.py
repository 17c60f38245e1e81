"""The state of the random streams, as plain data."""

from typing import Any

import numpy as np

from plugrad_ops.random import _streams, generator_at

Streams = tuple[int | None, dict[int | None, np.random.Generator]]


def capture() -> dict[str, Any]:
    with _streams.lock:
        states = {seed: each.bit_generator.state for seed, each in _streams.generators.items()}
        streams = [[seed, s["state"]["state"], s["state"]["inc"]] for seed, s in states.items()]
        return {"seed": _streams.seed, "streams": streams}


def revive(captured: dict[str, Any]) -> Streams:
    """Raises if `captured` is malformed. Nothing changes until `install`."""
    generators = {seed: generator_at(state, step) for seed, state, step in captured["streams"]}
    return None if captured["seed"] is None else int(captured["seed"]), generators


def install(streams: Streams) -> None:
    with _streams.lock:
        _streams.seed, _streams.generators = streams
