"""Clean virtual environments, into which slow tests really install packages.

plugrad's wheel is built, and its dependencies are installed, once for the whole run. Each
environment sees those dependencies, so it takes a second to make and is the test's own.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
_NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "build", "dist")
# Packages are installed uncompiled, so Python must be free to keep the bytecode of what it uses.
_UNSET = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTEST_", "PLUGRAD_")


def copy_source(source, target):
    """A copy of a folder of the checkout, so that builds and tests write nothing there."""
    return Path(shutil.copytree(source, target, ignore=_NOT_SOURCE))


class Environment:
    """A virtual environment in `folder/venv`. Its commands run in the empty `folder/work`."""

    def __init__(self, folder):
        self.work, self._prefix = folder / "work", folder / "venv"
        self.work.mkdir(parents=True)
        venv.create(self._prefix, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(self._prefix)}))

    def run(self, program, *args, status=0, **variables):
        """Run a program with the environment active, and expect `status` unless that is None."""
        inherited = {key: text for key, text in os.environ.items() if not key.startswith(_UNSET)}
        path = f"{self._prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
        if program == "pytest":  # Like the script, which is elsewhere, it leaves "." off the path.
            program, args = "python", ("-P", "-m", "pytest", *args)
        result = subprocess.run(
            [program, *map(str, args)],
            env={**inherited, "PATH": path, "VIRTUAL_ENV": str(self._prefix), **variables},
            cwd=self.work,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert status in (None, result.returncode), result.stdout[-6000:] + result.stderr[-6000:]
        return result

    def pip(self, *args):
        python = self._prefix / "bin" / "python"
        return self.run(sys.executable, "-m", "pip", "--python", python, *args)


def clean_environment(tmp_path_factory, *, with_plugrad=True):
    """A new environment with plugrad's wheel and its extras `opencl`, `test` and `examples`."""
    wheel, dependencies = _built(tmp_path_factory)
    environment = Environment(tmp_path_factory.mktemp("environment"))
    (environment.site / "dependencies.pth").write_text(f"{dependencies}\n")
    if with_plugrad:
        environment.pip("install", "--no-index", "--no-compile", wheel)
    return environment


def _built(tmp_path_factory):
    root = tmp_path_factory.getbasetemp()
    shared = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "built"
    done = shared / "site"
    with shared.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(shared, ignore_errors=True)
            base = Environment(shared)
            base.pip("wheel", "--no-deps", "--wheel-dir", shared, ROOT)
            wheel = next(shared.glob("*.whl"))
            base.pip("install", "--no-compile", f"{wheel}[opencl,test,examples]")
            base.pip("uninstall", "--yes", "plugrad")
            done.write_text(str(base.site))
    return next(shared.glob("*.whl")), done.read_text()
