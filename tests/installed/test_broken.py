"""Installed plugins that are broken: each is named with the way out, and the rest work."""

import json
import re
import zipfile

import pytest

from support.environments import clean_environment

pytestmark = pytest.mark.slow


START = """
import sys
import plugrad as pg
from plugrad.extend import Plugin, hookimpl
"""
# A wrong gradient, which must go when its plugin is left out.
SPOILER = "pg.RegisterGradient('Sin')(lambda op, g: g * 99)\n"
LEFT_OUT = {
    "unimportable": ("import no_such_library", "No module named 'no_such_library'"),
    "exits": ("sys.exit(3)", "SystemExit"),
    "exits_in_hook": ("@hookimpl\ndef plugrad_ops(): sys.exit()", "SystemExit"),
    "bad_hook": ("@hookimpl\ndef plugrad_opps(): ...", "did you mean plugrad_ops"),
    "bad_argument": ("@hookimpl\ndef plugrad_kernel(op, devise): ...", "devise"),
    "bad_type": ("@hookimpl\ndef plugrad_ops(): return ['Cube']", "list of Op"),
    "not_a_kernel": ("@hookimpl\ndef plugrad_kernel(op): return 'fast'", "kernel or None"),
    "newer": ("plugrad_api = 2\n@hookimpl\ndef plugrad_kernel(stream): ...", "plugin API 2"),
}
LOADED = {
    "good": "plugin.formula_op('Good')(lambda x: pg.sin(x))",
    "left": "plugin.formula_op('Twin')(lambda x: x)\nplugin.formula_op('Own')(lambda x: x)",
    "right": "plugin.formula_op('Twin')(lambda x: x)",
    "circle": "plugin.formula_op('Hen')(lambda x: Egg(x))\n"
    "Egg = plugin.formula_op('Egg')(lambda x: pg.raw_ops.Hen(x))",
    "bad_dtype": "plugin.kernel('Tan')(lambda x: x.astype('float64'))",
}
PROGRAM = """
import json
import plugrad as pg

v = pg.Variable(0.0)
with pg.GradientTape() as tape:
    y = pg.raw_ops.Own(pg.raw_ops.Good(v))
errors = {}
for name in ("Twin", "Hen", "Tan"):
    try:
        getattr(pg.raw_ops, name)(1.0)
    except pg.errors.PluginError as error:
        errors[name] = str(error)
assert tape.gradient(y, v) == 1
print(json.dumps(errors))
"""


def wheel(folder, name, source, target):
    """Written directly, since a build backend takes seconds for each."""
    path, info = folder / f"broken_{name}-1-py3-none-any.whl", f"broken_{name}-1.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        add = archive.writestr
        add(f"broken_{name}.py", START + source)
        add(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: broken_{name}\nVersion: 1\n")
        add(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        add(f"{info}/entry_points.txt", f"[plugrad]\n{name} = broken_{name}{target}\n")
        add(f"{info}/RECORD", "")
    return path


def test_broken_plugins_are_named_and_everything_else_works(tmp_path_factory, tmp_path):
    environment = clean_environment(tmp_path_factory)
    environment.pip(
        "install",
        "--no-index",
        *(wheel(tmp_path, name, SPOILER + code, "") for name, (code, _) in LEFT_OUT.items()),
        *(
            wheel(tmp_path, n, f"plugin = Plugin()\n{code}", ":plugin")
            for n, code in LOADED.items()
        ),
    )
    result = environment.run("python", "-c", PROGRAM)
    rows = json.loads(environment.run("plugrad", "plugins", "--json").stdout)
    rows = {row["name"]: row for row in rows}
    assert {name for name, row in rows.items() if row["status"] != "loaded"} == set(LEFT_OUT)
    for name, (_, words) in LEFT_OUT.items():
        (warning,) = re.findall(f"Plugin '{name}' was left out.*", result.stderr)
        assert words in warning
        assert f"uninstall broken_{name}, or set PLUGRAD_DISABLE={name}." in warning
        assert words in rows[name]["reason"]

    errors = json.loads(result.stdout)
    assert re.search("'left' and 'right'.*PLUGRAD_DISABLE=right", errors["Twin"])
    assert re.search("'circle' decompose in a circle. Give one of them a kernel", errors["Hen"])
    assert re.search("'bad_dtype'.*float64.*float32.*Fix it", errors["Tan"])
    assert rows["left"]["problems"] == [errors["Twin"]]

    blocked = ",".join([*LEFT_OUT, "right", "bad_dtype"])
    result = environment.run("python", "-c", PROGRAM, PLUGRAD_DISABLE=blocked)
    assert (list(json.loads(result.stdout)), result.stderr) == (["Hen"], "")
