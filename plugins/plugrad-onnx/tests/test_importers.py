"""What the node tests leave out, against onnxruntime: older opsets, and other attributes.

Each model also replays under `function(strict=True)`.
"""

# ruff: noqa: E501 - a graph in ONNX's text form reads best unbroken
import re
from itertools import product

import numpy as np
import onnx
import onnxruntime
import plugrad_onnx
import pytest

import plugrad as pg

onnxruntime.set_default_logger_severity(4)
TYPES = {"float": "f4", "double": "f8", "int8": "i1", "uint8": "u1", "int32": "i4", "int64": "i8"}


def model_of(opset, inputs, nodes, stored="", functions=""):
    """The outputs are the values called y, y2 and so on."""
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", nodes)))
    head = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    return onnx.parser.parse_model(
        f"{head} g ({inputs}) => ({outputs}) <{stored}> {{ {nodes} }} {functions}"
    )


def drawn(inputs, seed):
    rng, arrays = np.random.default_rng(seed), {}
    for kind, sizes, name in re.findall(r"(\w+)\[(.*?)\] (\w+)", inputs):
        shape, dtype = [*map(int, re.findall(r"\d+", sizes))], np.dtype(TYPES[kind])
        values = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(-128, 128, shape)
        arrays[name] = np.asarray(values).astype(dtype)
    return arrays


def agrees(opset, inputs, *text):
    proto = model_of(opset, inputs, *text)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    model = plugrad_onnx.load(proto)
    traced = pg.function(model, strict=True, jit_compile=False)
    for seed, run in enumerate([model, traced, traced]):
        arrays = drawn(inputs, seed)
        for found, wanted in zip(run(**arrays).values(), session.run(None, arrays), strict=True):
            np.testing.assert_allclose(np.asarray(found), wanted, 1e-4, 1e-5, strict=True)


X, IMAGE = "float[2,3,4] x", "float[2,4,7,6] x"
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@pytest.mark.parametrize("opset", [11, 12, 13, 17])
@pytest.mark.parametrize(
    "nodes",
    [
        *(f"y = {op}(x) y2 = {op}<axis=-3>(x)" for op in ("Softmax", "LogSoftmax", "Hardmax")),
        "y = ReduceMean<axes=[-1,0], keepdims=0>(x) y2 = ReduceL2(x)",
        "y = ArgMax<axis=-1>(x) y2 = Flatten<axis=-1>(x) y3 = Shape(x)",
        "y, y2 = Split<axis=-1>(x) y3 = Dropout(x) y4 = Shrink(x)",
        "y = MeanVarianceNormalization<axes=[0,2]>(x) y2 = Selu(x) y3 = LpNormalization<p=1>(x)",
        "s = SplitToSequence<axis=1>(x) t = SequenceErase(s) y = ConcatFromSequence<axis=0>(t)",
    ],
)
def test_an_op_has_the_meaning_of_its_opset(opset, nodes):
    agrees(opset, X, nodes)


@pytest.mark.parametrize(
    "nodes",
    [
        *(f"y = Reduce{op}<axes=[1]>(x) y2 = Reduce{op}<keepdims=0>(x)" for op in REDUCTIONS),
        "y = Unsqueeze<axes=[-1,0]>(x) y2 = Squeeze<axes=[0]>(y) y3 = Squeeze(y)",
        "y, y2 = Split<axis=2, split=[1,3]>(x)",
        "y = Dropout<ratio=0.3>(x)",
    ],
)
def test_what_later_became_an_input_is_an_attribute_in_opset_11(nodes):
    agrees(11, X, nodes)


@pytest.mark.parametrize(
    ("nodes", "stored"),
    [
        ("y = Slice(x, a, b, c, d)", "int64[2] a={-9,9}, int64[2] b={-99,0}, int64[2] c={-1,1}, int64[2] d={-1,-2}"),
        ("y = Gather<axis=-1>(x, i)", "int32[2,2] i={-4,3,0,-1}"),
        ("y = GatherElements<axis=1>(x, i)", "int64[1,2,2] i={-3,2,0,-1}"),
        ("y = Pad(x, p, v)", "int64[6] p={0,-1,2,1,2,-3}, float v={7}"),
        *((f'y = Pad<mode="{mode}">(x, p)', "int64[6] p={0,-1,2,1,1,0}") for mode in ("edge", "reflect", "wrap")),
        ("y, y2 = TopK<axis=1, largest=0>(x, k)", "int64[1] k={2}"),
        ("y = Expand(x, s) y2 = Reshape(x, t)", "int64[4] s={2,1,1,4}, int64[2] t={0,-1}"),
        ('y = Clip(x, "", c) y2 = Pow(x, n) y3 = Mod<fmod=1>(x, c)', "float c={0.3}, int64 n={3}"),
        ("y = MatMul(x, v) y2 = MatMul(u, x) y3 = MatMul(v, v)", "float[4] v={1,2,3,4}, float[3] u={1,2,3}"),
        ("y = Range(a, b, c) y2 = Add(x, y)", "float a={1}, float b={0}, float c={-0.3}"),
        ("y = LayerNormalization<axis=1>(x, s)", "float[4] s={1,2,3,4}"),
        ("y = LRN<size=3, alpha=0.5>(z)", "float[1,4,1,1] z={1,2,3,4}"),
        ("e = Exp(x) s = ReduceSum(e, a) y = Log(s) y2 = Neg(s)", "int64[1] a={1}"),
    ],
)  # fmt: skip
def test_unusual_arguments(nodes, stored):
    agrees(19, X, nodes, stored)


@pytest.mark.parametrize(
    "geometry",
    [
        "strides=[2,3], pads=[1,0,2,1]",
        'strides=[2,2], auto_pad="SAME_LOWER"',
        'strides=[1,2], auto_pad="SAME_UPPER"',
        "dilations=[2,1], pads=[0,1,1,1]",
    ],
)
def test_windows(geometry):
    window = f"kernel_shape=[3,2], {geometry}"
    nodes = f"""
        y = Conv<group=2, {window}>(x, w, b) y2 = ConvTranspose<group=2, {window}>(x, w, b)
        y3, y4 = MaxPool<ceil_mode=1, {window}>(x) y5 = AveragePool<ceil_mode=1, {window}>(x)
        y6 = AveragePool<count_include_pad=1, ceil_mode=1, {window}>(x) y7 = LpPool<p=3, {window}>(x)
        y8, y9 = MaxPool<storage_order=1, {window}>(x)"""
    agrees(19, f"{IMAGE}, float[4,2,3,2] w, float[4] b", nodes)


@pytest.mark.parametrize(
    ("mode", "coordinates"),
    [
        *product(
            ["nearest", "linear", "cubic"],
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"],
        ),
        ("nearest", "tf_half_pixel_for_nn"),
    ],
)
def test_resizing_in_opset_11(mode, coordinates):
    op = f'Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">'
    stored = "float[0] no={}, float[4] scales={1,1,2,0.7}, int64[4] sizes={2,4,1,9}"
    agrees(11, IMAGE, f"y = {op}(x, no, scales) y2 = {op}(x, no, no, sizes)", stored)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grids_that_leave_the_image(mode, padding):
    op = f'GridSample<mode="{mode}", padding_mode="{padding}"'
    agrees(16, f"{IMAGE}, float[2,3,5,2] g", f"y = {op}>(x, g) y2 = {op}, align_corners=1>(x, g)")


@pytest.mark.parametrize(
    ("op", "gates", "attrs"),
    [
        ("RNN", 1, 'activations=["LeakyRelu","ScaledTanh"], activation_alpha=[0.2,0.7], activation_beta=[0.5,0.5]'),
        ("GRU", 3, "linear_before_reset=0"),
        ("GRU", 3, "linear_before_reset=1, clip=0.8"),
        ("LSTM", 4, "clip=0.8"),
        ("LSTM", 4, "input_forget=1"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("lengths", ["n", '""'])
def test_recurrent_ops_in_both_directions(op, gates, attrs, lengths):
    n = 2 * gates
    inputs = (
        f"float[4,3,5] x, float[2,{n},5] w, float[2,{n},2] r, float[2,{2 * n}] b, float[2,3,2] h"
    )
    outputs, rest = ("y, y2, y3", ", h, p") if op == "LSTM" else ("y, y2", "")
    attrs = f'hidden_size=2, direction="bidirectional", {attrs}'
    nodes = f"{outputs} = {op}<{attrs}>(x, w, r, b, {lengths}, h{rest})"
    agrees(14, f"{inputs}, float[2,6] p", nodes, "int32[3] n={4,0,2}")


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        ("uint8[3,3000] a, uint8[3000,2] b", "y = MatMulInteger(a, b)"),
        ("uint8[1,200,4,4] a, uint8[2,200,3,3] b", "y = ConvInteger<pads=[1,1,0,0]>(a, b, u)"),
        (X, "y, y2, y3 = DynamicQuantizeLinear(x) z = Sub(x, x) y4, y5, y6 = DynamicQuantizeLinear(z)"),
        (X, "y = QuantizeLinear(x, scales, zeros) y2 = DequantizeLinear(y, scales, zeros)"),
        ("uint8[2,3,9] a, uint8[9,3] b", "y = QLinearMatMul(a, s, u, b, scales, zeros, one, u)"),
        ("uint8[1,2,5,5] a, uint8[3,2,3,3] b", "y = QLinearConv(a, s, u, b, scales, zeros, one, u, bias)"),
    ],
)  # fmt: skip
def test_quantized_ops_are_exact(inputs, nodes):
    stored = """uint8 u={120}, float s={0.1}, float one={1}, float[3] scales={0.01,0.02,0.03},
        uint8[3] zeros={128,128,128}, int32[3] bias={-900,0,5000}"""
    agrees(13, inputs, nodes, stored)


BODY = "b (int64 i, bool c, float[2,3,4] v) => (bool d, float[2,3,4] u{}) {{ {} }}"


@pytest.mark.parametrize(
    "nodes",
    [
        """m = ReduceSum<keepdims=0>(x) c = Greater(m, one)
        y = If<then_branch = a () => (float[2,3,4] p) <float[1] k={3}> { p = Mul(x, k) },
               else_branch = b () => (float[2,3,4] q) { s = Shape(x) e = Expand(one, s) q = Sub(e, x) }>(c)""",
        'y = Loop<body = ' + BODY.format("", "u = Add(v, one) m = ReduceMin<keepdims=0>(u) d = Less(m, one)") + '>("", yes, x)',
        'y, y2 = Loop<body = ' + BODY.format(", float[3,4] r", "d = Identity(c) u = Mul(v, x) r = Gather(u, i)") + '>(two, yes, x)',
        'y, y2 = Loop<body = ' + BODY.format(", float[2,3,4] r", "d = Less(i, two) u = Mul(v, x) r = Neg(u)") + '>("", yes, x)',
        """y = Loop<body = b (int64 i, bool c, float[n,3,4] v) => (bool d, float[m,3,4] u) {
            d = Identity(c) u = Concat<axis=0>(v, x) }>(two, yes, x)""",
        'y, y2 = Loop<body = ' + BODY.format(", float[2,3,1] r", "d = Identity(c) u = Neg(v) a = Unsqueeze(i, first) e = Add(a, step) r = Slice(u, a, e, last)") + '>(two, "", x)',
        """first_row = ReduceMax<axes=[1], keepdims=0>(x)
        y, y2 = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
            body = b (float[2,4] s, float[2,4] r) => (float[2,4] t, float[2,4] o) { t = Add(s, r) o = Mul(t, s) }>(first_row, x)""",
    ],
)  # fmt: skip
def test_control_flow(nodes):
    agrees(
        13,
        X,
        nodes,
        "float one={1}, int64 two={2}, bool yes={1}, int64[1] first={0}, int64[1] step={1}, int64[1] last={-1}",
    )


def test_a_models_own_functions_expand_with_their_attributes():
    head = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = f"""
        {head} Leak <slope> (a, shape) => (b) {{ c = LeakyRelu<alpha: float = @slope>(a) b = Reshape(c, shape) }}
        {head} Twice <s: float = 0.5> (a, shape) => (b) {{
            c = own.Leak<slope: float = @s>(a, shape) b = own.Leak(c, shape) }}"""
    nodes = "y = own.Twice(x, flat) y2 = own.Twice<s=0.1>(x, flat)"
    agrees(18, X, nodes, "int64[1] flat={-1}", functions)


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        ("double[2,2,4,4] x, double[2,2,3,3] w", "c = Conv(x, w) y = MaxPool<kernel_shape=[2,2]>(c)"),
        ("double[3,2,2] x, double[1,8,2] w", "y = LSTM<hidden_size=2>(x, w, w)"),
        ("double[2,3] x", "y = LogSoftmax(x)"),
        ("double[1,1,3,3] x, double[1,2,2,2] g", "y = GridSample(x, g)"),
        ("double[1,1,3,4] x", "y = Attention(x, x, x, mask)"),
        ("double[3] x", """y = Loop<body = b (int64 i, bool c, double[3] v) => (bool d, double[3] u) {
            d = Identity(c) u = Mul(v, x) }>(three, "", x)"""),
    ],
)  # fmt: skip
def test_gradients_match_differences(inputs, nodes):
    model = plugrad_onnx.load(
        model_of(23, inputs, nodes, "int64 three={3}, bool[3,3] mask={1,0,1,0,0,0,1,1,1}")
    )
    point, way = drawn(inputs, 0), drawn(inputs, 1)

    def loss(step):
        return pg.reduce_sum(pg.sin(model({k: point[k] + step * way[k] for k in point})["y"]))

    slope = pg.function(pg.grad(loss), strict=True, jit_compile=False)(pg.constant(0, pg.float64))
    assert float(slope) == pytest.approx(float(loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5)


def test_random_ops_have_their_distributions():
    nodes = """y = RandomNormal<shape=[4000], mean=3.0, scale=0.5>() y2 = RandomUniformLike<low=2.0, high=4.0>(y)
        p = Div(y2, ten) y3 = Bernoulli(p) y4, y5 = Dropout(y, ratio, yes) y6 = Multinomial<sample_size=4000>(logits)"""
    stored = "float ten={10}, float ratio={0.25}, bool yes={1}, float[1,3] logits={0,-99,0}"
    pg.random.set_seed(0)
    outputs = plugrad_onnx.load(model_of(18, "", nodes, stored))()
    means = [y.numpy().mean() for y in outputs.values()]
    assert means == pytest.approx([3, 3, 0.3, 3, 0.75, 1], rel=0.08)
