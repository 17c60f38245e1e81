"""The kit finds the faults of fast paths: low precision, short accumulators, other rounding, and
compilers that rewrite."""

from dataclasses import replace

import numpy as np
import pytest

import plugrad as pg
from plugrad._cli import main
from plugrad._conformance.expected import matches
from plugrad.extend import Precision, Spec
from plugrad.testing import conformance_cases
from support.simulated_device import honest, simulated

HALVES = (pg.float16, pg.bfloat16)
TF32 = Precision(products="tf32")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def failures(register):
    """`failures(pattern, **device)` gives the messages of the cases that fail, by their ids."""

    def run(*patterns, quick=True, **device):
        register(simulated(**device), "sim")
        ops = {pattern.partition("/")[0] for pattern in patterns}
        cases = conformance_cases("sim", ops=ops, quick=quick)
        cases = [case for case in cases if any(matches(case.id, each) for each in patterns)]
        assert cases
        results = {case.id: case._result() for case in cases}
        assert {each.status for each in results.values()} <= {"passed", "failed"}
        return {key: each.message for key, each in results.items() if each.status == "failed"}

    return run


def with_bits(x, bits, direction=np.rint):
    fraction, exponent = np.frexp(x.astype(float))
    return np.ldexp(direction(fraction * 2.0**bits) / 2.0**bits, exponent).astype(x.dtype)


def in_float32(call, *arrays):
    """The op's results before they are rounded to half precision."""

    def widen(specs):
        return tuple(Spec(s.shape, pg.float32) if s.dtype in HALVES else s for s in specs)

    wide = replace(call, inputs=widen(call.inputs), outputs=widen(call.outputs))
    pairs = zip(arrays, wide.inputs, strict=True)
    return honest(wide, *(x.astype(spec.dtype.dtype) for x, spec in pairs))


def faulty(name, compute):
    """A device on which only this op has the fault."""
    return {
        "ops": [name],
        "compute": lambda call, *x: (compute if call.op.name == name else honest)(call, *x),
    }


def cutting(bits, least=0, direction=np.rint):
    """Cuts float32 inputs whose last axes are multiples of 64, and at least `least` long."""

    def compute(call, *arrays):
        is_fast = not least or all(
            x.ndim and x.shape[-1] % 64 == 0 and x.shape[-1] >= least for x in arrays
        )
        if is_fast and call.outputs[0].dtype is pg.float32:
            arrays = [with_bits(x, bits, direction) if x.dtype.kind == "f" else x for x in arrays]
        return honest(call, *arrays)

    return compute


CONVOLUTIONS = [f"Conv{n}D{end}" for n in "23" for end in ("", "BackpropInput", "BackpropFilter")]


@pytest.mark.parametrize(
    "name",
    ["Conv2D", *map(slow, ["MatMul", "Einsum", "Attention", "AttentionGrad", *CONVOLUTIONS[1:]])],
)
def test_tf32_in_large_aligned_calls_alone_is_found(name, failures):
    patterns = f"{name}/values/float32/tiled", f"{name}/values/float32/plain"
    assert list(failures(*patterns, **faulty(name, cutting(11, 256)))) == [patterns[0]]


@pytest.mark.parametrize("name", ["Exp", "Softmax"])
def test_a_vectorised_path_of_another_op_is_reached(name, failures):
    found = failures(f"{name}/values/float32/*aligned", **faulty(name, cutting(11, 256)))
    assert list(found) == [f"{name}/values/float32/large-aligned"]


@pytest.mark.slow
@pytest.mark.parametrize("direction", [np.rint, np.trunc])
def test_a_device_that_declares_tf32_passes_with_it(direction, failures):
    patterns = ["MatMul/*/float32/plain", "Conv2D/values/float32/tiled", "Einsum/*/*/plain"]
    patterns += ["Attention/*/float32/plain", "MatrixInverse/gradient/float32/plain"]
    patterns += ["device/*training/float32"]
    device = faulty("MatMul", cutting(11, direction=direction))
    assert not failures(*patterns, quick=False, precision=TF32, **device)


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("MatMul/values/float32/plain", cutting(10)),
        ("Attention/values/float32/aligned", cutting(8)),
        ("Exp/values/float32/plain", cutting(11)),
        ("MatMul/values/float64/plain", lambda c, *x: honest(c, *(with_bits(y, 11) for y in x))),
        slow("MatMul/values/float32/tiled", cutting(10, 256)),
    ],
)
def test_a_device_that_declares_tf32_fails_if_it_is_worse(case, fault, failures):
    assert failures(case, precision=TF32, **faulty(case.partition("/")[0], fault))


def summed_in_lanes(lanes):
    def compute(call, x):
        kept = [axis for axis in range(x.ndim) if axis not in call.attrs["axis"]]
        rows = x.transpose(*kept, *call.attrs["axis"]).reshape(
            np.prod(call.outputs[0].shape, dtype=int), -1
        )
        if rows.shape[1] % lanes:
            return honest(call, x)
        totals = np.cumsum(rows.reshape(len(rows), -1, lanes), 1, x.dtype)[:, -1].astype(float)
        count = rows.shape[1] if call.op.name == "Mean" else 1
        return [(totals.sum(1) / count).reshape(call.outputs[0].shape)]

    return compute


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(("name", "lanes"), [("Sum", 4), ("Sum", 256), ("Mean", 64)])
def test_a_half_precision_accumulator_is_found_however_many_lanes_it_has(
    name, lanes, dtype, failures
):
    assert failures(f"{name}/values/{dtype}/long-rows", **faulty(name, summed_in_lanes(lanes)))


def running_total(terms, dtype):
    """Along the first axis, rounded after each term."""
    return np.cumsum(terms.astype(dtype), 0, dtype)[-1]


def product_in_blocks(call, a, b):
    """As tensor cores with a half-precision accumulator: only for whole tiles."""
    if a.ndim > 2 or any(call.attrs.values()) or any(n % 64 for n in (*a.shape, *b.shape)):
        return honest(call, a, b)
    left, right = a.astype("f").reshape(len(a), -1, 32), b.astype("f").reshape(-1, 32, b.shape[1])
    return [running_total(left.swapaxes(0, 1) @ right, a.dtype)]


def softmax_in_half(call, x):
    if call.attrs["axis"] != x.ndim - 1:
        return honest(call, x)
    powers = np.exp(x.astype("f") - x.astype("f").max(-1, keepdims=True))
    lanes = np.moveaxis(powers.reshape(*x.shape[:-1], -1, 4), -2, 0)
    return [powers / running_total(lanes, x.dtype).astype("f").sum(-1, keepdims=True)]


def scatter_in_half(call, updates, indices):
    out = np.zeros(call.outputs[0].shape, updates.dtype)
    np.add.at(out, indices, updates)
    return [out]


def pool_in_half(call, x):
    if call.outputs[0].shape[1:3] != (1, 1):
        return honest(call, x)
    pixels = x.reshape(-1, 1, 1, 1, x.shape[-1])
    return [running_total(pixels, x.dtype).astype("f") / len(pixels)]


def moments_in_half(call, x, *others):
    y, mean, *rest = honest(call, x, *others)
    if x.ndim > 2:
        return [y, mean, *rest]
    wrong = running_total(x.T, x.dtype).astype("f")[:, None] / x.shape[1]
    return [y + (mean - wrong) * others[0], mean, *rest]


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("Softmax/values/float16/long-rows", softmax_in_half),
        ("LayerNorm/values/float16/long-rows", moments_in_half),
        ("ScatterAddRows/values/float16/long-columns", scatter_in_half),
        (
            "AddN/values/bfloat16/many-inputs",
            lambda c, *x: [running_total(np.stack(x), x[0].dtype)],
        ),
        (
            "Cumsum/values/float16/long-rows",
            lambda c, x: honest(c, x) if c.attrs["exclusive"] else [np.cumsum(x, 1, x.dtype)],
        ),
        slow("AvgPool/values/float16/long-tiles", pool_in_half),
        slow("MatMul/values/float16/long-tiles", product_in_blocks),
        slow("MatMul/values/bfloat16/long-tiles", product_in_blocks),
    ],
)
def test_a_half_precision_accumulator_is_found_in_each_kind_of_op(case, fault, failures):
    (message,) = failures(case, **faulty(case.partition("/")[0], fault)).values()
    assert "is wrong at element" in message


def test_a_float32_accumulator_that_truncates_is_found(failures):
    def compute(call, x):
        (total,) = honest(call, x)
        return [total * (1 - x.size / total.size * 2.0**-25)]  # The mean loss, for one sign.

    assert failures("Sum/values/float32/long-rows", **faulty("Sum", compute))


def truncating(call, *arrays):
    return [with_bits(y, 8, np.trunc) for y in in_float32(call, *arrays)]


@pytest.mark.parametrize(
    "name", ["AddV2", "Sub", "Mul", "RealDiv", "Sqrt", "Exp", "Gelu", "MatMul", "Softmax", "Conv2D"]
)
def test_bfloat16_arithmetic_that_truncates_is_found(name, failures):
    (message,) = failures(f"{name}/values/bfloat16/plain", **faulty(name, truncating)).values()
    assert "nearest" in message


def ties_away(x, dtype):
    bits = dtype._limits().nmant + 1
    return with_bits(x.astype(float), bits, lambda y: np.trunc(y + np.copysign(0.5, y)))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (pg.float32, pg.bfloat16),
        (pg.float32, pg.float16),
        (pg.float16, pg.bfloat16),
        (pg.float64, pg.float32),
        (pg.float64, pg.float16),
        (pg.int32, pg.float32),
        (pg.int64, pg.bfloat16),
    ],
    ids=str,
)
def test_a_cast_that_rounds_ties_away_from_zero_is_found(source, target, failures):
    def compute(call, x):
        return [ties_away(x, target)] if call.attrs["DstT"] is target else honest(call, x)

    assert failures(f"Cast/values/{source}/halfway", **faulty("Cast", compute))


@pytest.mark.parametrize("dtype", [*HALVES, pg.float32], ids=str)
@pytest.mark.parametrize("name", ["AddV2", "Mul", "Square"])
def test_arithmetic_that_rounds_ties_away_from_zero_is_found(name, dtype, failures):
    def compute(call, *arrays):
        return [ties_away(call.op.numpy(*(x.astype(float) for x in arrays)), dtype)]

    assert failures(f"{name}/values/{dtype}/halfway", **faulty(name, compute))


def by_reciprocal(call, x, y):
    return [x * (1 / y)]


@pytest.mark.parametrize("dtype", pg.extend.FLOATS, ids=str)
@pytest.mark.parametrize(
    ("name", "fault"),
    [("RealDiv", by_reciprocal), ("Sqrt", lambda call, x: [x * (1 / np.sqrt(x))])],
)
def test_a_quotient_or_a_root_by_way_of_a_reciprocal_is_found(name, fault, dtype, failures):
    assert failures(f"{name}/values/{dtype}/plain", **faulty(name, fault))


@pytest.mark.parametrize(("steps", "fails"), [(2, False), (3, True)])
def test_a_device_is_held_to_the_error_that_it_declares_for_division(steps, fails, failures):
    def compute(call, x, y):
        (exact,) = honest(call, x, y)
        return [exact - steps * np.spacing(exact) * (np.abs(np.frexp(exact)[0]) > 0.6)]

    patterns = [f"{name}/values/float32/plain" for name in ("RealDiv", "Reciprocal")]
    device = {"precision": Precision(division=2.5), **faulty("RealDiv", compute)}
    assert sorted(failures(*patterns, **device)) == patterns * fails


@pytest.mark.parametrize(
    "fields", [{"products": "fp8"}, {"division": 0}, {"sqrt": float("nan")}, {"sqrt": "3"}]
)
def test_a_precision_that_means_nothing_is_refused(fields):
    with pytest.raises(pg.errors.InvalidArgumentError, match=next(iter(fields))):
        Precision(**fields)


def as_written(region, node, call, values):
    return honest(call, *(values[v] for v in node.inputs))


def wrong_if(condition, factor):
    def compiled(region, node, call, values):
        results = as_written(region, node, call, values)
        return [y * factor for y in results] if condition(region, node, call) else results

    return compiled


def is_second_product(count=None):
    def condition(region, node, call):
        products = [each for each in region.nodes if each.op.name == "MatMul"]
        return products[1:2] == [node] and count in (None, len(products))

    return condition


@pytest.mark.parametrize(
    ("case", "condition", "factor"),
    [
        ("float32/mlp", is_second_product(), 1.0001),
        ("float32/mlp", is_second_product(2), 1.0001),
        ("bfloat16/mlp", is_second_product(), 1.05),
        ("float16/mlp", lambda r, node, call: call.outputs[0].dtype is pg.float16, 1.002),
        slow("float64/transformer", is_second_product(), 1 + 1e-10),
        slow("float32/cnn", is_second_product(), 1.0001),
    ],
)
def test_a_compiler_that_is_wrong_only_in_a_whole_step_is_found(case, condition, factor, failures):
    found = failures(f"device/*training/{case}", compiled=wrong_if(condition, factor))
    assert list(found) == [f"device/compiled-training/{case}"]


@pytest.mark.parametrize("name", ["Sin", "Softplus", "Softmax"])
def test_a_compiler_that_is_wrong_for_one_op_in_half_precision_is_found(name, failures):
    def condition(region, node, call):
        return node.op.name == name and call.outputs[0].dtype is pg.bfloat16

    device = {"compiled": wrong_if(condition, 1.2), "keep": [name], "ops": [name]}
    assert failures(f"{name}/function/bfloat16", **device)


def rewriting(outer, inner, result):
    """A compiler that gives `result(*inner's inputs, *outer's other inputs)` for the pair."""

    def compiled(region, node, call, values):
        first = next((n for n in region.nodes if n.outputs[:1] == node.inputs[:1]), None)
        if first and (node.op.name, first.op.name) == (outer, inner):
            found = result(*(values[v] for v in (*first.inputs, *node.inputs[1:])))
            return [np.broadcast_to(found, call.outputs[0].shape)]
        return as_written(region, node, call, values)

    return compiled


LOG_OF_EXP = rewriting("Log", "Exp", lambda x: x)
CONSTANTS_FIRST = rewriting("AddV2", "AddV2", lambda a, b, c: b + (a + c))


@pytest.mark.parametrize(("name", "compiled"), [("Expm1", LOG_OF_EXP), ("Log1p", CONSTANTS_FIRST)])
def test_a_simplifier_that_destroys_a_formula_is_found_with_the_remedy(name, compiled, failures):
    message = failures(f"{name}/function", compiled=compiled)[f"{name}/function/float32/tiny"]
    assert f"keep {name} whole" in message
    assert "turn the simplifier off" in message


def test_an_op_that_is_kept_whole_is_safe_from_the_simplifier(failures):
    assert not failures("Expm1/function", compiled=LOG_OF_EXP, keep=["Expm1"])


@pytest.mark.parametrize(
    ("formula", "compiled"),
    [
        ("log(exp(t))", LOG_OF_EXP),
        ("(1 + t) - 1", CONSTANTS_FIRST),
        ("(x / y) / z", rewriting("RealDiv", "RealDiv", lambda a, b, c: a / (b * c))),
        ("x cast to bfloat16 and back", rewriting("Cast", "Cast", lambda x: x)),
    ],
)
def test_a_rewrite_is_named(formula, compiled, failures):
    (message,) = failures("device/rewrites/float32", compiled=compiled).values()
    assert formula in message


def test_a_compiler_that_computes_what_is_written_passes(failures):
    patterns = ["device/rewrites", "device/compiled-training/*16/mlp", "Log1p/function"]
    assert not failures(*patterns, "Mul/function", compiled=as_written)


def test_an_attribute_of_another_kind_excuses_nothing(failures):
    with pytest.warns(
        pg.errors.PluginWarning, match="'tf32', which is no plugrad.extend.Precision"
    ):
        assert failures(
            "MatMul/values/float32/plain", precision="tf32", **faulty("MatMul", cutting(11))
        )


def test_the_report_names_what_a_device_declares(register, capsys):
    register(simulated(precision=Precision(products="tf32", sqrt=3)), "sim")
    assert main(["check", "--device=sim", "--case=Sqrt/values/float32/plain"]) == 0
    assert "PRECISION sim:0 declares products=tf32, sqrt=3," in capsys.readouterr().out


def only_if(condition, fault):
    return lambda call, *x: (fault if condition(call, *x) else honest)(call, *x)


def filter_of(call):
    if "Filter" in call.op.name:
        return call.outputs[0].shape
    return call.inputs["Input" not in call.op.name].shape


def is_pointwise(call, *arrays):
    return set(filter_of(call)[:-2]) == {1}


def is_dense_and_strided(call, *arrays):
    return set(call.attrs["strides"]) == {2} and filter_of(call)[-3:-1] == (3, 128)


def is_flash(width, is_causal):
    def condition(call, *arrays):
        shapes, count = {x.shape for x in arrays}, 3 + (call.op.name == "AttentionGrad")
        found = (len(arrays), len(shapes), arrays[0].shape[3], call.attrs["is_causal"])
        return found == (count, 1, width, is_causal) and arrays[0].shape[1] >= 128

    return condition


@pytest.mark.parametrize(
    ("name", "kind", "condition"),
    [
        *(slow(name, "layers", is_pointwise) for name in CONVOLUTIONS[:4]),
        *(slow(name, "layers", is_dense_and_strided) for name in CONVOLUTIONS[::2]),
        ("Attention", "layers", is_flash(64, False)),
        slow("Attention", "layers", is_flash(128, True)),
        slow("AttentionGrad", "layers", is_flash(64, False)),
        slow("MatMul", "layers", lambda call, a, b: a.size * b.shape[-1] >= 2**28),
        slow(
            "MatMul", "signed-tiles", lambda c, a, b: c.attrs["transpose_b"] and b.shape[-1] > 999
        ),
        slow("Einsum", "signed-tiles", lambda call, *x: x[0].shape[-1] >= 1024),
    ],
)
def test_tf32_in_one_kind_of_layer_alone_is_found(name, kind, condition, failures):
    device = faulty(name, only_if(condition, cutting(11)))
    (message,) = failures(f"{name}/values/float32/{kind}", **device).values()
    assert "Precision(products='tf32')" in message


@pytest.mark.parametrize(
    ("device", "check"),
    [({}, None), ({"ops": ["Conv2D"]}, "values"), ({"keep": ["Conv2D"]}, "function")],
)
def test_layers_are_only_for_an_op_that_a_plugin_wrote_or_keeps(device, check, register):
    register(simulated(compiled=as_written, **device), "sim")
    ids = [case.id for case in conformance_cases("sim", ops=["Conv2D"], quick=True)]
    assert f"Conv2D/{check}/float32/layers" in ids if check else "layers" not in str(ids)


def flash(accumulator=None):
    """Attention and its gradient as flash kernels round them: each factor is in half precision."""

    def compute(call, *arrays):
        *dy, q, k, v = arrays
        if (
            arrays[-1].dtype == bool
            or len(dy) > ("Grad" in call.op.name)
            or q.shape[2] != k.shape[2]
        ):
            return honest(call, *arrays)
        dtype, scale = q.dtype, call.attrs["scale"]

        def half(x):
            return x.astype(dtype).astype("f")

        def product(a, b):
            if accumulator is None:
                return half(a) @ b
            total = 0
            for i in range(0, a.shape[-1], accumulator):
                total = half(
                    total + half(a[..., i : i + accumulator]) @ b[..., i : i + accumulator, :]
                )
            return total

        *dy, q, k, v = (x.swapaxes(1, 2).astype("f") for x in arrays)
        scores = q @ k.swapaxes(2, 3) * scale
        if call.attrs["is_causal"]:
            scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
        powers = np.exp(scores - scores.max(3, keepdims=True))
        total = powers.sum(3, keepdims=True)
        results = [product(powers, v) / total]
        for g in dy:
            dscores = g @ v.swapaxes(2, 3) - (g * half(results[0])).sum(3, keepdims=True)
            dscores *= powers / total
            results = [product(dscores, k) * scale, product(dscores.swapaxes(2, 3), q) * scale]
            results.append(product((powers / total).swapaxes(2, 3), g))
        return [y.swapaxes(1, 2) for y in results]

    return compute


@pytest.mark.slow
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("name", ["Attention", "AttentionGrad"])
def test_a_half_precision_accumulator_in_attention_is_found(name, dtype, failures):
    (message,) = failures(f"{name}/values/{dtype}/long-layers", **faulty(name, flash(16))).values()
    assert "accumulator may be too narrow" in message


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Attention", "AttentionGrad"])
def test_a_flash_kernel_that_sums_in_float32_passes(name, failures):
    patterns = f"{name}/values/*16/*layers", f"{name}/values/*16/long-tiles"
    assert not failures(*patterns, **faulty(name, flash()))


@pytest.mark.parametrize("names", [{"MatMul"}, {"MatMul", "AddV2", "Mul", "Tanh", "Cast"}])
def test_a_compiler_that_truncates_only_beside_two_products_is_found(names, failures):
    def compiled(region, node, call, values):
        is_fused = sum(each.op.name == "MatMul" for each in region.nodes) >= 2
        if is_fused and node.op.name in names and call.outputs[0].dtype is pg.bfloat16:
            wide = [values[v].astype("f") for v in node.inputs]
            return (
                truncating(call, *wide)
                if node.op.name != "Cast"
                else [with_bits(*wide, 8, np.trunc)]
            )
        return as_written(region, node, call, values)

    (message,) = failures("device/*training/bfloat16/mlp", compiled=compiled).values()
    assert "too small on average" in message


def slightly_off(call, *arrays):
    return [y * 1.0002 for y in honest(call, *arrays)]


@pytest.mark.parametrize(
    ("case", "name", "fault", "remedy"),
    [
        ("MatMul/values/float32/plain", "MatMul", cutting(11), "products='tf32'"),
        ("Conv2D/values/float32/plain", "MatMul", cutting(8), "products='bfloat16'"),
        ("device/training/float32/mlp", "MatMul", cutting(11), "products='tf32'"),
        ("RealDiv/values/float32/plain", "RealDiv", by_reciprocal, "division=2.5"),
        ("Sqrt/values/float32/plain", "Sqrt", lambda c, x: [x * (1 / np.sqrt(x))], "sqrt=3"),
        ("RealDiv/values/float64/plain", "RealDiv", by_reciprocal, None),
        ("MatMul/values/float32/plain", "MatMul", cutting(4), None),
        ("MatMul/values/float32/plain", "MatMul", slightly_off, None),
        ("Sum/values/float32/long-rows", "Sum", lambda c, x: [2 * honest(c, x)[0]], None),
    ],
)
def test_a_failure_names_a_cause_only_if_that_explains_it(case, name, fault, remedy, failures):
    (message,) = failures(case, **faulty(name, fault)).values()
    assert f"Precision({remedy})" in message if remedy else "Precision" not in message
    assert "accumulator" not in message
