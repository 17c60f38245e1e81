"""Whole models, other people's ops, names, files and bad input."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import plugrad_onnx
import pytest
from plugrad_onnx._exporting import converting, files

import plugrad as pg

EXAMPLES = Path(__file__).parents[4] / "examples"


def example(name, *needs):
    for module in needs:
        pytest.importorskip(module)
    if not EXAMPLES.is_dir():
        pytest.skip("The examples are in plugrad's checkout.")
    return runpy.run_path(str(EXAMPLES / name))


def test_the_convolutional_example_agrees_at_three_batch_sizes(exported):
    model = exported(example("train_convnet.py", "sklearn")["network"](), [None, 8, 8, 1])
    assert {"Conv", "MaxPool"} <= model.op_types
    assert model.session.get_outputs()[0].shape == ["input_0", 10]
    for batch in (1, 9, 64):
        model.check((batch, 8, 8, 1))


def test_gpt2_agrees_at_three_batch_sizes_and_lengths(exported):
    config = {"vocab_size": 11, "n_positions": 20, "n_embd": 8, "n_head": 2, "n_layer": 1}
    gpt2, rng = (
        example("gpt2.py", "safetensors", "tokenizers")["GPT2"](config),
        np.random.default_rng(0),
    )
    for variable in gpt2.variables:
        variable.assign(rng.normal(0, 0.5, variable.shape).astype("f4"))
    model = exported(gpt2, pg.TensorSpec([None, None], pg.int32, "ids"))
    assert {"Attention", "LayerNormalization", "Gelu"} <= model.op_types
    assert model.session.get_outputs()[0].shape == ["ids_0", "ids_1", 11]
    for shape in [(1, 20), (3, 1), (10, 9)]:
        model.check(rng.integers(11, size=shape, dtype="i4"))


def test_a_query_that_sees_no_key_gets_zeros(exported):
    model = exported(
        lambda q, k, mask: pg.nn.attention(q, k, k, mask, is_causal=True),
        [1, 2, 2, 4],
        [1, 3, 1, 4],
        pg.TensorSpec([3], pg.bool),
    )
    model.check((1, 2, 2, 4), (1, 3, 1, 4), [False, True, True])


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.setattr(converting._EXPORTERS, "_entries", {})
    plugin = pg.extend.Plugin()

    @plugin.formula_op("Standardized")
    def standardized(x):
        return x * pg.math.rsqrt(pg.reduce_mean(x * x, -1, keepdims=True) + 0.5)

    plugin.numpy_op("Opaque")(lambda x: np.cbrt(x))
    pg.extend.plugin_manager().register(plugin)
    yield plugin
    pg.extend.plugin_manager().unregister(plugin)


def test_a_formula_op_is_decomposed_unless_its_exporter_takes_it(plugin, exported):
    assert "ReduceMean" in exported(pg.raw_ops.Standardized, [None, 3]).op_types

    @plugrad_onnx.exporter("Standardized")
    def standardized(graph, x):
        if len(x.shape) != 2:
            return NotImplemented
        return graph.op(
            "RMSNormalization", x, graph.constant(np.ones(x.shape[1]), x.dtype), epsilon=0.5
        )

    for shape, op_type in [((5, 30), "RMSNormalization"), ((7,), "ReduceMean")]:
        model = exported(pg.raw_ops.Standardized, [None] * len(shape))
        assert model.op_types & {"RMSNormalization", "ReduceMean"} == {op_type}
        model.check(shape)


def test_an_op_with_only_a_kernel_needs_an_exporter(plugin, path):
    def export():
        plugrad_onnx.export(lambda x: pg.raw_ops.Opaque(x), [pg.TensorSpec([2])], path)

    line = export.__code__.co_firstlineno + 1
    with pytest.raises(pg.errors.UnimplementedError, match=f"Opaque at .*test_export.py:{line} "):
        export()
    plugrad_onnx.exporter("Opaque")(lambda graph, x: None)
    with pytest.raises(pg.errors.PluginError, match="exporter of Opaque must return 1 of"):
        export()
    plugrad_onnx.exporter("Opaque")(lambda graph, x: graph.op("Cbrt", x, domain="com.example"))
    export()
    assert [each.domain for each in onnx.load(path).opset_import] == ["", "com.example"]


def test_names_come_from_specs_parameters_keys_and_variables(exported):
    weights = [pg.Variable(float(i), name="w") for i in (2, 3)]

    def function(pair, scale):
        return {"sum": pair["a"] * weights[0] + pair["b"] * weights[1], "rest": [scale, None, 4]}

    spec = pg.TensorSpec([])
    model = exported(function, {"b": spec, "a": spec}, pg.TensorSpec([], name="w"))
    assert [x.name for x in model.session.get_inputs()] == ["pair_a", "pair_b", "w"]
    assert [y.name for y in model.session.get_outputs()] == ["rest_0", "rest_2", "sum"]
    assert {"w_1", "w_2"} <= {x.name for x in model.model.graph.initializer}
    assert model(*(np.array(x, "f4") for x in (1, 10, 5))) == [5, 4, 32]


def test_large_weights_go_beside_the_model_and_a_failure_changes_neither(
    exported, path, monkeypatch
):
    monkeypatch.setattr(files, "LARGEST_FILE", 4000)
    layer = pg.layers.Dense(40)
    for _ in range(2):
        exported(layer, [2, 30]).check((2, 30))
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert sorted(file.suffix for file in before) == [".data", ".onnx"] and len(before[path]) < 4000

    def full_disk(*paths):
        raise OSError("No space left on device")

    for step in ("fsync", "replace"):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(files.os, step, full_disk)
            exported(lambda x: -layer(x), [2, 30])
        assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


SPEC = pg.TensorSpec([2])


@pytest.mark.parametrize(
    ("function", "signature", "error", "message"),
    [
        (3, [SPEC], TypeError, "takes a function"),
        (pg.exp, SPEC, TypeError, "list of TensorSpecs"),
        (pg.exp, [np.ones(2)], TypeError, "list of TensorSpecs"),
        (lambda x: x, [SPEC, SPEC], TypeError, "takes 1 positional argument"),
        (pg.exp, [pg.TensorSpec(None)], ValueError, "a known number of axes"),
        (pg.add, [pg.TensorSpec([], name="a")] * 2, ValueError, "several are called 'a'"),
        (lambda x: None, [SPEC], ValueError, "returns no tensor"),
        (lambda x: x @ x, [pg.TensorSpec([None])], ValueError, "two or more axes"),
        (lambda x: x[x > 0], [SPEC], pg.errors.TracingError, r"BooleanMask.* at .*test_export.py"),
        (lambda x: x.numpy(), [SPEC], pg.errors.TracingError, r"value at .*test_export.py:\d+"),
        (lambda x: pg.print(x) or x, [SPEC], NotImplementedError, r"Print at .*test_export.py:\d+"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(function, signature, error, message, path):
    with pytest.raises(error, match=message):
        plugrad_onnx.export(function, signature, path)
    assert not [*path.parent.iterdir()]
