import json
from functools import partial

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import MemoryStats, PreparedKernel, formula_op, hookimpl, raw_ops
from support.requirements import need_program
from support.toy_device import Toy, ToyDevice

HOUR = 3600


class Clocked(ToyDevice):
    """By its events each kernel takes an hour, beside which the host's time rounds away."""

    kernels = 0

    def record_event(self):
        return self.kernels * HOUR


class Counting(Toy):
    def __init__(self):
        self.devices = [Clocked("toy:0", (pg.bool, *pg.extend.NUMBERS))]

    @hookimpl
    def plugrad_kernel(self, op, device):
        def run(kernel, *buffers):
            device.kernels += 1
            return kernel(*buffers)

        found = super().plugrad_kernel(op, device)
        return found and PreparedKernel(lambda call: partial(run, found.prepare(call)), direct=True)


def hours(entries):
    return [(each["op"], each["calls"], round(each["seconds"] / HOUR)) for each in entries]


def routes(p):
    return {row["op"]: row["route"] for row in p.rows()}


def profiled(function, *arguments, **options):
    function(*arguments)
    with pg.profile(**options) as p:
        function(*arguments)
    return p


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


@pytest.mark.parametrize("wrap", [lambda f: f, pg.function], ids=["eager", "function"])
def test_the_ranking_gives_each_op_all_the_time_under_it_with_its_shapes(register, wrap):
    register(Counting())
    Twice = formula_op("Twice")(lambda x, *, by=2: pg.exp(pg.exp(x)))
    Outer = formula_op("Outer")(lambda x: pg.sin(Twice(x)))
    x, y = pg.ones([2, 3]).to("toy"), pg.ones([4], pg.float16).to("toy")
    p = profiled(wrap(lambda x, y: [Outer(Outer(x)), Twice(y, by=3), pg.cos(x)]), x, y)
    assert sorted(hours(p.ranking())) == [("Outer", 2, 6), ("Twice", 3, 6)]
    (twice,) = [each for each in p.ranking() if each["op"] == "Twice"]
    assert [(s["inputs"], s["attrs"], s["calls"]) for s in twice["signatures"]] == [
        (["float32[2, 3]"], {"by": 2}, 2),
        (["float16[4]"], {"by": 3}, 1),
    ]
    assert (twice["route"], twice["share"]) == ("decomposed", pytest.approx(6 / 9, 1e-3))
    assert "float16[4]" in str(p) and "float16[4]" not in p.table()


@pytest.mark.parametrize("traced", ["nothing", "step", "forward"])
def test_the_backward_pass_through_a_formula_counts_for_its_op(register, traced):
    (device,) = register(Counting()).devices
    Twice = formula_op("Twice")(lambda x: pg.exp(pg.exp(x)))
    forward = pg.function(lambda x: Twice(x)) if traced == "forward" else Twice

    def step(x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return tape.gradient(y, x, x)

    step, x = pg.function(step) if traced == "step" else step, pg.ones([3]).to("toy")
    step(x), step(x)
    before = device.kernels
    with pg.profile() as p:
        step(x)
    assert hours(p.ranking()) == [("Twice", 1, 4)] and device.kernels - before == 4
    assert ("gradient of Twice", 1, 2) in hours(p.rows())
    assert "no kernel under a tape: Twice." in str(p)


@pytest.mark.parametrize("wrap", [lambda f: f, pg.function], ids=["eager", "function"])
def test_an_op_on_the_host_is_ranked_with_its_transfers(register, wrap):
    register(Toy())
    p = profiled(wrap(lambda x: raw_ops.ArgSort(pg.exp(x), k=2)), pg.ones([5]).to("toy"))
    (entry,), rows = p.ranking(), {row["op"]: row for row in p.rows()}
    assert (entry["route"], entry["signatures"][0]["attrs"]["k"]) == ("on the host", 2)
    moving = rows["(upload)"]["seconds"] + rows["(download)"]["seconds"]
    assert entry["seconds"] == pytest.approx(rows["ArgSort"]["self_seconds"] + moving)


def test_the_ops_of_a_loop_are_timed_in_each_round(register):
    register(Counting())
    f = pg.function(lambda x: pg.scan(lambda total, row: pg.square(total), x, x[0]))
    p = profiled(f, pg.ones([5, 2]).to("toy"))
    assert ("Square", 5, 5) in hours(p.ranking())


def test_a_profile_drops_no_trace_and_a_function_that_opens_one_is_not_replayed():
    runs, found, x = [], [], pg.ones([2])
    f = pg.function(lambda x: runs.append(1) or pg.sin(x))
    assert routes(profiled(f, x)) == {"Sin": "native"}
    f(x)
    assert runs == [1]

    @pg.function
    def g(x):
        with pg.profile() as p:
            pg.cos(x)
        found.append(routes(p))

    with pytest.warns(pg.errors.TracingWarning, match="opens a profile"):
        g(x), g(x)
    assert found == [{"Cos": "native"}] * 2


def test_what_is_compiled_without_the_profiler_is_compiled_with_it():
    need_program("cc")
    Twice = formula_op("Twice")(lambda x: pg.exp(pg.exp(x)))
    v = pg.Variable(np.zeros(1 << 15, np.float32))

    def step():
        with pg.GradientTape() as tape:
            y = Twice(v)
        return tape.gradient(y, v, y)

    p = profiled(step)
    assert routes(p) == {
        "ReadVariableOp": "native",
        "Twice": "compiled",
        "gradient of Twice": "compiled",
    }
    assert [(each["op"], each["route"], each["calls"]) for each in p.ranking()] == [
        ("Twice", "compiled", 1)
    ]
    f, x = pg.function(lambda x: pg.sin(Twice(x))), pg.zeros([3])
    assert routes(profiled(f, x)) == {"Twice": "compiled", "Sin": "native"}
    assert routes(profiled(f, x, fused=True)) == {"(3 ops)": "compiled"}
    with pg.profile():
        np.testing.assert_allclose(f(x), [np.sin(np.e)] * 3, 1e-6)


def test_an_error_in_a_profiled_replay_names_its_line_and_leaves_the_profile_usable():
    f = pg.function(lambda i: pg.gather(pg.constant([1.0, 2.0]), i), jit_compile=False)
    f(pg.constant([0]))
    with pg.profile() as p:
        with pytest.raises(pg.errors.OutOfRangeError) as error:
            f(pg.constant([2]))
        pg.square(pg.ones([1]))
    assert f"traced at {__file__}" in error.value.__notes__[-1]
    assert routes(p)["Square"] == "native" and "Square" not in p.ranking_table()


def test_memory_comes_from_the_device_and_a_nested_profile_leaves_the_outer_peak(register):
    (device,), x = register(Counting()).devices, pg.ones([1]).to("toy")
    peaks = [900]
    device.memory_stats = lambda: MemoryStats(10 * device.kernels, peaks[-1])
    device.reset_peak_memory = lambda: peaks.append(peaks[-1] - 400)
    with pg.profile() as outer:
        pg.exp(x)
        with pg.profile() as inner:
            pg.square(x)
    assert (outer.peak_memory(), inner.peak_memory()) == ({"toy:0": 500}, {"toy:0": 100})
    assert {row["op"]: row["memory"] for row in outer.rows()} == {
        "Exp": 10,
        "Mul": 20,
        "Square": 20,
    }


def test_a_copy_between_peers_is_one_transfer(register):
    register(Toy())
    x = pg.ones([10]).to("toy:0")
    with pg.profile() as p:
        x.to("toy:1")
    assert [(r["op"], r["device"], r["bytes"]) for r in p.rows() if r["route"] == "transfer"] == [
        ("(copy)", "toy:1", 40)
    ]
