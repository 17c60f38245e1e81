"""The decorators with which authors define ops."""

import functools
import itertools
import warnings

import numpy as np
import pytest
from scipy import special

import plugrad as pg
from plugrad.errors import MissingGradientError, PluginError, PluginWarning, PlugradError
from plugrad.extend import REQUIRED, Op, Plugin, Sample, Sampler, Spec, formula_op, kernel, numpy_op


def slope(f, at):
    v = pg.Variable(at)
    with pg.GradientTape() as tape:
        y = f(v)
    return tape.gradient(y, v)


@pytest.mark.parametrize("decorator", [formula_op, numpy_op])
def test_the_decorators_work_without_parentheses(decorator):
    @decorator
    def Twice(x):
        return 2 * x

    assert Twice(3.0) == pg.raw_ops.Twice(3.0) == 6


def test_a_ufunc_is_an_op_with_all_its_inputs_and_outputs():
    assert numpy_op(np.hypot)([[3.0], [0.0]], [4.0]).numpy().tolist() == [[5], [4]]
    assert [float(part) for part in numpy_op(np.modf)(2.5)] == [0.5, 2]
    assert numpy_op(np.matmul).family == "other"


def scaled(x, factor, shift=1.0, name=None, *, power=1):
    return (x * factor + shift) ** power


@pytest.mark.parametrize(
    ("fields", "inputs", "attrs"),
    [
        ({}, ("x", "factor"), {"shift": 1.0, "power": 1}),
        ({"inputs": ["a"]}, ("a",), {"factor": REQUIRED, "shift": 1.0, "power": 1}),
        ({"inputs": ["a", "b", "c"]}, ("a", "b", "c"), {"power": 1}),
        ({"attrs": {"factor": 2}}, ("x",), {"factor": 2, "shift": 1.0, "power": 1}),
    ],
)
def test_each_parameter_is_an_input_or_an_attribute(fields, inputs, attrs):
    op = formula_op("Scaled", **fields)(scaled)
    assert (op.inputs, op.attrs) == (inputs, attrs)


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16])
def test_a_numpy_op_computes_half_precision_in_float32(dtype):
    result = numpy_op("Inverse")(lambda x: np.linalg.inv(x))(pg.constant([[4.0]], dtype))
    assert (result.dtype, float(result[0, 0])) == (dtype, 0.25)


def test_a_numpy_ops_integers_are_narrowed_only_if_they_fit():
    Total = numpy_op("Total", dtypes=pg.int32, infer=lambda x: Spec((), x.dtype))(lambda x: x.sum())
    assert Total([1, 2]) == 3
    with pytest.raises(PluginError, match="int64"):
        Total([2**31 - 1, 1])


def test_an_output_of_another_shape_points_to_infer():
    with pytest.raises(PluginError, match=r"Middle.*float32\[\].*float32\[3\].*infer"):
        numpy_op("Middle")(lambda x: np.median(x))([1.0, 2.0, 3.0])


def test_a_stateful_op_runs_at_every_call():
    counter = itertools.count()
    Tick = numpy_op("Tick", stateful=True, infer=lambda: Spec((), pg.int32))(lambda: next(counter))
    assert [int(Tick()) for _ in range(3)] == [0, 1, 2]


def test_a_redefined_op_does_not_keep_the_rule_of_the_old_definition():
    pg.RegisterGradient(numpy_op("Power")(lambda x: x**2))(lambda op, g: g * 2 * op.inputs[0])
    assert slope(formula_op("Power")(lambda x: x**3), 2.0) == 12
    with pytest.raises(MissingGradientError):
        slope(numpy_op("Power")(lambda x: x**4), 2.0)


def test_a_rule_may_come_before_its_op():
    pg.RegisterGradient("Late")(lambda op, g: g * 7)
    assert slope(numpy_op("Late")(lambda x: x), 1.0) == 7


def test_a_cell_that_gives_the_rule_and_kernel_before_the_op_may_run_again():
    for _ in range(3):
        pg.RegisterGradient("Late")(lambda op, g: g * 7)
        kernel("Late")(np.negative)
        Late = formula_op("Late")(lambda x: x * 1)
        assert (Late(1.0), slope(Late, 1.0)) == (-1, 7)
    Late = formula_op("Late")(lambda x: x * 2)
    assert (Late(1.0), slope(Late, 1.0)) == (2, 2)


def test_a_kernel_may_serve_one_dtype():
    kernel("Sin", dtypes="float64")(lambda x: x * 0)
    assert [float(pg.sin(pg.constant(1.0, d))) > 0 for d in (pg.float32, pg.float64)] == [1, 0]


def test_a_kernels_dtypes_are_not_those_of_an_input_with_its_own():
    kernel("SelectV2", dtypes="float32")(lambda condition, x, y: x + y)
    assert (pg.where(True, 1.0, 2.0), pg.where(True, 1, 2)) == (3, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"op": "Sigmiod"}, "'Sigmiod', which is no registered op. Did you mean 'Sigmoid'"),
        ({"op": "mat_mul"}, "Did you mean 'MatMul'"),
        ({"op": "Sin", "backend": "CPU"}, "no installed backend. Did you mean 'cpu'"),
        ({"op": "Sin", "backend": ["opencl", "cdua"]}, "Did you mean 'cuda'"),
        ({"op": "Sin", "backend": "gpu"}, "The backends are: cpu, cuda, opencl"),
    ],
)
def test_a_sure_slip_in_a_script_is_told_at_its_line_and_once(arguments, words):
    with pytest.warns(PluginWarning, match=words) as caught:
        kernel(**arguments)(lambda x: x)
    assert [each.filename for each in caught] == [__file__]
    pg.no_gradient("Cos")
    pg.sin(pg.sigmoid(1.0))


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        (lambda: kernel("Rond")(np.round), "Round"),
        (lambda: kernel("Round", "opencI")(np.round), "opencl"),
        (lambda: pg.RegisterGradient("Roumd")(lambda op, g: g), "Round"),
        (lambda: pg.no_gradient("Rouned"), "Round"),
    ],
)
def test_a_name_that_is_only_close_is_told_when_the_op_runs_without_its_entry(slip, meant):
    pg.cos(1.0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        slip()
        pg.cos(1.0)
        pg.round(1.0)
    assert [str(each.message).endswith(f"Did you mean {meant!r}?") for each in caught] == [True]


def test_a_kernel_for_no_dtype_that_its_op_takes_is_told():
    kernel("Sin", dtypes="int32")(np.sin)
    kernel("Iota", dtypes="int32")(lambda size: np.arange(size))
    with pytest.warns(PluginWarning, match="never runs: it is for int32, and the op takes"):
        pg.sin(1.0)
    with pytest.warns(PluginWarning, match="never runs: `dtypes` is for the inputs"):
        pg.raw_ops.Iota(size=2)


def test_a_slip_is_told_even_if_the_op_that_was_meant_comes_later(register):
    plugin = register(Plugin(), "mine")
    plugin.no_gradient("Tripel")
    Triple = formula_op("Triple")(lambda x: 3 * x)
    with pytest.warns(PluginWarning, match="'mine' has a gradient for 'Tripel'.*mean 'Triple'"):
        Triple(1.0)


def test_an_entry_for_what_comes_later_or_is_not_installed_is_no_slip():
    kernel("Sinc")(np.sinc)
    kernel("Sin", ["npu", "rocm", "opencl", "opengl"])(lambda x: NotImplemented)
    kernel("Relu7")(lambda x: x)
    pg.no_gradient("FusedRelu")
    for dtype in (pg.int32, pg.float32):
        kernel("Cos", dtypes=dtype)(np.cos)
    pg.nn.relu(pg.cos(1.0))
    assert formula_op("Sinc")(lambda x: x)(pg.sin(0.0)) == 1


def test_default_samples_give_a_variadic_input_two_and_three_tensors_of_its_domain():
    op = Op("A", ["x", "*values"], domain=np.array([(0, 1), (5, 6)]))
    drawn = [[int(x.min()) for x in each.inputs] for each in op.draw_samples(Sampler())]
    assert drawn == [[0, 5, 5], [0, 5, 5, 5]]


def test_samples_come_in_the_dtype_that_is_asked_for_if_it_holds_their_values():
    def samples(s):
        return [Sample(s.values(2, 2) + np.eye(2), s.indices(2)), Sample([0.5, 1e6], np.int32(0))]

    op = Op("A", ["x", "at"], own_dtype="at", dtypes=pg.extend.NUMBERS, samples=samples)
    for dtype, count in {"float32": 2, "bfloat16": 2, "float16": 1, "int64": 1}.items():
        drawn = op.draw_samples(Sampler(pg.as_dtype(dtype)))
        assert [[x.dtype.name for x in each.inputs] for each in drawn] == [[dtype, "int32"]] * count


def test_an_array_may_be_the_default_of_an_attribute():
    Weighted = numpy_op("Weighted", attrs={"w": np.ones(4)})(lambda x, w: x * w)
    assert len(Weighted.draw_samples(Sampler())) == 1


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: numpy_op(lambda x: x), "has no name"),
        (lambda: numpy_op(functools.partial(special.jv, 0)), "has no name"),
        (lambda: numpy_op("Largest")(max), "Pass inputs="),
        (lambda: numpy_op("Both")(formula_op("Both")(lambda x: x)), "use `kernel`"),
        (lambda: Op("A", attrs=["axis"]), "attrs must map"),
        (lambda: Op("A", infer=Spec((), pg.float32)), "infer must be a function"),
        (lambda: Op("A", ["x", "y"], domain=[(0, 1)]), "domain must be"),
        (lambda: Op("A", domain=(0, np.inf)), "domain must be.*finite"),
        (lambda: Op("A", domain=(2, 1)), "domain must be.*order"),
        (lambda: Op("A", domain=(0, None)), "domain must be"),
        (lambda: Op("A", dtypes=[]), "dtypes is empty"),
        (lambda: numpy_op("A")(lambda x, name="hann": x), "other than 'name'"),
        (lambda: numpy_op("A")(lambda x: np.ma.log(x))([-1.0, 1.0]), "masked array"),
        (lambda: numpy_op("A", normalize=lambda x, k: None)(lambda x, k=1: x)(1.0), "a dict"),
        (lambda: numpy_op("A", normalize=lambda x, k: {"K": 0})(lambda x, k=1: x)(1.0), "'K'"),
        (lambda: Op("A", data_dependent=True), "needs an `infer`"),
        (lambda: kernel("Sin", "opencl")("sin(x)"), "A kernel is a function"),
        (lambda: kernel("Sin", []), "backend is empty"),
        (lambda: kernel("Sin", dtypes=[]), "dtypes is empty"),
        (lambda: pg.RegisterGradient("Sin")(Op("SinGrad")), "rule\\(op"),
        (lambda: Op("A", samples=lambda s: Sample()).draw_samples(Sampler()), "list of Sample"),
        (lambda: Op("A", samples=lambda s: [(1,)]).draw_samples(Sampler()), "list of Sample"),
        (lambda: Plugin().add_backend("mine:0", list), "':N' belongs to"),
        (lambda: Plugin().add_backend("mine", []), "lambda"),
        (lambda: Plugin().formula_op("Lost")(lambda x: x)(1.0), "No op is called 'Lost'"),
    ],
)
def test_a_mistake_in_a_definition_is_named(mistake, words):
    with pytest.raises(PlugradError, match=words):
        mistake()
