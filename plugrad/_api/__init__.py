"""TensorFlow's functions, nests and `Module`, over the ops."""
