"""Prints the lowest version that pyproject.toml allows of each library that users install."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["opencl"], *extras["test"]):
    if floor := re.match(r"([\w-]+)>=([\d.]+)", requirement):
        print("==".join(floor.groups()))
