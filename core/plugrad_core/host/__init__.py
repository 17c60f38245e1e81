"""All that touches pluggy: hooks, loading, precedence, and the engine's `resolver`."""
