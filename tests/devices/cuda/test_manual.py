"""The examples of docs/cuda.md need a GPU, so they run here, over the stand-in."""

import re
from pathlib import Path

import numpy as np

import plugrad as pg
from plugrad.testing import conformance_cases

PAGE = Path(__file__).parents[3] / "docs" / "cuda.md"


def test_the_manuals_kernels_run_natively_and_conform(cupy):
    names = {}
    try:
        for block in re.findall(r"```python no-run\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(block, names)
        np.testing.assert_array_equal(names["Triple"](names["w"]), [[3, 6], [9, 12]])
        cases = conformance_cases("cuda:1", ops=["Softsign", "Cube", "Triple"])
        results = [case._result() for case in cases if "/values/float32/" in case.id]
        assert {(each.status, each.route) for each in results} == {("passed", "native")}
    finally:
        if "plugin" in names:
            pg.extend.plugin_manager().unregister(names["plugin"])
