"""What users pass in place of tensors."""

import operator
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import plugrad as pg
from plugrad_core.frontend import foreign
from support.requirements import need_module

ROWS = [[1, 2], [3, 5]]
STAND_INS = {
    "frame": lambda: pd.DataFrame(ROWS, columns=[7, 9], dtype=float),
    "mixed frame": lambda: pd.DataFrame({"a": [1, 3], "b": [2.0, 5.0]}).astype({"a": object}),
    "nullable frame": lambda: pd.DataFrame(ROWS, dtype="Int16"),
    "torch": lambda: need_module("torch").tensor(ROWS),
    "torch bfloat16 rows": lambda: list(need_module("torch").tensor(ROWS).bfloat16()),
    "array rows": lambda: list(np.array(ROWS, float)),
    "series rows": lambda: [pd.Series(row) for row in ROWS],
    "tuples": lambda: tuple(map(tuple, ROWS)),
    "ranges": lambda: [range(1, 3), range(3, 6, 2)],
    **{
        name: lambda name=name: np.array(ROWS, name)
        for name in ("int8", "int16", "uint16", "uint32", "uint64")
    },
}
each_stand_in = pytest.mark.parametrize("make", STAND_INS.values(), ids=STAND_INS)
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


def outcome(function, x):
    with pg.GradientTape() as tape:
        y = function(x)
    assert isinstance(y, pg.Tensor)
    return y.numpy().tolist(), tape.gradient(y, x, unconnected_gradients="zero").numpy().tolist()


@each_stand_in
def test_it_works_on_either_side_of_each_operator_and_stays_on_the_tape(make):
    x, other, tensor = pg.Variable([[1.0, 3.0], [2.0, 4.0]]), make(), pg.constant(ROWS, pg.float32)
    for op in [*(getattr(operator, name) for name in ARITHMETIC + COMPARISONS), pg.matmul]:
        assert outcome(lambda x, op=op: op(x, other), x) == outcome(
            lambda x, op=op: op(x, tensor), x
        )
        assert outcome(lambda x, op=op: op(other, x), x) == outcome(
            lambda x, op=op: op(tensor, x), x
        )
    assert outcome(lambda x: x @ other, x) == outcome(lambda x: x @ tensor, x)


@pytest.mark.parametrize("other", [pd.Series([1, 4]), pd.Index([1, 4]), range(1, 5, 3)], ids=repr)
def test_a_vector_works_on_either_side_too(other):
    x = pg.Variable([1.0, 2.0])
    assert outcome(lambda x: other - x, x) == ([0, 2], [-1, -1])
    assert (x == other).numpy().tolist() == (other == x).numpy().tolist() == [True, False]


@pytest.mark.parametrize("make", [pd.DataFrame, scipy.sparse.csr_array])
def test_a_product_that_the_left_library_keeps_for_itself_warns_under_a_tape(make):
    left, w = make(np.eye(2)), pg.Variable([[1.0], [2.0]])
    assert np.asarray(left @ w).tolist() == [[1], [2]]
    with pg.GradientTape(), pytest.warns(pg.errors.PlugradWarning, match="pg.matmul"):
        left @ w


@each_stand_in
def test_it_works_in_functions_and_layers(make):
    assert pg.cast(make(), pg.float32).numpy().tolist() == ROWS
    assert pg.cast(pg.stack(make(), 1), pg.int32).numpy().tolist() == [[1, 3], [2, 5]]
    dense = pg.layers.Dense(1, kernel_initializer="ones")
    for layer in (dense, pg.Sequential([dense]), pg.Sequential([pg.layers.Flatten(), dense])):
        assert layer(make()).numpy().tolist() == [[3], [8]]
    table = pg.layers.Embedding(6, 1, weights=np.arange(6.0)[:, None])
    assert table(make())[..., 0].numpy().tolist() == ROWS


def test_a_layer_of_your_own_gets_a_table_as_a_tensor_and_a_list_as_a_list():
    class Seen(pg.layers.Layer):
        def call(self, inputs):
            return inputs

    assert Seen(dtype="float64")(pd.DataFrame([[0.1]])).numpy().tolist() == [[0.1]]
    assert [x.shape for x in Seen()([np.ones(2), pd.Series([1.0])])] == [(2,), (1,)]
    with_text = pd.DataFrame({"name": ["a"], "size": [1.0]})
    assert Seen()(with_text) is with_text
    with pytest.raises(TypeError, match="all of one kind"):
        pg.layers.Dense(1)(with_text)


def test_a_series_of_bools_is_a_mask():
    assert pg.constant([4, 5, 6])[pd.Series([True, False, True])].numpy().tolist() == [4, 6]


def test_masked_rows_are_refused_at_any_depth():
    rows = list(np.ma.masked_equal([[1.0, -9.0], [3.0, 4.0]], -9.0))
    for value in (rows, [rows], [1.0, np.ma.masked]):
        with pytest.raises(ValueError, match="mask"):
            pg.constant(value)
    assert pg.constant(rows[1:]).numpy().tolist() == [[3, 4]]


class Weight:
    """Another library's variable. NumPy can read it, which would leave the tape."""

    def __init__(self, value, dtype=None):
        self.variable = pg.Variable(value, dtype=dtype)

    def __array__(self, dtype=None, copy=None):
        return self.variable.numpy()


@pytest.fixture
def convert(monkeypatch):
    monkeypatch.setattr(foreign, "_converters", ())
    return pg.register_tensor_conversion_function


@pytest.mark.parametrize(
    "use",
    [
        lambda w: pg.constant([3.0], pg.float64) * w,
        lambda w: pg.multiply(np.float32(3), w),
        lambda w: pg.cast(w, pg.float32) * 3,
        lambda w: pg.constant([w, w, w]),
        lambda w: pg.add_n([w, w, w]),
        lambda w: pg.function(lambda w: pg.identity(w) * 3)(w),
        lambda w: pg.layers.Dropout(0.5)(w) * 3,
    ],
)
def test_a_registered_type_stays_on_the_tape_and_can_be_a_source(convert, use):
    convert(Weight, lambda value, dtype=None, name=None, as_ref=False: value.variable)
    weight = Weight([2.0], pg.float64)
    with pg.GradientTape(persistent=True) as tape:
        y = use(weight)
    assert tape.gradient(y, weight.variable) == tape.gradient(y, [weight])[0] == 3
    pg.optimizers.SGD(1.0).apply_gradients([([3.0], weight)])
    assert weight.variable == -1


def test_conversion_functions_are_asked_by_priority_until_one_answers(convert):
    convert(Weight, lambda value, **_: pg.constant(3.0), priority=200)
    convert(
        (str, Weight), lambda value, dtype, **_: pg.ones([], dtype) if dtype else NotImplemented
    )
    assert (pg.constant(Weight(0.0)), pg.constant(Weight(0.0), pg.float64)) == (3, 1)
    assert pg.constant("text").dtype is pg.string


def test_a_wrong_registration_or_result_is_refused(convert):
    for kind in (float, np.ndarray, object, (), "Weight"):
        with pytest.raises(TypeError, match=r"base_type|conversion is fixed"):
            convert(kind, pg.constant)
    with pytest.raises(TypeError, match="callable"):
        convert(Weight, None)
    convert(Weight, lambda value, **_: 1.0)
    with pytest.raises(pg.errors.PluginError, match="not a float"):
        pg.sin(Weight(1.0))


def test_a_dtype_has_numpy_s_name_for_its_scalar_type():
    assert pickle.loads(pickle.dumps(pg.float64)).type is np.float64


def test_a_function_sees_a_change_inside_another_librarys_array():
    total, series = pg.function(pg.reduce_sum), pd.Series([1.0, 2.0])
    assert total(series) == total(series) == 3
    series.iloc[0] = 5
    assert total(series) == 7


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
)
def test_a_type_with_its_own_operators_decides_on_both_sides(name):
    own = dict.fromkeys([f"__r{name}__", "__gt__", "__eq__"], lambda self, other: "own")
    kind = type("Own", (), own)
    pg.register_tensor_conversion_function(kind, lambda *_, **__: pg.ones([]), own_operators=True)
    for x in (pg.ones([]), pg.Variable(1)):
        assert getattr(operator, f"__{name}__")(x, kind()) == (x < kind()) == (x == kind()) == "own"
    assert pg.add(pg.ones([]), kind()) == 2
