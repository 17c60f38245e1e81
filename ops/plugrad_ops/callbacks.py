"""The ops by which a graph calls Python: `callback` takes arrays, and gives arrays of `specs`."""

from typing import Any

from plugrad_core.extend import REQUIRED, Op
from plugrad_ops.define import EVERY_DTYPE, plugin


def _calling(name: str, doc: str, stateful: bool) -> None:
    # Without the trait "exact", which `define` gives, no use of a variable moves across the op.
    op = Op(
        name,
        ["*values"],
        doc=doc,
        attrs={"callback": REQUIRED, "specs": REQUIRED},
        dtypes=EVERY_DTYPE,
        own_dtype=["values"],
        infer=lambda *values, callback, specs: list(specs),
        samples=lambda s: [],
        stateful=stateful,
        on_host=True,
    )
    plugin.add_op(op)
    plugin.kernel(name)(_call)
    plugin.gradient(name, reads=["inputs", "outputs"])(
        lambda op, *upstream: op.attrs["callback"].gradient(op, upstream)
    )


def _call(*arrays: Any, callback: Any, specs: Any) -> Any:
    return callback(*arrays)


_calling("EagerPyFunc", "Runs the function of a `py_function`.", stateful=True)
_calling("EagerPyFuncGrad", "Asks the tape of a `py_function` for gradients.", stateful=False)
