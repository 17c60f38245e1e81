"""The engine differentiates by itself, given a resolver and a value class."""

TOY = """
import sys

import numpy as np

from plugrad_core.engine import dispatch, environment
from plugrad_core.engine.tape import Tape
from plugrad_core.types import dtypes
from plugrad_core.types.devices import Device
from plugrad_core.types.ops import Gradient, Op, Rule
from plugrad_core.types.values import Value

times = lambda x, y: dispatch.binary("Times", x, y)
KERNELS = {"Times": np.multiply, "AddV2": np.add}  # The engine sums gradients with AddV2.
RULES = {
    "Times": lambda op, g: (times(g, op.inputs[1]), times(g, op.inputs[0])),
    "AddV2": lambda op, g: (g, g),
}


class Toy(Device):
    name, hooked = "toy", False
    upload = download = staticmethod(np.array)
    definitions = host = default_device = lambda self: self
    is_current = lambda self: True
    op = lambda self, name: Op(name, ["x", "y"], family="elementwise")
    plugin_of = lambda self, name: "toy"
    gradient = lambda self, name: Gradient.of(Rule(RULES[name]), "toy")
    kernels = lambda self, op, device, dtypes: [("toy", KERNELS[op.name])]


toy = Toy()
environment.install(toy, Value)
x = Value._scalar(3, dtypes.float32, toy)
with Tape() as outer:
    outer._watch(x)
    with Tape() as inner:
        inner._watch(x)
        y = dispatch.binary("AddV2", times(times(x, x), x), x)
    (first,) = inner._backward([y], [None], [x])
(second,) = outer._backward([first], [None], [x])
print(*(float(each._read(False)) for each in (y, first, second)))
others = ("pluggy", "plugrad.", "plugrad_core.host", "plugrad_core.frontend", "plugrad_ops")
assert not [name for name in sys.modules if name.startswith(others)]
"""


def test_two_toy_ops_differentiate_twice_without_pluggy_or_the_frontend(run_python):
    assert run_python(TOY).stdout.split() == ["30.0", "28.0", "18.0"]
