"""Fixtures for all tests."""

import itertools
import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings

import plugrad as pg
from plugrad_core.host import resolver
from plugrad_core.host.plugin import script
from plugrad_core.types import caches

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated():
    """Undo what a test registers through the decorators for scripts, and seed the random ops."""
    before = {key: dict(value) for key, value in vars(script).items() if type(value) is dict}
    pg.random.set_seed(0)
    resolver._warned.clear()
    yield
    if any(vars(script)[key] != value for key, value in before.items()):
        vars(script).update(before)
        caches.drop()


@pytest.fixture
def register():
    """`register(plugin, name=None)` registers a plugin for the length of the test."""
    manager, plugins = pg.extend.plugin_manager(), []

    def add(plugin, name=None):
        manager.register(plugin, name)
        plugins.append(plugin)
        return plugin

    yield add
    for plugin in plugins:
        manager.unregister(plugin)


@pytest.fixture
def run_python(tmp_path):
    """`run_python(code, **environment)` runs a script in a new process, and expects success."""
    numbers = itertools.count()

    def run(code, **environment):
        path = tmp_path / f"script_{next(numbers)}.py"
        path.write_text(textwrap.dedent(code))
        result = subprocess.run(
            [sys.executable, str(path)],
            env={**os.environ, **environment},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run
