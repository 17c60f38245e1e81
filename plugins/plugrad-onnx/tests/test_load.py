"""Files, inputs, weights, and importers from outside."""

# ruff: noqa: E501 - a graph in ONNX's text form reads best unbroken
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import plugrad_onnx
import pytest
from onnx import numpy_helper

import plugrad as pg
from plugrad.errors import ArgumentTypeError, InvalidArgumentError, UnimplementedError

ROOT = Path(__file__).parents[3]
HEAD = '<ir_version: 10, opset_import: ["": 18, "own": 1]>'


def parsed(text, head=HEAD):
    return onnx.parser.parse_model(head + text)


@pytest.fixture
def proto():
    proto = parsed("g (float[n,2] a, float[n,2] b) => (y) { c = Add(a, b) y = MatMul(c, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(np.eye(2, dtype="f4"), "w"))
    return proto


def test_inputs_go_by_name_in_a_dict_or_in_order(proto):
    model, a, b = plugrad_onnx.load(proto), [[1, 2]], pg.constant([[3.0, 4.0]])
    for outputs in model(b=b, a=a), model({"a": a, "b": b}), model(a, b), model(a, b=b):
        assert {name: y.numpy().tolist() for name, y in outputs.items()} == {"y": [[4, 6]]}


ROW = np.ones((1, 2), "f4")


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"a": ROW}, InvalidArgumentError, r"\['b'\] are missing"),
        ({"a": ROW, "b": ROW, "c": ROW}, InvalidArgumentError, "no input 'c'"),
        ({"a": ROW, "b": ROW[0]}, InvalidArgumentError, r"'b' must have the shape \['n', 2\]"),
        ({"a": ROW, "b": ROW[:, :1]}, InvalidArgumentError, r"not \[1, 1\]"),
        ({"a": ROW, "b": ROW[[0, 0]]}, InvalidArgumentError, "n is 1 in 'a'"),
        ({"a": ROW, "b": ROW.astype("f8")}, ArgumentTypeError, "float32, not float64"),
        ({"a": ROW, "b": None}, ArgumentTypeError, "'b' must be float32"),
    ],
)
def test_a_bad_input_is_named(proto, inputs, error, message):
    with pytest.raises(error, match=message):
        plugrad_onnx.load(proto)(**inputs)


@pytest.mark.parametrize("device", pg.devices()[1:2])
def test_a_model_runs_in_a_device_block_or_else_where_its_weights_are(device):
    proto = parsed("g (float[1,2] x) => (y) <float[2] w={1,2}> { y = Add(x, w) }")
    here = plugrad_onnx.load(proto)
    with pg.device(device):
        there, x = plugrad_onnx.load(proto), pg.constant(ROW)
        assert here(x)["y"].device == device
    assert there(ROW)["y"].device == device
    with pytest.raises(InvalidArgumentError, match=f"an input on {device}"):
        here(x)


def test_every_truncation_of_a_file_and_a_foreign_one_are_refused(proto, tmp_path):
    del proto.opset_import[1:]
    whole, path = proto.SerializeToString(), tmp_path / "model.json"
    for data in [b"PK\x03\x04 no model", *(whole[:size] for size in range(len(whole)))]:
        path.write_bytes(data)
        with pytest.raises(InvalidArgumentError, match="not an ONNX model, or is truncated"):
            plugrad_onnx.load(path)
    with pytest.raises(pg.errors.NotFoundError):
        plugrad_onnx.load(tmp_path / "absent.onnx")


@pytest.mark.parametrize("fault", ["", "short", "absent", "relative", "absolute", "link"])
def test_external_data_must_be_whole_and_inside_the_folder(proto, tmp_path, fault):
    path, data, outside = tmp_path / "in/model.onnx", tmp_path / "in/data", tmp_path / "data"
    path.parent.mkdir()
    onnx.save(proto, path, save_as_external_data=True, location="data", size_threshold=0)
    if not fault:
        assert plugrad_onnx.load(path)(ROW, ROW)["y"][0, 0] == 2
        with pytest.raises(InvalidArgumentError, match="by its path"):
            plugrad_onnx.load(proto)
        return
    data.rename(outside)
    if fault == "short":
        data.write_bytes(outside.read_bytes()[:-1])
    elif fault == "link":
        data.symlink_to(outside)
    elif fault != "absent":
        place = {"relative": "../data", "absolute": str(outside)}[fault]
        proto.graph.initializer[0].external_data[0].value = place
        path.write_bytes(proto.SerializeToString())
    with pytest.raises(InvalidArgumentError, match="inside its folder"):
        plugrad_onnx.load(path)


def test_all_unknown_ops_are_listed_at_load():
    text = """g (float x, bool c) => (y) { a = own.First(x) b = own.Wrapper(a) d = Relu<leak=1>(b)
        y = If<then_branch = t () => (p) { p = Second(d) }, else_branch = e () => (q) { q = Neg(d) }>(c) }
        <domain: "own", opset_import: ["own": 1]> Wrapper (a) => (b) { b = own.Third(a) }"""
    listed = "Relu with the attribute leak, Second, own.First, own.Third"
    with pytest.raises(UnimplementedError, match=listed):
        plugrad_onnx.load(parsed(text))


@pytest.mark.parametrize(
    ("opset", "nodes", "error", "message"),
    [
        (999, "y = Neg(x)", UnimplementedError, "opset 999"),
        (10, "y = Resize(x, x)", UnimplementedError, "Resize of opset 10"),
        (18, "y = Neg(z)", InvalidArgumentError, "uses 'z' before it is made"),
        (18, "z = Neg(x)", InvalidArgumentError, "No node makes the output 'y'"),
        (18, "y = Concat(x, x)", InvalidArgumentError, "'axis'"),
        (18, "y = Neg(x, x)", InvalidArgumentError, "does not fit its op"),
        (18, 'y = Add(x, "")', InvalidArgumentError, "lacks its input B"),
        (18, "y = own.Again(x)", InvalidArgumentError, "calls itself"),
    ],
)
def test_a_malformed_graph_is_refused_at_load(opset, nodes, error, message):
    again = '<domain: "own", opset_import: ["own": 1]> Again (a) => (b) { b = own.Again(a) }'
    with pytest.raises(error, match=message):
        head = HEAD.replace("18", str(opset))
        plugrad_onnx.load(parsed(f"g (float x) => (y) {{ {nodes} }} {again}", head))


def test_an_error_at_run_time_names_its_node():
    model = plugrad_onnx.load(parsed("g (float[2] x, int64 i) => (y) { y = Gather(x, i) }"))
    with pytest.raises(pg.errors.OutOfRangeError, match="-3") as caught:
        model([1, 2], -3)["y"].numpy()
    assert "In the ONNX node 'y' (Gather)." in caught.value.__notes__


def test_weights_are_variables_and_settings_are_not():
    text = """g (float[1,1,2] x) => (y)
        <float[1] gain={2}, float[1] mean={0}, float[1] variance={1}, float epsilon={0.1},
         float[1] power={2}, float[3] half={0.5,0.5,1}, float[1] unused={0}> {
        m = Identity(mean) a = BatchNormalization(x, gain, gain, m, variance) b = Add(a, epsilon)
        c = Pow(b, power) scales = Add(half, half) y = Resize(c, "", scales) }"""

    def names(**options):
        model = plugrad_onnx.load(parsed(text), **options)
        assert pg.function(model, strict=True, jit_compile=False)([[[1, 2]]])["y"].size == 4
        return [each.name.removesuffix(":0") for each in model.trainable_variables]

    assert names() == ["gain"]
    assert names(trainable=False) == []
    assert names(trainable=lambda name: name in ("epsilon", "half")) == ["epsilon"]


def test_a_replay_follows_the_weights_and_holds_no_shape_arithmetic():
    text = """g (float[n,2] x) => (y) <float[2] w={1,2}, int64[1] first={0}, int64[1] rest={-1}> {
        p = Mul(x, w) s = Shape(p) n = Gather(s, first) t = Concat<axis=0>(rest, n) y = Reshape(p, t) }"""
    model = plugrad_onnx.load(parsed(text))
    traced, x = pg.function(model, strict=True, jit_compile=False), pg.ones([3, 2])
    assert {node.op.name for node in traced.graph(x).nodes} <= {"Mul", "Reshape", "Identity"}
    model.weights["w"].assign([3, 4])
    assert traced(x)["y"].numpy().tolist() == [[3, 4, 3], [4, 3, 4]]


def run_script(code, folder):
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-c", code]
    environment = {**os.environ, "PYTHONPATH": path}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_packages_register_importers_under_a_scripts_and_over_the_built_in(tmp_path):
    start = "from plugrad_onnx import importer\n"
    modules = {
        "first": "importer('Neg')(lambda x: x + 1); importer('Abs')(lambda x: x + 2)",
        "second": "importer('Abs')(lambda x: x + 3)",
        "broken": "importer('Neg')(lambda x: x + 4); 1 / 0",
    }
    for name, code in modules.items():
        (tmp_path / f"{name}.py").write_text(start + code)
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[plugrad_onnx]\n{name} = {name}\n")
    code = """
import onnx, plugrad as pg, plugrad_onnx
def show(op):
    try:
        print(plugrad_onnx.backend.run_node(onnx.helper.make_node(op, "x", "y"), [0])[0])
    except pg.errors.PluginError as error:
        print(error)
show("Neg"), show("Abs"), plugrad_onnx.importer("Abs")(lambda x: x + 5), show("Abs")"""
    result = run_script(code, tmp_path)
    assert re.fullmatch(r"1\n.*first.* and second.*\n5\n", result.stdout)
    assert "broken (broken) is left out: ZeroDivisionError" in result.stderr


def test_the_manuals_code_runs(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/onnx.md").read_text(), re.M | re.S)
    assert blocks
    assert "Warning" not in run_script("\n".join(blocks), tmp_path).stderr


def test_the_example_fine_tunes_a_small_encoder(tmp_path):
    text = """g (int64[n,t] input_ids, int64[n,t] attention_mask, int64[n,t] token_type_ids)
        => (last_hidden_state) { last_hidden_state = Gather(table, input_ids) }"""
    proto, table = parsed(text), np.random.default_rng(0).normal(0, 0.1, (128, 8)).astype("f4")
    proto.graph.initializer.append(numpy_helper.from_array(table, "table"))
    (tmp_path / "onnx").mkdir()
    onnx.save(proto, tmp_path / "onnx/model.onnx")
    # It keeps only the letters that mark a tense.
    model = '{"type": "BPE", "vocab": {"_": 0, "d": 1, "s": 2, "w": 3, "t": 4}, "merges": []}'
    (tmp_path / "tokenizer.json").write_text(
        f'{{"version": "1.0", "added_tokens": [], "model": {model}}}'
    )
    train = runpy.run_path(str(ROOT / "examples/finetune_minilm.py"))["train"]
    before, after = train(tmp_path, steps=200, rate=0.05)
    assert before < 0.5 < after


def test_equal_parameters_that_pytorch_stores_once_train_apart():
    proto = parsed("""g (float[1,2] x) => (y) <float[2] scale = {1, 1}, float[2] bias = {0, 0}> {
        variance = Identity(scale) mean = Identity(bias) gain = Identity(scale)
        normal = BatchNormalization(x, scale, bias, mean, variance) y = Mul(normal, gain) }""")
    proto.producer_name = "pytorch"
    model = plugrad_onnx.load(proto)
    assert sorted(model.weights) == ["bias", "gain", "scale"]
    model.weights["scale"].assign([2, 3])
    np.testing.assert_allclose(model([[1, 1]])["y"], [[2, 3]], 1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, pg.function], ids=["eager", "function"])
def test_a_profile_ranks_a_model_s_ops_that_have_no_kernel(wrap):
    text = 'g (float[2,3] a) => (y) { b = Softmax(a) y = Einsum<equation="ij,kj->ik">(b, b) }'
    model, a = wrap(plugrad_onnx.load(parsed(text))), pg.ones([2, 3])
    model(a)
    with pg.profile() as p:
        model(a)
    (entry,) = [each for each in p.ranking() if each["op"] == "Einsum"]
    assert (entry["calls"], entry["signatures"][0]["inputs"]) == (1, ["float32[2, 3]"] * 2)
