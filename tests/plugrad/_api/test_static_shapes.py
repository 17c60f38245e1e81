import pytest

import plugrad as pg
from plugrad import broadcast_static_shape, ensure_shape


def test_ensure_shape_hands_on_only_what_fits():
    for shape in ([2], [None], None):
        assert ensure_shape([1, 2], shape).numpy().tolist() == [1, 2]
    for shape in ([3], [None, None], []):
        with pytest.raises(pg.errors.InvalidArgumentError, match="does not fit"):
            ensure_shape([1, 2], shape)


def test_an_unknown_size_broadcasts_to_any_other_but_one():
    assert broadcast_static_shape([2, None, None, 1, 1], [3, 1, 0, 1]) == [2, 3, None, 0, 1]
    assert broadcast_static_shape(None, [1]) is None
    with pytest.raises(pg.errors.InvalidArgumentError, match="do not broadcast"):
        broadcast_static_shape([2], [3])
