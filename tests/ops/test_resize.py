import numpy as np
import pytest
from scipy import ndimage

import plugrad as pg
from plugrad.testing import check_gradients
from plugrad_ops.resampling import METHODS, resize_taps

SIZES = [(5, 8), (9, 4), (1, 3), (7, 1), (4, 12), (6, 6), (8, 2)]
each_method = pytest.mark.parametrize("method", METHODS)


def matrix(old, new, method, antialias):
    attrs = {"method": method, "antialias": antialias}
    return pg.raw_ops.Resize(np.eye(old), axes=0, sizes=new, **attrs).numpy()


def spline(x, near, far):
    return np.where(x < 1, np.polyval(near, x), np.where(x < 2, np.polyval(far, x), 0))


FILTERS = {
    "bilinear": lambda x: np.clip(1 - x, 0, 1),
    "bicubic": lambda x: spline(x, [1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]),
    "mitchellcubic": lambda x: spline(x, [21, -36, 0, 16], [-7, 36, -60, 32]),
    "lanczos3": lambda x: np.sinc(x) * np.sinc(x / 3) * (x < 3),
    "lanczos5": lambda x: np.sinc(x) * np.sinc(x / 5) * (x < 5),
    "gaussian": lambda x: np.exp(-0.5 * (x / 0.5) ** 2) * (x < 1.5),
}


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", FILTERS)
def test_a_filter_weighs_pixels_by_their_distance_and_sums_to_one(method, antialias):
    for old, new in SIZES:
        distances = abs(np.arange(old) + 0.5 - (np.arange(new)[:, None] + 0.5) * old / new)
        weights = FILTERS[method](distances / (max(old / new, 1) if antialias else 1))
        tolerance = 1e-3 if method == "bicubic" and not antialias else 2e-6
        wanted = weights / weights.sum(1, keepdims=True)
        np.testing.assert_allclose(matrix(old, new, method, antialias), wanted, atol=tolerance)


@pytest.mark.parametrize(("old", "new"), SIZES)
def test_area_averages_and_nearest_picks_from_a_grid_that_both_sizes_divide(old, new):
    fine = np.eye(old).repeat(2 * new, 0).reshape(new, 2 * old, old)
    np.testing.assert_allclose(matrix(old, new, "area", False), fine.mean(1), atol=1e-15)
    np.testing.assert_array_equal(matrix(old, new, "nearest", False), fine[:, old])


@pytest.mark.parametrize("channels", [1, 40])
def test_three_axes_resize_as_in_scipy(channels):
    x = np.random.default_rng(0).random((2, 3, 5, 4, channels))
    for order, method in enumerate(["nearest", "bilinear"]):
        zoom = (1, 5 / 3, 2 / 5, 7 / 4, 1)
        wanted = ndimage.zoom(x, zoom, order=order, mode="nearest", grid_mode=True)
        got = pg.raw_ops.Resize(x, axes=(-2, 1, 2), sizes=(7, 5, 2), method=method)
        np.testing.assert_allclose(got, wanted, atol=1e-6)


@each_method
def test_the_gradient_is_the_transposed_matrix(method):
    for old, new in [*SIZES, (20, 2)]:
        got = pg.raw_ops.ResizeGrad(np.eye(new), axes=0, sizes=old, method=method)
        np.testing.assert_allclose(got, matrix(old, new, method, False).T, atol=1e-13)


def test_resizing_has_a_third_derivative():
    def bent(x):
        return pg.sin(pg.raw_ops.Resize(x, axes=0, sizes=4, method="bicubic"))

    check_gradients(bent, np.array([0.3, -1.0, 0.8]), order=3)


@each_method
@pytest.mark.parametrize(("old", "new"), [(15, 45), (40, 3), (15, 15)])
def test_an_infinity_reaches_only_what_weighs_it_and_makes_no_nan(method, old, new):
    weights = matrix(old, new, method, False)
    for op, table in [(pg.raw_ops.Resize, weights), (pg.raw_ops.ResizeGrad, weights.T)]:
        spikes = np.diag(np.full(table.shape[1], np.inf))
        got = op(spikes, axes=0, sizes=len(table), method=method)
        np.testing.assert_array_equal(got, np.select([table > 0, table < 0], [np.inf, -np.inf]))


def test_a_table_grows_with_the_taps_and_not_with_the_other_size():
    assert resize_taps(5000, 7001, "bilinear", False).indices.shape == (2, 7001)
    assert resize_taps(5000, 10000, "bilinear", False, True).indices.shape == (4, 5000)
