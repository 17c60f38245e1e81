"""Holds every public name and signature, so that a break shows.

A line of `public_api.txt` that is released may gain optional parameters, but never change otherwise
or go. After a deliberate addition, rewrite the file with `python tests/test_public_api.py`.
"""

import argparse
import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import plugrad as pg
import plugrad._cli
from plugrad_core.host import hookspecs
from plugrad_ops import plugin

SNAPSHOT = Path(__file__).with_name("public_api.txt")
BASES = (pg.Module, pg.layers.Layer, pg.keras.Model, pg.optimizers.Optimizer, pg.optimizers.Adam)


class Text(str):
    __repr__ = str.__str__


def signature(function):
    """Without annotations, which no program depends on, and with defaults that print stably."""
    found = inspect.signature(function)
    parameters = [
        each.replace(
            annotation=each.empty,
            default=Text("...") if " at 0x" in repr(each.default) else each.default,
        )
        for each in found.parameters.values()
    ]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def class_lines(name, cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("plugrad")]
    if issubclass(cls, BaseException):
        yield f"{name} is {', '.join(sorted(base.__name__ for base in cls.__mro__[1:-2]))}"
        return
    builds = any("__init__" in vars(base) or "__new__" in vars(base) for base in own)
    yield f"class {name}{signature(cls) if builds and not issubclass(cls, enum.Enum) else ''}"
    # What a public base has stands under that base's name.
    public = next((base for base in own[1:] if base in BASES), None)
    if public is not None:
        yield f"{name} is {public.__name__}"
        own = own[: own.index(public)]
    members = {key for base in own for key in (*vars(base), *inspect.get_annotations(base))}
    for key in sorted(key for key in members if not key.startswith("_")):
        member = inspect.getattr_static(cls, key, None)
        yield f"{name}.{key}{signature(member) if inspect.isfunction(member) else ''}"


def module_lines(name, module, seen):
    for key in sorted({*module.__all__, *(dir(pg) if module is pg else ())}):
        path, value = f"{name}.{key}", getattr(module, key)
        if (inspect.ismodule(value) or inspect.isclass(value)) and seen.setdefault(
            value, path
        ) != path:
            yield f"{path} = {seen[value]}"
        elif inspect.ismodule(value):
            yield from module_lines(path, value, seen) if hasattr(value, "__all__") else [path]
        elif inspect.isclass(value):
            yield from class_lines(path, value)
        else:
            yield path + (signature(value) if inspect.isroutine(value) else "")


def command_lines(name, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for key, command in action.choices.items():
                yield from command_lines(f"{name} {key}", command)
        elif action.dest != "help":
            yield f"{name} {' '.join(action.option_strings) or action.dest.upper()}"


def public_api():
    yield from module_lines("pg", pg, {})
    for name in sorted(name for name in vars(hookspecs) if name.startswith("plugrad_")):
        yield f"hook {name}{signature(getattr(hookspecs, name))}"
    for op in sorted(plugin.plugrad_ops(), key=lambda op: op.name):
        attrs = [f"{key}={default!r}" for key, default in op.attrs.items()]
        primitive = " primitive" * (op.name in pg.extend.PRIMITIVES)
        yield f"op {op.name}({', '.join([*op.inputs, *attrs])}){primitive}"
    yield from command_lines("plugrad", plugrad._cli.make_parser())


def test_the_public_api_is_as_recorded():
    assert list(public_api()) == SNAPSHOT.read_text("utf-8").splitlines()


def test_every_module_without_an_underscore_is_exported_and_has_an_all():
    for found in pkgutil.iter_modules(pg.__path__):
        if not found.name.startswith("_"):
            assert found.name in pg.__all__
            assert importlib.import_module(f"plugrad.{found.name}").__all__


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join([*public_api(), ""]), "utf-8")
