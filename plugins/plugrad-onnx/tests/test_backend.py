"""ONNX's node tests, on the default device, and the rest of the backend interface."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from plugrad_onnx import backend

import plugrad as pg

UNIMPLEMENTED = Path(__file__).with_name("unimplemented.txt").read_text().split()
# These expect the numbers of another generator.
RANDOM = [
    *(f"test_bernoulli{a}{b}" for a in ("", "_double", "_seed") for b in ("", "_expanded")),
    *(f"test_training_dropout{a}{b}" for a in ("", "_default") for b in ("", "_mask")),
]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case, device):
    prepared = backend.prepare(case.model, device)
    for inputs, outputs in case.data_sets:
        # ONNX's own comparison overlooks the end of a sequence, and fails on one of scalars.
        wanted, found = [*map(as_array, outputs)], [*prepared.run([*map(as_array, inputs)])]
        pg.nest.assert_same_structure(wanted, found)
        wanted, found = pg.nest.flatten(wanted), pg.nest.flatten(found)
        if case.name in RANDOM:
            assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in wanted]
        else:
            Runner.assert_similar_outputs(wanted, found, case.rtol, case.atol)


@pytest.mark.filterwarnings("ignore::plugrad.errors.FallbackWarning")
def test_each_node_test_passes_or_is_listed_as_unimplemented(capsys):
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    device, unimplemented, wrong = pg.zeros([]).device, [], {}
    for case in cases:
        try:
            check(case, device)
        except pg.errors.UnimplementedError:
            unimplemented.append(case.name)
        except Exception as error:
            wrong[case.name] = " ".join(str(error).split())[:300]
    passed = len(cases) - len({*unimplemented, *wrong, *RANDOM})
    with capsys.disabled():
        print(f"\n{passed} of {len(cases)} node tests pass on {device}: {passed / len(cases):.1%}")
    assert wrong == {}
    assert sorted(unimplemented) == UNIMPLEMENTED
    assert passed >= 0.85 * len(cases)


def test_a_node_runs_alone_in_the_opset_asked_for():
    x = np.zeros((1, 2, 2), np.float32)
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    assert backend.run_node(node, [x]).y[0, 0, 0] == 0.5
    assert backend.run_node(node, {"x": x}, opset_version=11)["y"][0, 0, 0] == 0.25
    with pytest.raises(pg.errors.InvalidArgumentError, match="is given 2"):
        backend.run_node(node, [x, x])


def test_it_says_what_it_supports():
    text = '<ir_version: 10, opset_import: ["": 20]> g (float x) => (float y) {{ y = {}(x) }}'
    known, unknown = (onnx.parser.parse_model(text.format(op)) for op in ("Neg", "Frobnicate"))
    assert [backend.supports_device(each) for each in ("CPU", "CUDA:99")] == [True, False]
    assert [backend.is_compatible(each) for each in (known, unknown)] == [True, False]
    assert backend.run_model(known, np.float32(2)) == (-2,)
