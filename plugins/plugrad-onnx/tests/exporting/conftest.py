import numpy as np
import onnx
import onnxruntime
import plugrad_onnx
import pytest

import plugrad as pg


class Exported:
    """A function, its ONNX model, and onnxruntime's session for that."""

    def __init__(self, function, signature, path):
        plugrad_onnx.export(function, signature, path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.function, self.model = function, onnx.load(path)
        self.session = onnxruntime.InferenceSession(path, options)
        self.op_types = {node.op_type for node in self.model.graph.node}

    def __call__(self, *arrays, **overrides):
        names = [x.name for x in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, arrays, strict=True)) | overrides)

    def check(self, *arrays, tolerance=2e-5):
        """A tuple stands for random floats of that shape."""
        rng = np.random.default_rng(0)
        arrays = [
            rng.normal(size=x).astype("f4") if type(x) is tuple else np.asarray(x) for x in arrays
        ]
        wanted = pg.nest.flatten(self.function(*map(pg.constant, arrays)))
        for found, y in zip(self(*arrays), wanted, strict=True):
            y = np.asarray(pg.convert_to_tensor(y))
            np.testing.assert_allclose(found, y, tolerance, tolerance, strict=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def exported(path):
    """A list in the signature is the shape of a float32 input."""

    def make(function, *specs):
        return Exported(function, [pg.TensorSpec(x) if type(x) is list else x for x in specs], path)

    return make
