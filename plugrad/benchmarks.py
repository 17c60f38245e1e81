"""plugrad's asv benchmarks, for the asv suite of a plugin's own repository."""

from plugrad._bench.suite.functions import suite

__all__ = ["suite"]
