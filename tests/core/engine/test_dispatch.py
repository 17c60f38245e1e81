"""A call that repeats takes a shortcut, which nothing but its speed may show."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Op, Plugin, PreparedKernel, hookimpl


@pytest.fixture
def attribute_seen(register):
    """`attribute_seen(value)` runs an op with that attribute, and gives what its kernel saw."""
    plugin, seen = Plugin(), []
    op = Op("Note", attrs={"value": None})
    plugin.add_op(op)

    class Kernels:
        @hookimpl
        def plugrad_kernel(self, op):
            def prepare(call):
                return lambda x: seen.append(call.attrs["value"]) or x

            return PreparedKernel(prepare, direct=True) if op.name == "Note" else None

    register(plugin)
    register(Kernels())

    def run(value):
        pg.raw_ops.Note(pg.ones(2), value=value)
        return seen[-1]

    return run


def test_equal_attributes_of_different_kinds_stay_apart(attribute_seen):
    values = [1, 1.0, True, 0.0, -0.0, "1", b"1", None, (), (1,), (True,), ((1,),), pg.int32]
    for value in values * 2:
        assert repr(attribute_seen(value)) == repr(value)


def test_numpy_attributes_with_the_same_bytes_stay_apart(attribute_seen):
    for _ in range(2):
        for value in (np.int32(0), np.float32(0)):
            assert type(attribute_seen(value)) is type(value.item())
        for shape in ((2, 3), (3, 2)):
            assert attribute_seen(np.zeros(shape)).shape == shape


def test_changing_a_list_after_a_call_changes_no_other_call(attribute_seen):
    value = [1, [2]]
    attribute_seen(value)
    value[1].append(3)
    assert attribute_seen(value) == (1, (2, 3))
    assert attribute_seen([1, [2]]) == (1, (2,))


def test_a_hook_sees_calls_that_had_shortcuts_before_it_came(register):
    x, names = pg.ones((4, 2)), []

    def step():
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = pg.concat([x[1:], x[:1]], 0)
        return tape.gradient(y, x)

    class Watcher:
        @hookimpl(wrapper=True)
        def plugrad_execute(self, op):
            names.append(op.name)
            return (yield)

    step()
    register(Watcher())
    for _ in range(3):
        names.clear()
        step()
        assert [names.count(name) for name in ("StridedSlice", "ConcatV2", "SplitV")] == [2, 2, 1]
