"""Plugins that arrive through entry points."""

import json

import pytest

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
