import pytest

import plugrad as pg
from plugrad.testing import conformance_cases


def run(name, check):
    (case,) = [case for case in conformance_cases("cpu", ops=[name]) if f"/{check}/" in case.id]
    case.run()


def test_a_wrong_batch_function_fails():
    pg.extend.numpy_op("Flip", batch=lambda inputs, batched: inputs[0][::-1])(lambda x: x[::-1])
    with pytest.raises(AssertionError, match="vectorized_map over x, compared with a loop"):
        run("Flip", "batching")


def test_a_wrong_family_fails_both_checks():
    op = pg.extend.numpy_op("Shift", family="elementwise")(
        lambda x: x[[*range(1, len(x)), 0]] if x.ndim else x
    )
    pg.RegisterGradient(op)(lambda op, g: pg.roll(g, 1, 0) if g.ndim else g)
    with pytest.raises(AssertionError, match="family, 'elementwise'"):
        run("Shift", "forward")
    with pytest.raises(AssertionError, match="vectorized_map"):
        run("Shift", "batching")


def test_an_op_with_only_its_rule_passes():
    op = pg.extend.numpy_op("Flip")(lambda x: x[::-1])
    pg.RegisterGradient(op)(lambda op, g: g[::-1])
    cases = conformance_cases("cpu", ops=["Flip"])
    ours = [case for case in cases if case.id.split("/")[1] in ("forward", "batching")]
    assert [case._result().status for case in ours] == ["passed", "passed"]
