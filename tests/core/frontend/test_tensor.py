import copy
import pickle
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import plugrad as pg


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "float32"),
        (1, "int32"),
        (2**40, "int64"),
        (True, "bool"),
        ([1, 2.5], "float32"),
        ([], "float32"),
        (np.ones(2), "float64"),
        (np.float16(1), "float16"),
        ([np.ones(2)], "float64"),
        ([np.float32(1), 0.5], "float32"),
        ([[1, 2], np.ones(2, "int32")], "int32"),
        ([np.int32(1), 0.5], "float32"),
        ("seven", "string"),
        (range(3), "int32"),
        (deque([1.0]), "float32"),
        (pg.constant(1.0).shape, "int32"),
        (np.ones(2, ">f4"), "float32"),
        ([pg.constant(1.0, pg.float64), 2], "float64"),
    ],
)
def test_values_get_tensorflows_dtypes(value, dtype):
    assert pg.constant(value).dtype == dtype


def test_a_python_or_numpy_operand_takes_the_tensors_dtype():
    x = pg.constant([1.0, 2.0], pg.bfloat16)
    for result in (x * 2, 0.5 * x, np.ones(2) + x, x - np.float64(1), x / [1, 2]):
        assert result.dtype is pg.bfloat16
    assert (pg.constant(0.0, pg.float64) + 0.1).numpy() == 0.1
    assert (pg.constant(1) / 2).dtype is pg.float64


def test_equal_literals_of_different_kinds_stay_apart():
    one, whole = pg.constant(1.0), pg.constant(1)
    assert [np.signbit((one * zero).numpy()) for zero in (0.0, -0.0, 0)] == [False, True, False]
    assert whole * 2 == 2
    with pytest.raises(TypeError):
        whole * 2.0


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: pg.constant([[1], [2, 3]]), ValueError, "ragged"),
        (lambda: pg.constant([pg.ones(2), pg.ones(3)]), ValueError, "ragged"),
        (lambda: pg.constant(None), TypeError, "None"),
        (lambda: pg.constant([1, "a"]), TypeError, "one kind"),
        (lambda: pg.constant(np.array([1.5], object), pg.int32), TypeError, "a float to int32"),
        (lambda: pg.constant(10**30, pg.int64), TypeError, "64 bits"),
        (lambda: pg.zeros([2], None), TypeError, "None is not a plugrad dtype"),
        (lambda: pg.ones([2], None), TypeError, "None is not a plugrad dtype"),
        (lambda: pg.ones([2, 3]).set_shape([None, 2]), ValueError, r"not \(None, 2\)"),
        (lambda: pg.ones([2, 3]).set_shape([2]), ValueError, "only checks"),
        (lambda: pg.constant(1j, pg.float32), TypeError, "a complex number to float32"),
        (lambda: pg.constant(np.array([2**63], np.uint64), pg.int64), ValueError, "does not fit"),
        (lambda: pg.constant([2**63, -1]), ValueError, "64 bits"),
        (lambda: pg.constant([np.uint64(2**63), -1]), ValueError, "64 bits"),
        (lambda: pg.constant(range(10**12)), MemoryError, "too many elements"),
        (lambda: pg.constant(1.5, pg.int32), TypeError, "a float to int32"),
        (lambda: pg.constant(300, pg.uint8), ValueError, "does not fit"),
        (lambda: pg.constant(1) + 2**40, ValueError, "AddV2.*does not fit"),
        (lambda: pg.ones(2) + pg.ones(2, pg.float64), TypeError, "AddV2.*float32 and float64"),
        (lambda: pg.ones(2) + pg.ones(3), ValueError, r"AddV2.*\(2,\) and \(3,\)"),
        (lambda: pg.sin(1), TypeError, "Sin.*not int32"),
        (lambda: bool(pg.ones(2)), ValueError, "reduce_any"),
        (lambda: len(pg.constant(1)), TypeError, "scalar"),
        (lambda: {pg.ones(2)}, TypeError, r"ref\(\)"),
        (lambda: pg.ones(2)[2], IndexError, "out of range"),
        (lambda: pg.ones(2)[pg.constant(-3)], IndexError, "-3"),
        (lambda: pg.ones(2)[0, 0], IndexError, "too many"),
        (lambda: pg.ones(2)[[0.0, 1.0]], TypeError, "integers or bools"),
        (lambda: pg.ones(2)[0.5], TypeError, "integer"),
        (lambda: pg.ones(2)[::0], ValueError, "zero"),
        (lambda: pg.ones(2).__setitem__(0, 1), TypeError, "never changes"),
    ],
)
def test_bad_input_gets_an_error_of_both_kinds(action, error, words):
    with pytest.raises(error, match=words) as caught:
        action()
    assert isinstance(caught.value, pg.errors.PlugradError)


@pytest.mark.parametrize("size", [3, 1 << 17])
def test_nothing_outside_can_change_a_tensor(size):
    array = np.ones(size)
    x = pg.constant(array)
    for alias in (array, x.numpy(), np.asarray(x)):
        alias[...] = 7
    assert (x.numpy() == 1).all()


def test_tensors_behave_in_python():
    m, one = pg.constant([[1.0, 2.0], [3.0, 4.0]]), pg.constant(2.5)
    assert [row.numpy().tolist() for row in m] == [[1, 2], [3, 4]]
    assert (float(one), int(one), f"{one:.2f}", type(one.numpy())) == (2.5, 2, "2.50", np.float32)
    assert m.shape == [2, 2] and m.shape[1:] + [3] == (2, 3) and m.shape.rank == 2  # noqa: RUF005
    assert (m == None) is False  # noqa: E711
    assert [0, 1, 2][pg.constant(1)] == 1
    assert pg.constant("é").numpy() == "é".encode()
    assert {m.ref(): 1}[m.ref()] == 1 and m.ref().deref() is m
    assert "2.5" in repr(one)
    assert m.set_shape([None, 2]) is m.set_shape(None) is None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_values_and_gradients_of_its_own(clone):
    v = pg.Variable([1.0, 2.0], name="v", dtype=pg.bfloat16)
    w, x = clone([v, v * 1])
    with pg.GradientTape() as tape:
        y = v * w * x
    assert (w.name, w.dtype) == ("v:0", pg.bfloat16)
    assert tape.gradient(y, w).numpy().tolist() == [1, 4]


@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
def test_indexing_and_sliced_assignment_agree_with_numpy(data, shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    v = pg.Variable(array)
    with pg.GradientTape() as tape:
        part = v[key]
    np.testing.assert_array_equal(part.numpy(), array[key], strict=True)
    hits = np.zeros_like(array)
    hits[key] = 1
    np.testing.assert_array_equal(tape.gradient(part, v), hits)
    v[key].assign(-part)
    array[key] *= -1
    np.testing.assert_array_equal(v, array)


@pytest.mark.parametrize(
    "key", [True, 1.0, np.s_[True:], np.s_[1.0:], np.s_[1::1.0], ((1, None, None),)], ids=str
)
def test_a_key_is_refused_though_it_equals_one_that_has_worked(key):
    x = pg.ones([3, 2])
    assert [x[1].shape, x[1:].shape, x[1::1].shape] == [(2,), (2, 2), (2, 2)]
    with pytest.raises(TypeError, match="integer"):
        x[key]


@pytest.mark.parametrize("kind", [np.int32, np.int64, np.uint8])
def test_numpy_integers_index_like_ints(kind):
    array = np.arange(35).reshape(5, 7)
    x = pg.constant(array)
    for key in (kind(3), np.s_[kind(1) :: kind(2), kind(6)], 3, np.s_[1::2, 6]):
        np.testing.assert_array_equal(x[key], array[key])
    with pytest.raises(pg.errors.OutOfRangeError, match="Index 5 is out of range for axis 0"):
        x[kind(5)]


def test_a_scalar_tensor_indexes_like_an_int():
    array = np.arange(24).reshape(2, 3, 4)
    got = pg.constant(array)[None, pg.constant(-1), ..., pg.Variable(2)]
    np.testing.assert_array_equal(got, array[None, -1, ..., 2])


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_gradients_pass_through_the_copy_of_a_tensor(clone):
    v = pg.Variable([3.0])
    with pg.GradientTape() as tape:
        y = clone(v * 1) * clone(v[0])
    assert tape.gradient(y, v) == 6


def test_tensors_in_a_deque_keep_their_gradients():
    v = pg.Variable(3.0)
    with pg.GradientTape() as tape:
        y = v * pg.reduce_sum(deque([v, v * v]))
    assert tape.gradient(y, v) == 33


def test_numbers_that_numpy_holds_as_objects_convert_to_a_given_dtype():
    assert pg.constant(1.0, pg.float64) * 10**30 == 1e30
    assert pg.constant(np.array([[1.5, True]], object), pg.float32).numpy().tolist() == [[1.5, 1]]
    assert int(pg.constant(np.array(2**60 + 1, object), pg.int64)) == 2**60 + 1


def test_dtypes_have_tensorflows_other_names():
    assert [*map(pg.as_dtype, ["half", "float", "double"])] == [pg.float16, pg.float32, pg.float64]


def test_an_array_with_masked_elements_is_refused():
    assert pg.constant(np.ma.log([1.0])).numpy().tolist() == [0]
    with pytest.raises(ValueError, match="no mask"):
        pg.constant(np.ma.log([-1.0, 2.0]))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="needs __numpy_dtype__")
def test_numpy_finds_a_tensors_dtype():
    assert np.result_type(pg.ones(2, pg.int32), pg.Variable(np.float32(1))) == np.float64
