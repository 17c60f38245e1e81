"""`plugrad.extend` as a whole: its reference, and kernels from one C expression."""

import dataclasses
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Op, Plugin, expression_kernel
from plugrad_core.host.loading import HOOKS
from support import cupy_stand_in
from support.requirements import need

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_has_every_name_hook_field_and_method():
    text = (DOCS / "plugin-api.md").read_text("utf-8")
    fields = [field.name for field in dataclasses.fields(Op)]
    methods = [name for name in vars(Plugin) if not name.startswith("_")]
    names = [*pg.extend.__all__, *HOOKS, *fields, *methods]
    assert [name for name in names if not re.search(rf"`{name}[`(]", text)] == []


def test_the_tutorials_first_op_with_its_gradient_takes_ten_lines():
    text = (DOCS / "writing-an-op.md").read_text("utf-8")
    assert len(re.search(r"```python\n(.*?)```", text, re.S)[1].splitlines()) <= 10


@pytest.mark.parametrize("device", ["opencl:0", "cuda:1"])
def test_one_expression_serves_both_backends(device, register, monkeypatch):
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    plugin = register(Plugin())
    Mix = plugin.numpy_op("Mix", family="elementwise")(lambda a, b, w=0.5: w * a + np.abs(b))
    plugin.kernel(Mix, ["opencl", "cuda"])(expression_kernel("w * a + fabs(b)"))
    a, b = np.arange(6, dtype=np.float32).reshape(3, 2), np.float32([-1, 2, -3])
    with cupy_stand_in.installed() if device == "cuda:1" else nullcontext():
        need(device in pg.devices(), device)
        with pg.device(device):
            got = Mix(pg.transpose(a), b, w=2).numpy()
    np.testing.assert_array_equal(got, Mix(a.T, b, w=2))


def test_registering_an_expression_imports_no_backend_library(run_python):
    run_python("""
        import sys
        from plugrad.extend import expression_kernel, kernel, numpy_op
        Twice = numpy_op("Twice", family="elementwise")(lambda x: 2 * x)
        kernel(Twice, ["opencl", "cuda"])(expression_kernel("2 * x"))
        assert Twice(1.0) == 2 and not {"pyopencl", "cupy"} & set(sys.modules)
    """)


def test_a_registered_librarys_ops_are_put_down_to_its_caller(run_python):
    run_python("""
        import pytest
        import plugrad as pg

        library = {"__name__": "mine.inner", "pg": pg}
        exec(compile("def f(x): return pg.sin(x)", "inner.py", "exec"), library)

        def file():
            (node,) = pg.function(lambda x: library["f"](x)).graph(pg.ones(2)).nodes
            return node.location

        assert "inner.py" in file()
        pg.extend.register_library("mine")
        assert "script_" in file()
        with pytest.raises(ValueError, match="top-level"):
            pg.extend.register_library("mine.inner")
    """)
