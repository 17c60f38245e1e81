"""What cuBLAS is handed."""

import numpy as np
import pytest

import plugrad as pg
from support.cupy_stand_in import calls, raw, routines

pytestmark = pytest.mark.usefixtures("cupy")


def launches(a_shape, b_shape, dtype, flip_a=False, flip_b=False):
    """Of one product, whose value is checked."""
    rng, kind = np.random.default_rng(0), pg.as_dtype(dtype).dtype
    a, b = (rng.integers(-3, 4, shape).astype(kind) for shape in (a_shape, b_shape))
    x, y = pg.constant(a).to("cuda:1"), pg.constant(b).to("cuda:1")
    with calls() as made:
        product = pg.matmul(x, y, flip_a, flip_b)
    wanted = (a.mT if flip_a else a).astype(float) @ (b.mT if flip_b else b).astype(float)
    np.testing.assert_array_equal(product.numpy(), wanted.astype(kind), strict=True)
    return [detail for kind, detail in made if kind == "launch"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    ("a", "b", "flips", "rows"),
    [
        ((3, 4), (4, 5), (), 3),
        ((1, 1, 4, 3), (1, 5, 4), (True, True), 3),
        ((2, 3, 4), (1, 1, 5, 4), (False, True), 6),
        ((4, 3), (1, 4, 5), (True,), 3),
    ],
)
def test_one_group_is_one_product_of_matrices_with_no_copy_or_cast(dtype, a, b, flips, rows):
    assert launches(a, b, dtype, *flips) == [("matmul", dtype, (rows, 4), (4, 5))]


@pytest.mark.parametrize("b", [(2, 4, 5), (4, 5)])
def test_batches_in_half_precision_are_widened(b):
    assert ("matmul", "float32", (2, 3, 4), b) in launches((2, 4, 3), b, "bfloat16", True)


def test_bfloat16_is_widened_on_a_gpu_whose_cublas_lacks_it(monkeypatch):
    monkeypatch.setitem(routines.STATED, "major", 7)
    assert ("matmul", "float32", (3, 4), (4, 5)) in launches((3, 4), (4, 5), "bfloat16")


def test_a_single_result_is_summed_in_float32():
    with pg.device("cuda:1"):
        row, column = pg.constant([[300, 300]], "float16"), pg.constant([[300], [-300]], "float16")
        assert (row @ column).numpy() == 0


@pytest.mark.parametrize(("size", "wanted"), [(16, 0), (128, 1)])
def test_a_function_leaves_only_large_products_to_cublas(cupy, monkeypatch, size, wanted):
    monkeypatch.setattr(cupy, "RawKernel", raw.CountedKernel)
    f, x = pg.function(lambda x: -(x @ x) + x), pg.ones([size, size]).to("cuda:1")
    f(x)
    with calls() as made:
        f(x)
    assert made.count(("launch", ("matmul", "float32", (size, size), (size, size)))) == wanted
