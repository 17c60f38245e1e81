"""The options that choose what `run` and `check` measure."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from typing import TYPE_CHECKING

from plugrad_core.types.errors import InvalidArgumentError

if TYPE_CHECKING:
    from plugrad._bench.session import Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", action="append", metavar="NAME", help="only this device; may be repeated")
    add("--op", action="append", metavar="NAME", help="only this op; may be repeated")
    add("--dtype", action="append", metavar="NAME", help="only in this dtype; may be repeated")
    add(
        "--shape",
        action="append",
        metavar="SHAPES",
        help="the inputs of --op or --model, as in 128x512,512x64; may be repeated",
    )
    add("--attr", action="append", metavar="NAME=VALUE", help="an attribute of --op, with --shape")
    add(
        "--model",
        action="append",
        metavar="MODEL",
        help="FILE.onnx, FILE.py:FUNCTION or MODULE:FUNCTION, and each op call in it",
    )
    add("--kernels", action="store_true", help="each of a device's kernels, in each of its dtypes")
    add("--bench", action="append", metavar="REGEX", help="only benchmarks with a matching name")
    add("--full", action="store_true", help="every case; with --op, in every dtype")
    add("--machine", metavar="NAME", help="the machine's name in the results (its host name)")


_IGNORED = {
    "full": ("kernels", "model", "shape"),
    "kernels": ("op", "model", "shape"),
}


def refuse_idle_options(args: argparse.Namespace) -> None:
    for option, others in _IGNORED.items():
        for other in others:
            if getattr(args, option) and getattr(args, other):
                raise InvalidArgumentError(f"--{option} would be ignored with --{other}. Drop one.")
    if args.full and args.op and args.dtype:
        raise InvalidArgumentError("--full would be ignored with --op and --dtype. Drop one.")
    if args.shape and bool(args.op) == bool(args.model):
        raise InvalidArgumentError("--shape gives the inputs of either --op or --model. Give one.")
    if args.attr and not (args.op and args.shape):
        raise InvalidArgumentError("--attr would be ignored without --op and --shape.")


def discover(session: Session, args: argparse.Namespace, also: Collection[str] = ()) -> list[str]:
    """Give the session its cases. Returns a message for each bad choice."""
    problems = session.discover(
        args.device or (),
        args.op or (),
        full=args.full,
        kernels=args.kernels,
        patterns=args.bench or (),
        dtypes=args.dtype or (),
        shapes=args.shape or (),
        attrs=args.attr or (),
        models=args.model or (),
        also=also,
    )
    if not (session.records or problems):
        problems.append("No benchmark matches. Without --full or --op, only common ops have any.")
    return problems
