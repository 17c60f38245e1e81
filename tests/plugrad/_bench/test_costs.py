"""The arithmetic, the bytes and the route of a case, against counts by hand."""

import numpy as np
import pytest

import plugrad as pg
from plugrad._bench.suite import observing, peaks, shapes, work
from plugrad._bench.suite.cases import Case
from plugrad.extend import Plugin
from plugrad_core.host import registry
from support.toy_device import Toy


def facts(op, text, phase="forward", device="cpu", **attrs):
    call = shapes.call_of(registry.current().op(op), "float32", shapes.parse_shapes(text), attrs)
    case = Case(device, op, phase, call.size(phase))
    with pg.device(device):
        return observing.facts_of(case, work.prepare(case, call))


@pytest.mark.parametrize(
    ("op", "text", "attrs", "flops", "elements"),
    [
        ("AddV2", "5x1,7", {}, 35, 5 + 7 + 35),
        ("AddN", "6,6,6", {}, 12, 24),
        ("Sum", "5x7", {"axis": 0}, 35, 35 + 7),
        ("MatMul", "3x7x5,7x2", {"transpose_a": True}, 2 * 3 * 5 * 7 * 2, 105 + 14 + 30),
        ("Conv2D", "2x5x5x4,3x3x2x6", {}, 2 * (2 * 3 * 3 * 6) * 18, 200 + 108 + 108),
        ("MaxPool", "1x4x4x3", {"ksize": 2, "strides": 2}, 48, 48 + 12),
        ("Einsum", "5x7,2x7", {"equation": "ij,kj->ik"}, 2 * 5 * 7 * 2, 35 + 14 + 10),
        ("Gather", "100x7,3", {}, 0, 21 + 3 + 21),
        ("ConcatV2", "2x3,4x3", {"axis": 0}, 0, 36),
        ("RealFFT", "3x8", {}, 3 * 2.5 * 8 * 3, 24 + 2 * 15),
        ("MatrixInverse", "2x4x4", {}, 2 * 2 * 4**3, 64),
        ("Transpose", "5x7", {}, 0, 0),
        ("ArgSort", "5x7", {}, None, 70),
    ],
)
def test_a_calls_cost(op, text, attrs, flops, elements):
    found = facts(op, text, **attrs)
    assert (found["flops"], found["bytes"]) == (flops, 4 * elements)


def test_a_backward_pass_costs_what_its_ops_do():
    forward, backward = (facts("Conv2D", "2x5x5x4,3x3x4x6", p) for p in ("forward", "backward"))
    assert backward["flops"] == 2 * forward["flops"]
    assert backward["bytes"] == 4 * (2 * 200 + 2 * 216 + 108)


def test_a_plugins_op_has_its_own_cost_or_its_formulas_or_none(register):
    plugin = register(Plugin(), "mine")
    plugin.formula_op("Summed")(lambda x: pg.reduce_sum(x) * x)
    plugin.formula_op("Told", flops=lambda call: 3, bytes_moved=lambda call: 5)(lambda x: x + x)
    plugin.formula_op("Peeks")(lambda x: x + x if x[0] > 0 else x * x)
    plugin.numpy_op("Opaque")(lambda x: x.cumsum())
    plugin.formula_op("Wrong", flops=lambda call: -1)(lambda x: x + x)
    found = {name: facts(name, "6") for name in ("Summed", "Told", "Peeks", "Opaque")}
    costs = [(each["flops"], each["bytes"]) for each in found.values()]
    assert costs == [(12, 48), (3, 5), (None, 48), (None, 48)]
    assert (found["Summed"]["route"], found["Opaque"]["route"]) == ("decomposed", "native")
    with pytest.raises(pg.errors.PluginError, match="Wrong: `flops` must return a count"):
        facts("Wrong", "6")


def test_a_data_dependent_op_has_no_known_cost():
    assert facts("BooleanMask", "5x7,5x7").get("flops") is None


@pytest.mark.slow
def test_the_limits_are_the_work_of_the_probes_over_the_devices_own_times(register, monkeypatch):
    device = register(Toy([pg.bool, pg.int32, pg.float32]), "toy").devices[0]
    monkeypatch.setattr(peaks, "_WORKING_SETS", [3 << 12])
    monkeypatch.setattr(device, "elapsed_time", lambda start, end: 0.5)
    found = peaks.measure(device, ["float32", "float64"])
    assert found["flops"] == {"float32": 2 * 192**3 / 0.5, "float64": 0}
    assert np.array_equal(found["bandwidths"], [(3 << 12, 6 << 12)])
