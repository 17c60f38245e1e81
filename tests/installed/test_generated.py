"""What `plugrad new` writes installs and passes, untouched and outside the checkout."""

import re

import pytest

from support.environments import clean_environment

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "name", "selector"),
    [("op", "soft_ramp", "--plugin"), ("device", "my-chip", "--device")],
)
def test_a_new_package_installs_and_passes(kind, name, selector, tmp_path_factory):
    environment = clean_environment(tmp_path_factory)
    environment.run("plugrad", "new", kind, name)
    environment.pip("install", f"./{name}")
    assert " passed" in environment.run("pytest", "-q", "-Werror", name).stdout
    # Its tests have checked every kernel. The other ops are as on the reference device.
    some = ["--op=device", "--op=Softmax"] if kind == "device" else []
    environment.run("plugrad", "check", selector, name, *some)

    # `python -c` puts the folder NAME, a namespace package, in front of the installed one.
    module = name.replace("-", "_")
    readme = (environment.work / name / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.S)[1]
    environment.run("python", "-Werror", "-c", f"{example}\nfrom {module} import plugin")


def test_a_new_compiled_device_installs_and_passes(tmp_path_factory):
    environment = clean_environment(tmp_path_factory)
    environment.run("plugrad", "new", "device", "chip", "--compiled")
    environment.pip("install", "./chip")
    # Each kernel is a build. Those of the other ops are as on the CPU, which has the same C.
    ops = ["device", "Conv2D", "FloorDiv", "Gather", "Reshape", "ScatterAddRows", "Softmax"]
    environment.run("plugrad", "check", "--device=chip", "--quick", *(f"--op={op}" for op in ops))
    environment.run("pytest", "-q", "-Werror", "chip", "-k", "gradient_is_computed")
