import json

import plugrad as pg
from plugrad._cli import main
from plugrad.extend import Plugin
from support.toy_device import Toy


def rows(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return {row["name"]: row for row in json.loads(capsys.readouterr().out)}


def test_devices_lists_unavailable_backends_with_the_reason_as_plain_text(capsys, register):
    def discover():
        raise pg.errors.DeviceError("[bold]no driver")

    register(Plugin()).add_backend("sick", discover)
    found = rows(capsys, "devices")
    assert found["cpu"]["available"] and "float32" in found["cpu"]["dtypes"]
    assert not found["sick"]["available"]
    main(["devices"])
    assert "sick is unavailable: [bold]no driver" in capsys.readouterr().out


def test_ops_gives_each_gradient_state_and_route(capsys, register):
    register(Toy())
    pg.extend.numpy_op("Opaque")(lambda x: x)
    found = rows(capsys, "ops", "--device", "cpu", "--device", "toy")
    assert {
        name: (found[name]["gradient"], found[name]["devices"]["toy:0"])
        for name in ("Tanh", "Floor", "Tile", "Opaque")
    } == {
        "Tanh": ("rule", "decomposed"),
        "Floor": ("non-differentiable", "native"),
        "Tile": ("decomposition", "decomposed"),
        "Opaque": ("missing", "host"),
    }


def test_ops_shows_a_named_op_s_attributes_as_a_kernel_gets_them(capsys):
    assert main(["ops", "Conv2D", "--device", "cpu"]) == 0
    assert "\n  padding: tuple of pairs: (before, after) for" in capsys.readouterr().out


def test_an_unknown_name_is_one_line_and_a_failure(capsys):
    assert main(["ops", "Tahn", "--device", "cpu"]) == 2
    assert "The closest spelling is" in capsys.readouterr().err


def test_plugins_shows_the_built_ins_as_a_table(capsys):
    assert main(["plugins"]) == 0
    assert ["cpu", "plugrad", pg.__version__, "loaded"] in [
        line.split()[:4] for line in capsys.readouterr().out.splitlines()
    ]
