"""What the benchmark commands print about problems."""

import sys
from collections.abc import Iterable


def complain(problems: Iterable[str]) -> None:
    from plugrad._bench.report import printable

    sys.stdout.flush()
    for problem in problems:
        print(f"plugrad bench: {printable(problem)}", file=sys.stderr)
