"""The cases for built-in and third-party ops, as a plugin's own tests reach them."""

import re
import runpy
import sys
from pathlib import Path
from unittest import SkipTest

import numpy as np
import pytest

import plugrad as pg
import plugrad_ops
from plugrad.extend import REQUIRED, Op, Plugin, Sample
from plugrad.testing import conformance_cases
from support.toy_device import Toy

BUILT_IN = ["device", *(op.name for op in plugrad_ops.plugin.plugrad_ops())]
NARROW = (pg.bool, pg.int32, pg.bfloat16, pg.float32)


def results(device="cpu", **selection):
    return {case.id: case._result() for case in conformance_cases(device, **selection)}


def having(status, found):
    return {case_id: each.message for case_id, each in found.items() if each.status == status}


@pytest.fixture
def mine(register):
    return register(Plugin(), "mine")


def failures(device, ops, pattern):
    cases = [case for case in conformance_cases(device, ops=ops) if re.search(pattern, case.id)]
    assert cases
    return having("failed", {case.id: case._result() for case in cases})


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
def test_the_cpu_passes(part):
    """Each large case needs builds of its own, so `plugrad check` runs more of them than this."""
    costly = "/function/(b?float16|float64)|/(cnn|transformer)$"
    small = f"^(?!.*({costly})).*/(?!large|aligned|wide|tall|very|tiled|long)[^/]+$"
    assert not failures("cpu", BUILT_IN[part::4], f"{small}|/values/float32/large$")


@pytest.mark.slow
def test_a_device_with_few_dtypes_passes(register):
    register(Toy(NARROW))
    assert not failures("toy", BUILT_IN, "^device/(?!.*training)|/(values|gradient)/.*/plain")


@pytest.mark.slow
def test_a_device_is_checked_in_the_dtypes_that_it_claims(register):
    register(Toy(NARROW))
    found = results("toy", ops=["Cast", "Mean", "ArgMax", "Gather"])
    assert {case_id.split("/")[2] for case_id in found} == {dtype.name for dtype in NARROW}
    assert {each.status for each in found.values()} == {"passed"}


@pytest.mark.slow
def test_a_device_with_few_dtypes_trains_the_demo(register, monkeypatch):
    register(Toy(NARROW))
    monkeypatch.setenv("PLUGRAD_FALLBACK", "allow")
    demo = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "train_digits.py"))
    assert demo["train"]("toy:0") > 0.95


def test_ids_are_unique_and_stable():
    ids = [case.id for case in conformance_cases("cpu", ops=["Tanh", "Gather", "device"])]
    assert len(set(ids)) == len(ids)
    assert {
        "Tanh/values/float16/nan",
        "Tanh/decomposition/float32/tiny",
        "Tanh/second-gradient/float32/plain",
        "Tanh/rule/float64/plain",
        "Gather/values/int64/index-past-end",
        "device/round-trip/bool",
    } <= set(ids)
    assert not [each for each in ids if each.startswith("Tanh") and "index" in each]


@pytest.mark.slow
def test_everyday_third_party_ops_pass_on_each_device(mine, register):
    register(Toy())
    mine.formula_op("Gelu2", family="elementwise")(
        lambda x: 0.5 * x * (1 + pg.tanh(0.79788456 * (x + 0.044715 * x**3)))
    )
    mine.formula_op("Norm2")(lambda x: x / pg.sqrt(pg.reduce_mean(x * x, -1, True) + 1e-3))
    mine.numpy_op("Cube2", family="elementwise")(lambda x: x**3)
    mine.gradient("Cube2")(lambda op, g: 3 * g * op.inputs[0] ** 2)
    for device in ("cpu", "toy"):
        found = results(device, plugin="mine")
        assert {case_id.split("/")[0] for case_id in found} == {"Gelu2", "Norm2", "Cube2"}
        assert not having("failed", found)


def test_a_plugin_is_checked_on_all_devices(mine, register):
    register(Toy())
    mine.formula_op("Twice")(lambda x: x + x)
    assert {case.device for case in conformance_cases(plugin="mine")} == set(pg.devices())


@pytest.mark.slow
def test_a_plugin_answers_for_its_kernels_and_rules_of_other_ops(mine, register):
    register(Toy())
    mine.kernel("Sinh", "toy")(lambda x: x)
    mine.gradient("Cos")(lambda op, g: g)
    failed = having("failed", results("toy", plugin="mine"))
    assert "Sinh/values/float32/plain" in failed
    assert "Cos/rule/float64/plain" in having("failed", results("cpu", plugin="mine"))


@pytest.mark.slow
def test_a_cpu_kernel_is_checked_against_the_one_that_it_beats(mine):
    mine.kernel("Exp")(np.exp2)
    mine.kernel("Sum")(lambda x, axis, keep_dims: np.max(x, axis, keepdims=keep_dims, initial=0))
    failed = having("failed", results(plugin="mine"))
    assert "the kernel from 'cpu' disagrees" in failed["Sum/decomposition/float64/plain"]
    assert "Exp/values/float64/plain" in failed  # Its definition has a NumPy function.


def test_a_kernel_is_checked_against_the_decomposition(mine):
    mine.formula_op("Twice", family="elementwise")(lambda x: x + x)
    mine.kernel("Twice")(lambda x: x + abs(x))
    message = having("failed", results(plugin="mine"))["Twice/decomposition/float32/plain"]
    assert "the decomposition disagrees" in message
    assert "where the input is -" in message


def test_a_wrong_rule_is_named_by_input_element_and_both_values(mine):
    mine.numpy_op("Times", family="elementwise")(lambda x, y: x * y)
    mine.gradient("Times")(lambda op, g: (g * op.inputs[1], g * op.inputs[1]))
    (message,) = having("failed", results(plugin="mine")).values()
    for part in ("input 1", "element [0, 0]", "the tape gives", "finite differences give"):
        assert part in message


def test_a_rule_that_is_right_only_to_the_first_order_fails(mine):
    mine.numpy_op("Square2", family="elementwise")(lambda x: x * x)
    mine.gradient("Square2")(lambda op, g: 2 * g * pg.stop_gradient(op.inputs[0]))
    assert "order 2" in having("failed", results(plugin="mine"))["Square2/rule/float64/plain"]


def test_a_rule_that_leaves_through_numpy_is_checked_to_the_first_order(mine):
    mine.numpy_op("Square2", family="elementwise")(lambda x: x * x)
    mine.gradient("Square2")(lambda op, g: g * (op.inputs[0].numpy() + op.inputs[0].numpy()))
    found = results(plugin="mine")
    assert not having("failed", found)
    assert found["Square2/rule/float64/plain"].status == "passed"
    assert found["Square2/second-gradient/float32/plain"].status == "unchecked"


@pytest.mark.slow
def test_a_formula_that_cancels_fails_on_the_cpu_and_is_not_held_against_a_device(mine, register):
    register(Toy())
    mine.formula_op("Naive", family="elementwise")(lambda x: pg.exp(x) - 1)
    assert results(plugin="mine")["Naive/values/float32/tiny"].status == "failed"
    assert results("toy", plugin="mine")["Naive/values/float32/tiny"].status == "unchecked"


def test_what_cannot_be_checked_is_skipped_with_the_reason(mine):
    mine.add_op(Op("Bare", attrs={"k": REQUIRED}))
    mine.add_op(Op("Counts", stateful=True))
    bare, counts = conformance_cases("cpu", plugin="mine")
    with pytest.raises(SkipTest, match="no samples"):
        bare.run()
    with pytest.raises(SkipTest, match="stateful"):
        counts.run()


def test_crashes_fail_their_own_op_alone(mine):
    mine.formula_op("BadSamples", samples=lambda s: 1 / 0)(lambda x: x)
    mine.formula_op("NoSample", samples=lambda s: [s.values(2)])(lambda x: x)
    mine.numpy_op("Exits")(lambda x: sys.exit(3))
    mine.numpy_op("Invalid", samples=lambda s: [Sample(s.values(2), s.values(2))])(lambda x: x)
    mine.formula_op("Fine")(lambda x: x + x)
    failed = having("failed", results(plugin="mine"))
    assert "ZeroDivisionError" in failed["BadSamples/samples"]
    assert "samples cannot be drawn" in failed["NoSample/samples"]
    assert "the CPU reference fails: SystemExit" in failed["Exits/values/float32/plain"]
    assert "the CPU reference fails" in failed["Invalid/values/float32/plain"]
    assert not [case_id for case_id in failed if case_id.startswith("Fine")]


def test_an_op_that_crashes_for_some_inputs_never_passes_for_them(mine):
    mine.numpy_op("Picky")(lambda x: x if 0 < x.size < 1000 else {}["size"])
    found = results(plugin="mine")
    assert found["Picky/values/float32/large"].status == "failed"
    assert found["Picky/values/float32/no-rows"].status == "unchecked"


def test_an_op_that_two_plugins_define_fails_with_both_names(mine, register):
    mine.formula_op("Twice")(lambda x: x + x)
    register(Plugin(), "theirs").formula_op("Twice")(lambda x: 2 * x)
    assert "'mine' and 'theirs'" in having("failed", results(plugin="mine"))["Twice/samples"]


def test_an_expected_failure_is_skipped(mine, tmp_path):
    mine.gradient("Cos")(lambda op, g: g)
    (tmp_path / "known.txt").write_text("Cos/rule\n")
    cases = conformance_cases("cpu", plugin="mine", expected_failures=tmp_path / "known.txt")
    with pytest.raises(SkipTest, match="expected failure"):
        next(case for case in cases if "/rule/" in case.id).run()
