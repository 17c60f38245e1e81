import pytest

import plugrad as pg


@pytest.mark.parametrize(
    ("module", "name"),
    [(pg.keras.layers, "LSTM"), (pg.layers, "Conv3D"), (pg.keras, "Input"), (pg.keras, "losses")],
)
def test_what_keras_lacks_points_to_its_backend(module, name):
    with pytest.raises(AttributeError, match=r"Keras 3.*KERAS_BACKEND=plugrad"):
        getattr(module, name)


@pytest.mark.parametrize(
    ("name", "meant"),
    [("Dens", "Dense"), ("dense", "Dense"), ("Conv2d", "Conv2D"), ("Adam", "optimizers.Adam")],
)
def test_a_misspelled_layer_gets_a_suggestion(name, meant):
    with pytest.raises(AttributeError, match=meant):
        getattr(pg.layers, name)
