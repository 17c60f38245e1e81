"""A Keras 3 backend. Keras imports `keras_plugrad.src` itself when `KERAS_BACKEND=plugrad`."""
