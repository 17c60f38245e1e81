"""Plugins that arrive through entry points."""

import json
import re
import textwrap

import pytest

import plugrad as pg

GOOD = """
from plugrad.extend import Plugin
import plugrad as pg
pg.sin(1.0)  # Running an op during the import must do no harm.
plugin = Plugin()
plugin.formula_op("Good")(lambda x: x + 1)
"""
HALF_DONE = """
import plugrad as pg
pg.no_gradient("Sin")
raise ImportError("no such library")
"""


@pytest.fixture
def site(tmp_path):
    for name, source in {"good": GOOD, "awful": HALF_DONE}.items():
        (tmp_path / f"plugrad_{name}.py").write_text(source)
        info = tmp_path / f"plugrad_{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: plugrad-{name}\nVersion: 1.0\n"
        )
        (info / "entry_points.txt").write_text(f"[plugrad]\n{name} = plugrad_{name}:plugin\n")


@pytest.mark.parametrize("first", ["", "import plugrad_good"])
def test_a_broken_entry_point_costs_one_warning_and_nothing_else(site, run_python, first):
    result = run_python(f"""
        {first}
        import plugrad as pg
        v = pg.Variable(0.0)
        with pg.GradientTape() as tape:
            y = pg.raw_ops.Good(pg.sin(v))
        assert tape.gradient(y, v) == 1
    """)
    assert result.stderr.count("was left out") == 1
    assert "'awful'" in result.stderr
    assert "PLUGRAD_DISABLE=awful" in result.stderr


def test_plugins_can_be_disabled_and_the_listing_says_why(site, run_python):
    result = run_python(
        "from plugrad._cli import main; main(['plugins', '--json'])", PLUGRAD_DISABLE="x, good"
    )
    rows = {row["name"]: row for row in json.loads(result.stdout)}
    assert (rows["good"]["status"], rows["awful"]["status"]) == ("disabled", "failed")
    assert "no such library" in rows["awful"]["reason"]
    assert not result.stderr


def test_importing_loads_no_plugin_and_one_op_loads_no_slow_library(site, run_python):
    run_python(
        """
        import sys
        import plugrad as pg
        assert "plugrad_good" not in sys.modules
        pg.sin(1.0)
        slow = {"scipy", "optree", "rich", "ml_dtypes", "pyopencl", "cupy", "numpy.random"}
        assert not slow & set(sys.modules), slow & set(sys.modules)
        """,
        PLUGRAD_DISABLE="awful",
    )


@pytest.fixture
def install(tmp_path):
    """Make a distribution visible to the scripts that `run_python` runs."""

    def write(name, source, target=None, entry=None):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[plugrad]\n{entry or name} = {target or name}\n")

    return write


DECORATED = """
import plugrad as pg
Triple = pg.extend.numpy_op("Triple")(lambda x: 3 * x)
pg.RegisterGradient("Triple")(lambda op, g: g * 3)
pg.extend.kernel("Sin")(lambda x: x * 0 + 5)
"""


@pytest.mark.parametrize("first", ["", "import decorated"])
def test_what_a_plugin_gives_to_the_script_decorators_is_its_own(install, run_python, first):
    install("decorated", DECORATED)
    run_python(f"""
        import plugrad as pg
        from plugrad_core.host import registry
        pg.no_gradient("Triple")
        {first}
        assert pg.raw_ops.Triple(1.0) == 3 and pg.sin(0.0) == 5
        assert registry.current().owner("Triple").name == "decorated"
        assert registry.current().gradient("Triple").plugin == "script"
        pg.extend.plugin_manager().unregister(name="decorated")
        assert pg.sin(0.0) == 0 and not hasattr(pg.raw_ops, "Triple")
    """)


SLIPPERY = """
import plugrad as pg
plugin = pg.extend.Plugin()
plugin.kernel("Epx")(abs)
plugin.kernel("Rond", "cdua")(abs)
pg.no_gradient("Sinc")
pg.no_gradient("Floor")
"""


@pytest.mark.slow
def test_a_packages_slips_are_told_to_its_author(install, run_python):
    install("slippery", SLIPPERY, "slippery:plugin")
    result = run_python("""
        import sys, warnings
        import plugrad as pg
        from plugrad._cli import main
        with warnings.catch_warnings(action="error"):
            pg.exp(pg.sin(pg.round(1.0)))
        main(["plugins"])
        assert not {"cupy", "pyopencl"} & set(sys.modules)
        pg.testing.conformance_cases("cpu", plugin="slippery")
    """)
    assert result.stderr.count("PluginWarning") == 4
    assert "'slippery' has a kernel for 'Epx', which is no registered op. Did" in result.stderr
    for meant in ("'Exp'", "'Round'", "'cuda'", "'Sin'"):
        assert f"Did you mean {meant}" in result.stdout


def test_a_hook_beside_the_entry_points_object_is_told_unless_it_is_reached(install, run_python):
    source = """
        import plugrad as pg
        plugin = pg.extend.Plugin()
        @pg.extend.hookimpl
        def plugrad_non_differentiable(): return ["Sin"]
    """
    install("beside", source, "beside:plugin")
    program = "import plugrad as pg; pg.sin(1.0)"
    assert "beside.plugrad_non_differentiable is never called" in run_python(program).stderr
    install("second", "", "beside")
    assert not run_python(program).stderr


def test_a_package_or_a_slip_in_the_list_of_disabled_plugins_is_told(site, run_python):
    disabled = "awful,plugrad-good,opnecl,absent"
    result = run_python("import plugrad as pg; pg.sin(1.0)", PLUGRAD_DISABLE=disabled)
    assert re.findall(r"Did you mean '(\w+)'", result.stderr) == ["opencl", "good"]


def test_each_mistake_in_packaging_is_named(install, run_python):
    plugin = "import plugrad as pg\nplugin = pg.extend.Plugin()\n"
    hook = "import plugrad as pg\n@pg.extend.hookimpl\ndef plugrad_ops(): return []\n"
    install("newer", plugin + "plugrad_api = 2", "newer:plugin")
    install("forgot", plugin)
    install("malformed", plugin, "mal-formed:plugin")
    install("classy", "class Mine: ...", "classy:Mine")
    install("unmarked", hook + "def plugrad_gradients(): return {}")
    install("busy", hook.replace("return []", "pg.sin(1.0)"))
    result = run_python("from plugrad._cli import main; main(['plugins', '--json'])")
    reasons = {row["name"]: row["reason"] for row in json.loads(result.stdout)}
    assert "plugin API 2" in reasons["newer"]
    assert "':plugin'" in reasons["forgot"]
    assert "module:object" in reasons["malformed"]
    assert "an instance" in reasons["classy"]
    assert "plugrad_gradients lacks the mark" in reasons["unmarked"]
    assert reasons["busy"] is reasons["ops"] is None


def test_a_package_may_run_ops_before_and_after_it_imports_its_plugin(
    install, run_python, tmp_path
):
    install("nested", "", "outer.inner")
    (tmp_path / "outer").mkdir()
    (tmp_path / "outer" / "inner.py").write_text("from outer import ONE" + DECORATED)
    (tmp_path / "outer" / "__init__.py").write_text(
        "import plugrad as pg\nONE = pg.cos(0.0)\nfrom . import inner\nTHREE = inner.Triple(ONE)"
    )
    assert not run_python("import outer; assert outer.THREE == 3").stderr


def test_two_packages_with_one_entry_name_can_be_told_apart(install, run_python):
    for name in ("left", "right"):
        install(name, DECORATED, entry="same")
    code = """
        import plugrad as pg
        try:
            print(pg.raw_ops.Triple(1.0).numpy())
        except pg.errors.PluginError as error:
            print(error)
    """
    assert "PLUGRAD_DISABLE=same@right," in run_python(code).stdout
    assert run_python(code, PLUGRAD_DISABLE="same@right").stdout == "3.0\n"


def test_a_plugin_whose_import_was_interrupted_loads_at_the_next_op(install, run_python):
    interrupt = "import os\nif os.environ.pop('STOP', ''): raise KeyboardInterrupt\n"
    install("slow", interrupt + DECORATED)
    code = """
        import contextlib, plugrad as pg
        with contextlib.suppress(KeyboardInterrupt):
            pg.cos(0.0)
        assert pg.raw_ops.Triple(1.0) == 3
    """
    run_python(code, STOP="1")


def test_a_broken_wrapper_of_the_kernel_hook_takes_no_other_plugin_with_it(register):
    class Wrapper:
        @pg.extend.hookimpl(wrapper=True)
        def plugrad_kernel(self):
            return (yield).nmae

    register(Wrapper(), "wrapper")
    with pytest.warns(pg.errors.PluginWarning, match="'wrapper'.*nmae") as warnings:
        assert pg.cos(0.0) == 1
    assert len(warnings) == 1
