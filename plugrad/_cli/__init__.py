"""The `plugrad` command. Each module here without an underscore is the subcommand of its name.

A subcommand's docstring is its help. It has `add_arguments(parser)` and `run(args)`, which returns
the exit status, and it imports what is slow inside `run`.
"""

import argparse
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence

import plugrad
from plugrad_core.types.errors import PlugradError


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="plugrad", description=(plugrad.__doc__ or "").partition("\n")[0]
    )
    parser.add_argument("--version", action="version", version=f"plugrad {plugrad.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            summary = (module.__doc__ or "").partition("\n")[0]
            command = commands.add_parser(found.name, help=summary, description=module.__doc__)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        return int(args.run(args))
    except PlugradError as error:
        print(f"plugrad {args.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
