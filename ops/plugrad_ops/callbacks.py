"""The op by which a graph calls Python: `callback` takes arrays, and gives arrays of `specs`."""

from typing import Any

from plugrad_core.extend import REQUIRED, Op, Record
from plugrad_ops.define import EVERY_DTYPE, plugin

# Without the trait "exact", which `define` gives, no use of a variable moves across the op.
plugin.add_op(
    Op(
        "EagerPyFunc",
        ["*values"],
        doc="Runs the function of a `py_function`, or asks that function's tape for gradients.",
        attrs={"callback": REQUIRED, "specs": REQUIRED},
        attr_docs={
            "callback": "object: the Python to run.",
            "specs": "tuple: a Spec for each output.",
        },
        dtypes=EVERY_DTYPE,
        own_dtype=["values"],
        infer=lambda *values, callback, specs: list(specs),
        stateful=True,
        on_host=True,
    )
)


@plugin.kernel("EagerPyFunc")
def _call(*arrays: Any, callback: Any, specs: Any) -> Any:
    return callback(*arrays)


@plugin.gradient("EagerPyFunc", reads=["inputs", "outputs"])
def _gradient(op: Record, *upstream: Any) -> Any:
    return op.attrs["callback"].gradient(op, upstream)
