"""The integer widths, float8, and the operators on bits."""

import operator

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import dtypes
from support.programs import pairs
from support.requirements import need
from support.toy_device import Toy

each_integer = pytest.mark.parametrize("dtype", dtypes.EVERY_INTEGER, ids=str)


def wrapped(value, dtype):
    return (value - int(dtype.min)) % 2 ** (8 * dtype.size) + int(dtype.min)


@each_integer
@pytest.mark.parametrize("device", ["cpu", "toy"])
def test_operators_on_bits_agree_with_python(device, dtype, register, monkeypatch):
    register(Toy((pg.bool, pg.float32, *dtypes.EVERY_INTEGER)))
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    x, y = pairs(dtype)
    counts = np.clip(y, 0, 8 * dtype.size - 1).tolist()
    with pg.device(device):
        a, b = pg.constant(x), pg.constant(y)
        assert (~a).numpy().tolist() == [wrapped(~each, dtype) for each in x.tolist()]
        for name in ("and_", "or_", "xor", "lshift", "rshift"):
            apply = getattr(operator, name)
            exact = map(apply, x.tolist(), counts if "shift" in name else y.tolist())
            assert apply(a, b).numpy().tolist() == [wrapped(each, dtype) for each in exact], name


def test_bools_keep_their_operators_and_floats_have_none():
    assert (True & ~pg.constant([True, False]) | False).numpy().tolist() == [False, True]
    with pytest.raises(TypeError, match="float32"):
        pg.bitwise.bitwise_and(1.0, 2.0)


@each_integer
def test_an_integer_dtype_holds_its_whole_range(dtype):
    ends = [int(dtype.min), int(dtype.max)]
    x = pg.constant(ends, dtype)
    assert pg.constant(x.numpy()).dtype is dtype
    assert [int(pg.reduce_min(x)), int(pg.reduce_max(x))] == ends
    assert int(pg.reduce_mean(x[1:])) == ends[1]
    assert pg.range(ends[1], ends[1] - 5, -2, dtype).numpy().tolist() == [
        ends[1] - step for step in (0, 2, 4)
    ]
    with pytest.raises(ValueError, match=r"fit|64 bits"):
        pg.constant(ends[1] + 1, dtype)


@pytest.mark.parametrize("device", ["cpu", "opencl:0"])
def test_a_bitcast_keeps_the_bytes_of_any_view(device):
    need(device in pg.devices(), "an OpenCL device")
    x = np.arange(24, dtype=np.float32).reshape(2, 12)
    with pg.device(device):
        pieces = pg.bitcast(pg.transpose(x), pg.int16)
        joined = pg.bitcast(pieces[1:], pg.float32)
        eighths = pg.cast(
            pg.bitcast(pg.constant([0x38, 0x7E], pg.uint8), pg.float8_e4m3fn), "float"
        )
    assert {each.device for each in (pieces, joined, eighths)} == {device}
    np.testing.assert_array_equal(pieces, x.T.copy().view(np.int16).reshape(12, 2, 2))
    np.testing.assert_array_equal(joined, x.T[1:])
    assert eighths.numpy().tolist() == [1, 448]
    with pytest.raises(ValueError, match="last axis of 2"):
        pg.bitcast(x, pg.float64)


@pytest.mark.parametrize(
    ("values", "dtype", "wanted"),
    [
        (np.int32([-300, -5, 300]), pg.int8, [-128, -5, 127]),
        (np.int8([-3, 100]), pg.uint64, [0, 100]),
        (np.uint64([2**64 - 1, 7]), pg.int64, [2**63 - 1, 7]),
        (np.float32([np.nan, -np.inf, 3e9, 2.7]), pg.int32, [0, -(2**31), 2**31 - 128, 2]),
        (np.float16([np.inf, -1]), pg.uint32, [65504, 0]),
        (np.float32([1e6, -np.inf, 2]), pg.float8_e4m3fn, [448, -448, 2]),
        (np.int32([70000]), pg.float16, [65504]),
        (np.float16([np.inf]), pg.float32, [np.inf]),
    ],
)
def test_a_saturating_cast_stops_at_the_ends_of_the_range(values, dtype, wanted):
    result = pg.saturate_cast(values, dtype)
    assert (result.dtype, result.numpy().tolist()) == (dtype, wanted)


def test_float8_is_stored_and_moved_but_has_no_arithmetic():
    x = pg.cast([[0.3, 100.0]], pg.float8_e5m2)
    assert pg.cast(pg.concat([x, x], 0)[1, ::-1], pg.float32).numpy().tolist() == [96, 0.3125]
    with pytest.raises(TypeError, match="float8_e5m2"):
        x + x


def test_a_dtype_that_a_device_does_not_claim_stays_on_the_host(register):
    register(Toy())
    with pg.device("toy"), pytest.warns(pg.errors.FallbackWarning):
        narrow = pg.cast(pg.constant([100, 3]), pg.int8) * 2
        wide = pg.cast(narrow, pg.float32)
    assert (narrow.device, wide.device, wide.numpy().tolist()) == ("cpu", "toy:0", [-56, 6])
