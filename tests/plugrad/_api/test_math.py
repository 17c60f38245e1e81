import plugrad as pg


def test_divide_no_nan_turns_integers_into_floats_as_divide_does():
    y = pg.math.divide_no_nan([1, 3], [0, 2])
    assert (y.dtype, y.numpy().tolist()) == (pg.float64, [0, 1.5])
