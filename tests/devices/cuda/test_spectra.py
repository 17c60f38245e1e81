import numpy as np
import pytest

import plugrad as pg
from plugrad_core.extend import raw_ops as raw

FOURIER = [
    ("ComplexFFT", {}),
    ("ComplexFFT", {"inverse": True}),
    ("RealFFT", {}),
    ("InverseRealFFT", {"length": 8}),
    ("InverseRealFFT", {"length": 9}),
]
CALLS = [
    (name, {**attrs, "rank": rank, "adjoint": adjoint})
    for name, attrs in FOURIER
    for rank, adjoint in [(1, False), (1, True), (2, False), (3, True)]
] + [("DCT", {"type": type, "orthonormal": type == 3}) for type in (2, 3)]


@pytest.mark.parametrize(("name", "attrs"), CALLS, ids=str)
def test_transforms_of_any_view_agree_with_the_cpus_and_spare_their_input(cupy, name, attrs):
    real, imag = np.random.default_rng(0).normal(size=(2, 3, 3, 3, 5)).astype("float32")
    array, op = real if name in ("RealFFT", "DCT") else real + 1j * imag, getattr(raw, name)
    x = pg.constant(array).to("cuda:1")
    for key in [..., 1, np.s_[::-1, :2], np.s_[:0]]:  # The second starts at an odd element.
        y, expected = op(x[key], **attrs), op(array[key], **attrs)
        assert y.device == "cuda:1" and y.dtype is expected.dtype
        np.testing.assert_allclose(y.numpy(), expected.numpy(), atol=1e-5, equal_nan=False)
    assert (x.numpy() == array).all()


@pytest.mark.parametrize("type", [1, 4])
def test_the_cosine_transforms_that_cupy_lacks_run_on_the_host(cupy, type):
    x = pg.constant([1.0, 2.0, 4.0])
    assert (pg.signal.dct(x.to("cuda:1"), type).numpy() == pg.signal.dct(x, type).numpy()).all()
