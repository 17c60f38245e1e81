"""Checks that a function of tensors means the same under each transform, and on the primitives."""

import numpy as np

import plugrad as pg


def value_and_gradient(function, x):
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = pg.reduce_sum(pg.sin(y))
    return y, tape.gradient(loss, x)


def assert_transforms_agree(function, array, tolerance=1e-4):
    """It needs `Toy` registered. `function` takes one tensor like `array`, and gives one."""

    def both(x):
        return value_and_gradient(function, x)

    def agree(got, wanted):
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance)

    x, other = pg.constant(array), pg.constant(array * 0.7)
    wanted, second = both(x), both(other)
    traced = pg.function(both, strict=True, jit_compile=False)
    agree([*traced(x), *traced(other)], [*wanted, *second])
    mapped = pg.vectorized_map(both, pg.stack([x, other]), fallback_to_while_loop=False)
    agree(mapped, map(np.stack, zip(wanted, second, strict=True)))
    with pg.autodiff.ForwardAccumulator(x, other) as accumulator:
        loss = pg.reduce_sum(pg.sin(function(x)))
    agree([accumulator.jvp(loss)], [pg.reduce_sum(wanted[1] * other)])
    on_toy = both(x.to("toy:0"))
    assert [each.device for each in on_toy] == ["toy:0"] * 2
    agree(on_toy, wanted)
