"""Seeded programs of views, reductions, products, windows and loops, with their gradients."""

import math

import numpy as np

import plugrad as pg

raw = pg.raw_ops


def _like(rng, x, y):
    """Elements of `y` in the shape of `x`, or in one that broadcasts to it."""
    if y.shape == x.shape:
        return y
    shape = [size if rng.random() < 0.7 else 1 for size in x.shape]
    flat, count = pg.reshape(y, [-1]), math.prod(shape)
    return pg.reshape(pg.tile(flat, [-(-count // flat.shape[0])])[:count], shape)


def _axis(rng, x):
    return int(rng.integers(x.ndim))


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _elementwise(rng, x, y):
    y = _like(rng, x, y)
    formulas = [
        lambda: x + y,
        lambda: pg.tanh(x * y),
        lambda: pg.where(x > y + 0.1234, pg.sin(x), y * 0.5),
        lambda: (x - y) / (1 + y**2),
    ]
    return _pick(rng, *formulas)()


def _slice(rng, x, y):
    def key(size):
        start = int(rng.integers(size // 3 + 1))
        return _pick(
            rng,
            *[slice(None)] * 3,
            slice(start, None, _pick(rng, 1, 2, 3)),
            np.s_[::-1],
            np.s_[: size - start],
        )

    return x[tuple(map(key, x.shape))]


def _reshape(rng, x, y):
    shape, rest = [], math.prod(x.shape)
    for _ in range(rng.integers(3)):
        shape.append(_pick(rng, *(n for n in range(1, 33) if not rest % n)))
        rest //= shape[-1]
    return pg.reshape(x, rng.permutation([*shape, rest]).tolist())


def _join(rng, x, y):
    axis = _axis(rng, x)
    joins = [
        lambda: pg.concat([x, x * _like(rng, x, y)], axis),
        lambda: pg.roll(x, 1, axis) + pg.roll(x, -2, _axis(rng, x)),
        lambda: pg.pad(x, rng.integers(3, size=(x.ndim, 2)).tolist()),
        lambda: pg.stack([x, -x], axis) if x.ndim < 4 else x,
    ]
    return _pick(rng, *joins)()


def _reduce(rng, x, y):
    axes = sorted({_axis(rng, x), _axis(rng, x)})
    total = _pick(rng, pg.reduce_mean, pg.reduce_mean, pg.reduce_max, pg.reduce_min)
    return _pick(
        rng,
        lambda: total(x, axes, keepdims=True),
        lambda: x - total(x, axes, keepdims=True),
        lambda: pg.nn.softmax(x, axes[0]) * x.shape[axes[0]] ** 0.5,
    )()


def _matmul(rng, x, y):
    x = x if x.ndim > 1 else x[None]
    if rng.random() < 0.4 and x.shape[-1] < 200:
        return pg.matmul(x, pg.sin(x), transpose_a=True) / x.shape[-2]
    weights = pg.broadcast_to(0.0 * pg.reduce_sum(y), [x.shape[-1], _pick(rng, 1, 5, 16, 37, 70)])
    return x @ (weights + _like(rng, weights, y)) / x.shape[-1]


def _window(rng, x, y):
    channels = _pick(rng, *(n for n in range(1, 25) if not math.prod(x.shape) % n))
    places = math.prod(x.shape) // channels
    across = _pick(rng, *(n for n in range(1, 40) if not places % n))
    batch = _pick(rng, *(n for n in range(1, 5) if not places // across % n))
    x = pg.reshape(x, [batch, -1, across, channels])
    size, strides = (rng.integers(1, 4, size=2).tolist() for _ in range(2))
    if rng.random() < 0.3:
        pool = _pick(rng, raw.MaxPool, raw.AvgPool)
        return pool(x, ksize=size, strides=strides, padding="SAME")
    groups = _pick(rng, 1, *(n for n in range(1, 25) if not channels % n))
    shape = [*size, channels // groups, groups * _pick(rng, 1, 2, 5)]
    filter = pg.broadcast_to(_like(rng, pg.zeros(shape, x.dtype), y), shape) / math.prod(shape[:3])
    dilations = rng.integers(1, 3, size=2).tolist()
    padding = _pick(rng, "SAME", [[4, 1], [0, 4]])
    return raw.Conv2D(x, filter, strides=strides, dilations=dilations, padding=padding)


def _gather(rng, x, y):
    axis = _axis(rng, x)
    return pg.gather(x, rng.integers(x.shape[axis], size=min(x.shape[axis], 9)), axis=axis)


def _control(rng, x, y):
    y = pg.broadcast_to(_like(rng, x, y), x.shape)
    return _pick(
        rng,
        lambda: pg.scan(lambda a, row: pg.tanh(a + row), x[:7], y[0], reverse=bool(x.ndim % 2)),
        lambda: pg.cond(pg.reduce_mean(y) > 0.01, lambda: x * y, lambda: x[::-1]),
        lambda: pg.while_loop(
            lambda i, a, b: i < 3, lambda i, a, b: (i + 1, b, pg.sin(a)), (0, x, y)
        )[1],
    )()


STEPS = [_elementwise] * 3 + [_slice, _reshape, _join, _reduce] * 2
STEPS += [_matmul, _window, _gather, _control]
STEPS += [lambda rng, x, y: pg.transpose(x, rng.permutation(x.ndim).tolist())]


def results(seed, elements, wrap=lambda step: step):
    """Of two calls with about so many `elements`. The second has inputs with other strides."""
    start = np.random.default_rng(seed)
    shape = [_pick(start, 1, 2, 3, 8, 13, 24) for _ in range(start.integers(3))]
    shape = start.permutation([*shape, max(elements // math.prod(shape), 1)]).tolist()

    @wrap
    def step(*inputs):
        rng, values = np.random.default_rng(seed), [*inputs]
        with pg.GradientTape() as tape:
            tape.watch(inputs)
            for _ in range(rng.integers(2, 9)):
                made = _pick(rng, *STEPS)(rng, _pick(rng, *values[-2:]), _pick(rng, *values))
                values += [made] * (math.prod(made.shape) <= 8 * elements)
            loss = sum(pg.reduce_sum(pg.sin(each)) for each in values[-2:])
        return [values[-1], *tape.gradient(loss, inputs, unconnected_gradients="zero")]

    x, y = (pg.constant(start.normal(size=shape)) for _ in range(2))
    calls = [
        (x, y),
        (x, y),
        (x[::-1], pg.transpose(pg.constant(np.ascontiguousarray(y.numpy().T)))),
    ]
    return [each.numpy() for call in calls for each in step(*call)]


def check(seed, elements, device, reference):
    """The compiled program on `device` agrees with eager ops on `reference`."""
    with pg.device(reference):
        wanted = results(seed, elements)
    with pg.device(device):
        got = results(seed, elements, lambda step: pg.function(step, strict=True))
    for ours, theirs in zip(got, wanted, strict=True):
        margin = 1e-9 * max(np.abs(theirs).max(), 1)
        np.testing.assert_allclose(ours, theirs, 1e-7, margin, err_msg=f"seed {seed}", strict=True)
