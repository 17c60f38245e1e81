"""What a test needs beyond the `dev` extra is skipped when absent, except in CI."""

import importlib
import os
import shutil

import pytest


def need(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError as error:
        return need(False, f"{name}: {error}")


def need_program(name):
    need(shutil.which(name), f"the program {name}")
    return shutil.which(name)
