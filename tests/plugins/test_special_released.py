"""plugrad-special as released defines ops that are now built in. It still works when installed."""

import json
import subprocess

import pytest

from support.environments import ROOT
from support.requirements import need_program

PROGRAM = """
import math
import plugrad as pg
import plugrad_special as special
from plugrad._cli import main

x = pg.constant(1.0, pg.float64)
for lgamma in (special.lgamma, pg.math.lgamma, pg.function(pg.math.lgamma, strict=True)):
    assert math.isclose(pg.grad(pg.grad(lgamma))(x), math.pi**2 / 6)
assert special.polygamma(1, x) == pg.math.polygamma(1, x) == pg.math.zeta(2, x)
assert math.isclose(pg.math.lbeta([x, 20 * x]), -math.log(20))
assert pg.grad(pg.math.bessel_i0)(x) == special.bessel_i1(x) and special.gamma_sign(-0.5) == -1
main(["plugins", "--json"])
"""


def test_the_released_plugin_works_without_a_clash_or_a_warning(tmp_path, run_python):
    path = "acd9709:plugins/plugrad-special/plugrad_special.py"
    shown = subprocess.run(
        [need_program("git"), "-C", ROOT, "show", path], capture_output=True, check=False
    )
    if shown.returncode:
        pytest.skip("needs the repository's history")
    (tmp_path / "plugrad_special.py").write_bytes(shown.stdout)
    (info := tmp_path / "plugrad_special-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugrad-special\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("[plugrad]\nspecial = plugrad_special:plugin\n")
    result = run_python(PROGRAM, PYTHONWARNINGS="error")
    (row,) = (row for row in json.loads(result.stdout) if row["name"] == "special")
    assert (row["status"], row["version"], row["problems"]) == ("loaded", "0.1.0", [])
    assert not result.stderr
