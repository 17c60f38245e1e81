"""The asv suite. Its benchmarks are generated from the registry: see docs/benchmarking.md.

Its code is in plugrad/_bench/suite, so that it ships in the wheel. asv is pointed at this work
tree's copy, so every commit is measured by the same code, and the scripts here are not imported.
"""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parents[1] / "plugrad" / "_bench" / "suite")]
