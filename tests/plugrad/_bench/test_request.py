"""The cases for a user's own dtypes, shapes and models, and what is said of bad ones."""

import sys

import numpy as np
import pytest

import plugrad as pg
from plugrad._bench.suite import calls, observing, request, work
from plugrad._bench.suite.cases import parse
from support.requirements import need_module
from support.toy_device import Toy

MODELS = """
import numpy as np
import plugrad as pg

def net(dtype="float32"):
    table, weights = (pg.Variable(np.ones(shape, dtype)) for shape in [(9, 4), (4, 4)])

    @pg.function
    def model(ids):
        x = pg.gather(table, ids)
        return pg.tanh(x @ weights) @ weights

    return model, [np.array([8, 0, 3], np.int32)]

def plain(x, y):
    return pg.stop_gradient(pg.exp(x)) * y

def branchy(x):
    return x + x if pg.reduce_sum(x).numpy() > 0 else x

def several(*inputs):
    return pg.raw_ops.Special(inputs[0])

def broken():
    raise RuntimeError("no weights")

def idle():
    return 1
"""


@pytest.fixture
def ask(tmp_path, monkeypatch, register):
    """`ask(ops="Tanh")` gives each case with its entry, and the problems as one text."""
    register(Toy([pg.bool, pg.int32, pg.float32]), "toy")
    (tmp_path / "nets.py").write_text(MODELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def answer(devices="cpu", **given):
        asked = dict.fromkeys(["ops", "also", "dtypes", "shapes", "attrs", "models"], ())
        asked |= {k: [v] if isinstance(v, str) else v for k, v in given.items()}
        found = request.answer(
            {"devices": [devices], "full": False, "kernels": False, "folder": tmp_path, **asked}
        )
        return {parse(each["name"]): each for each in found["cases"]}, " ".join(found["problems"])

    return answer


def prepared(case, entry):
    return work.prepare(case, calls.load(entry["source"]))


def test_a_shape_has_one_name_however_its_attributes_are_written(ask):
    shapes = {"ops": "Conv2D", "shapes": "1x6x6x2,3x3x2x4"}
    same, explicit, other = (
        ask(**shapes, attrs=attrs)[0]
        for attrs in (["padding=SAME"], ["padding=[[1,1],[1,1]]", "strides=1"], ["strides=2"])
    )
    assert [*same] == [*explicit] and not set(same) & set(other)
    (forward, entry), (backward, _) = same.items()
    assert forward.title.startswith("Conv2D forward 1x6x6x2,3x3x2x4 #")
    assert prepared(forward, entry).run().shape == (1, 6, 6, 4) and backward.phase == "backward"


@pytest.mark.parametrize(
    ("op", "shapes", "attrs"),
    [
        ("Gather", "5x300,int64:40", []),
        ("ScatterAddRows", "40x300,40", ["rows=7"]),
        ("SparseSoftmaxCrossEntropy", "300x3,300", []),
        ("Cholesky", "2x6x6", []),
        ("FloorDiv", "int32:300,int32:scalar", []),
        ("Log", "300", []),
        ("SelectV2", "300,300,scalar", []),
        ("Cast", "300", ["DstT=int32"]),
        ("Iota", "", ["size=5"]),
        ("Tanh", "0x3", []),
    ],
)
def test_the_inputs_drawn_for_a_shape_are_valid(ask, op, shapes, attrs):
    cases, problems = ask(ops=op, shapes=shapes, attrs=attrs)
    assert cases and not problems
    for case, entry in cases.items():
        assert all(np.isfinite(y).all() for y in pg.nest.flatten(prepared(case, entry).run()))


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (
            {"ops": "MatMul", "shapes": "2x3,4x5"},
            "the inner sizes 3 and 4 differ",
        ),
        ({"ops": "MatMul", "shapes": "2x3"}, "takes the inputs (a, b); got 1"),
        ({"ops": "Tanh", "shapes": "2x-3"}, "'2x-3' is no shape"),
        ({"ops": "Tanh", "shapes": "99999999999x99999999"}, "--shape 99999999999x99999999"),
        ({"ops": "Tanh", "shapes": "y=3"}, "the inputs are (x)"),
        ({"ops": "Tanh", "shapes": "3", "attrs": "axis=1"}, "no attribute 'axis'"),
        ({"ops": "Sum", "shapes": "3", "attrs": "axis"}, "NAME=VALUE"),
        ({"ops": "Reshape", "shapes": "3"}, "needs the attribute 'shape'"),
        ({"ops": "Tanh", "shapes": "float64:3", "dtypes": "float16"}, "no input would take"),
        ({"ops": "Tanh", "shapes": "float64:3", "devices": "toy"}, "toy:0 has no float64"),
        ({"ops": "Tanh", "dtypes": "float16", "devices": "toy"}, "toy:0 has no float16"),
        ({"ops": "Tanh", "dtypes": "int32"}, "and not int32"),
        ({"ops": "Iota", "dtypes": "float16"}, "Iota has no sample in float16"),
        ({"dtypes": "float17"}, "float17"),
        ({"models": "lost.onnx"}, "--model lost.onnx: the file does not exist"),
        ({"models": "lost"}, "--model lost: give an ONNX file"),
        ({"models": "nets.py"}, "FILE.py:FUNCTION"),
        ({"models": "nets.py:lost"}, "no attribute 'lost'"),
        ({"models": "nets.py:broken"}, "RuntimeError: no weights"),
        ({"models": "nets.py:idle"}, "it runs no op"),
        ({"models": "nets.py:plain", "shapes": "3"}, "it takes (x, y), and --shape gives 1"),
        ({"models": "nets.py:net", "shapes": "3"}, "--shape would be ignored"),
        ({"models": "nets.py:idle", "dtypes": "float16"}, "--dtype would be ignored"),
        ({"models": "nets.py:branchy", "shapes": "float64:3", "devices": "toy"}, "has no float64"),
    ],
)
def test_a_bad_choice_is_named_and_has_no_case(ask, asked, words):
    cases, problems = ask(**asked)
    assert not cases and words in problems


def test_a_dtype_applies_to_the_whole_selection(ask):
    cases, problems = ask(dtypes="bfloat16")
    assert {case.dtype for case in cases} == {"bfloat16"} and not problems
    assert {"Conv2D", "Gather", "lstm"} <= {case.subject for case in cases}


def test_a_model_is_measured_whole_and_by_each_distinct_call(ask):
    cases, problems = ask(models="nets.py:net", dtypes="float64")
    assert not problems and {case.dtype for case in cases} == {"float64"}
    counts = {(c.subject, c.phase): entry["models"].get("net") for c, entry in cases.items()}
    whole = {
        ("net", mode + end): None for mode in ("eager", "function") for end in ("", "_forward")
    }
    ops = {"GatherV2": 1, "MatMul": 2, "Tanh": 1}
    assert counts == whole | {(op, p): n for op, n in ops.items() for p in ("forward", "backward")}
    for case, entry in cases.items():
        found = observing.facts_of(case, prepared(case, entry), case.subject == "net")
        if (case.subject, case.phase) == ("net", "function_forward"):
            assert found["flops"] == 2 * (2 * 3 * 4 * 4) + 12
        if (case.subject, case.phase) == ("GatherV2", "forward"):
            assert calls.load(entry["source"]).inputs[1].tolist() == [8, 0, 3]


def test_a_models_call_is_the_case_that_its_shape_gives(ask):
    in_model, alone = ask(models="nets:net")[0], ask(ops="MatMul", shapes="3x4,4x4")[0]
    assert len(alone) == 2
    assert all(in_model[case]["version"] == entry["version"] for case, entry in alone.items())


def test_only_the_calls_on_the_way_of_a_gradient_have_a_backward_pass(ask):
    cases, _ = ask(models="nets.py:plain", shapes="3,3")
    (backward,) = [e for c, e in cases.items() if (c.subject, c.phase) == ("Mul", "backward")]
    assert backward["about"].endswith("by inputs [1]")


def test_a_model_that_cannot_be_traced_is_not_timed_as_if_it_were(ask):
    cases, _ = ask(models="nets.py:branchy", shapes="3")
    case = next(case for case in cases if case.phase == "function")
    with pytest.raises(work.Absent, match="cannot be traced"):
        prepared(case, cases[case])


def test_an_onnx_model_needs_sizes_for_its_open_axes(ask, tmp_path, monkeypatch, pytestconfig):
    onnx = need_module("onnx")
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "plugins" / "plugrad-onnx")
    text = """<ir_version: 10, opset_import: ["": 20]>
    layer (float[batch, 2] x) => (float[batch, 1] y)
    <float[2, 1] w = {1, 2}> { y = MatMul(x, w) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "my-layer.onnx")
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "my-layer.onnx").read_bytes()[:30])
    ways = [ask(models="my-layer.onnx", shapes=each)[0] for each in ("batch=5", "x=5x2", "5x2")]
    assert [*ways[0]] == [*ways[1]] == [*ways[2]]
    assert {case.subject for case in ways[0]} == {"my_layer", "MatMul"}
    for asked, words in [
        ({}, "the input 'x' has the open shape ['batch', 2]"),
        ({"shapes": "bach=5"}, "unlike 'bach'"),
        ({"shapes": "5x3"}, "must have the shape"),
        ({"shapes": "x=5x2,batch=4"}, "two sizes"),
        ({"shapes": "5x2", "dtypes": "float16"}, "--dtype would be ignored"),
        ({"models": "cut.onnx"}, "is truncated"),
    ]:
        cases, problems = ask(**{"models": "my-layer.onnx", **asked})
        assert not cases and words in problems


def test_a_model_may_use_an_op_that_only_its_device_has(ask, register):
    plugin = register(pg.extend.Plugin(), "mine")
    plugin.add_op(pg.extend.Op("Special"))
    plugin.no_gradient("Special")
    plugin.kernel("Special", "toy")(lambda x: x)
    cases, problems = ask(models="nets.py:several", shapes="3", devices="toy")
    assert not problems and {case.subject for case in cases} == {"several", "Special"}
