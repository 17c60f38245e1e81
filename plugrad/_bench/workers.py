"""Starts the suite's worker process, and talks to it."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

# As asv does, it imports this suite under another name, whichever plugrad is on its path.
_START = """
import sys
from importlib import import_module, util
spec = util.spec_from_file_location("plugrad_suite", sys.argv[1])
sys.modules[spec.name] = util.module_from_spec(spec)
import_module("plugrad_suite.worker").main()
"""
_EXIT_SECONDS = 10


class Worker:
    """A process that may crash or hang. `variables` are added to its environment."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - `close` closes it
        suite = Path(__file__).with_name("suite") / "__init__.py"
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, suite],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **variables},
        )

    def ask(self, action: str, timeout: float, **arguments: Any) -> tuple[Any, str]:
        """The answer, or None if there is none, and all that the process printed meanwhile."""
        start, late = self._log.seek(0, os.SEEK_END), threading.Event()

        def give_up() -> None:
            late.set()
            self._process.kill()

        timer = threading.Timer(timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            with suppress(BrokenPipeError):
                self._process.stdin.write(json.dumps([action, arguments]).encode() + b"\n")
                self._process.stdin.flush()
            line = self._process.stdout.readline()
            status = None if line else self._process.wait()
        except BaseException:
            self._process.kill()
            raise
        finally:
            timer.cancel()
        self._log.seek(start)
        output = self._log.read().decode(errors="replace").strip()
        if line:
            return json.loads(line), output
        ending = f"its process exited early, with exit status {status} and no result"
        return (
            None,
            f"{output}\n{f'it took over {timeout:g} s' if late.is_set() else ending}".strip(),
        )

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()
        self._log.close()
