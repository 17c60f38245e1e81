"""Benchmark the installed ops and devices with asv, and look for regressions.

The exit status is 0 if all is well, 1 if a benchmark fails or a comparison does not pass, and 2 if
a device, an op, a plugin, a pattern or a file is not what it should be.
"""

import argparse

from plugrad._cli.bench import check, compare, measure, merge
from plugrad_core.types.errors import InvalidArgumentError

_ACTIONS = {"run": measure, "compare": compare, "check": check, "merge": merge}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, module in _ACTIONS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(actions.add_parser(name, help=summary, description=module.__doc__))


def run(args: argparse.Namespace) -> int:
    try:
        return int(_ACTIONS[args.action].run(args))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidArgumentError(
            f"{error}. Check the path, and that it may be written."
        ) from error
