import json

import pytest

import plugrad as pg
from support.toy_device import Toy


def test_rows_give_routes_transfers_and_fallbacks(register, monkeypatch):
    register(Toy())
    monkeypatch.setenv("PLUGRAD_FALLBACK", "allow")
    Opaque, x = pg.extend.numpy_op("Opaque")(lambda x: x), pg.ones([10])
    with pg.profile() as p:
        pg.square(Opaque(pg.exp(pg.exp(x.to("toy"))))).numpy()
    pg.exp(x)
    rows = {row["op"]: row for row in p.rows()}
    assert {op: (row["route"], row["calls"], row["bytes"]) for op, row in rows.items()} == {
        "Copy": ("native", 1, 0),
        "Exp": ("native", 2, 0),
        "Opaque": ("host fallback", 1, 0),
        "Square": ("decomposed", 1, 0),
        "Mul": ("native", 1, 0),
        "(upload)": ("transfer", 2, 80),
        "(download)": ("transfer", 2, 80),
    }
    assert {row["device"] for row in rows.values()} == {"toy:0"}
    assert rows["Square"]["seconds"] == pytest.approx(
        rows["Square"]["self_seconds"] + rows["Mul"]["seconds"]
    )
    assert "host fallback" in str(p)


def test_the_profiler_waits_for_the_device_after_each_op(register):
    device, waits = register(Toy()).devices[0], []
    x = pg.ones([1]).to("toy")
    with pg.profile():
        device.synchronize = lambda: waits.append(1)
        pg.exp(pg.exp(x))
    assert len(waits) == 2


def test_profiles_nest_and_the_trace_links_backward_ops_to_their_origin(tmp_path):
    v = pg.Variable(1.0)
    with pg.profile() as outer:
        with pg.GradientTape() as tape:
            y = pg.sin(v)
        with pg.profile() as inner:
            tape.gradient(y, v)
    assert {row["op"] for row in outer.rows()} - {row["op"] for row in inner.rows()} == {
        "ReadVariableOp",
        "Sin",
    }
    outer.export_chrome_trace(tmp_path / "trace.json")
    events = {
        e["name"]: e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    assert events["Cos"]["args"]["gradient of"].startswith(f"Sin at {__file__}")
    assert (
        events["Sin"]["ph"] == "X"
        and 0 < events["Sin"]["ts"] + events["Sin"]["dur"] <= events["Cos"]["ts"]
    )
