"""Python state is found by observing what runs, and what a block changes can be undone."""

import collections
import cProfile
import dataclasses
import os
import pstats
import random
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import plugrad as pg
from plugrad._graph.observing import paused
from plugrad._graph.watching import Watch
from plugrad.errors import TracingWarning

ONE = pg.constant(1.0)

# A program whose `f` gives 2, and a statement after which it gives 3.
PROGRAMS = [
    ("class A:\n def __init__(s, x): s.y = x * k\nf = lambda x: A(x).y", "k = 3"),
    ("class A:\n def __mul__(s, x): return x * k\na = A(); f = lambda x: a * x", "k = 3"),
    ("class A:\n def __getattr__(s, n): return k\na = A(); f = lambda x: x * a.t", "k = 3"),
    ("class A:\n def m(s): return 2\na = A(); f = lambda x: x * a.m()", "A.m = lambda s: 3"),
    ("class A:\n def m(s): return 2\na = A(); f = lambda x: x * a.m()", "a.m = lambda: 3"),
    ("class A:\n p = property(lambda s: 2)\nf = lambda x: x * A().p", "A.p = 3"),
    ("def f(x):\n from settings import k\n return x * k", "k = 3"),
    ("def f(x):\n import settings as s\n return x * s.k", "k = 3"),
    ("c = NS(a=2); f = lambda x: x * getattr(c, 'a')", "c.a = 3"),
    ("c = NS(); f = lambda x: x * getattr(c, 'a', 2)", "c.a = 3"),
    ("c = NS(w0=2); f = lambda x, i=0: x * getattr(c, f'w{i}')", "c.w0 = 3"),
    ("c = NS(a=2); n = ['a']; f = lambda x: x * getattr(c, n[0])", "c.a = 3"),
    ("c = NS(a=2); f = lambda x: x * sum(vars(c).values())", "c.a = 3"),
    ("d = dict(a=1, b=1); f = lambda x: x * sum(d[n] for n in d) * d['a']", "d['b'] = 2"),
    ("d = dict(b=1); f = lambda x: x * d.get('a', 2)", "d['a'] = d.pop('b') + 2"),
    ("d = {}; f = lambda x: x * (2 + ('a' in d))", "d['a'] = 0"),
    ("d = dict(a=dict(b=2)); f = lambda x: x * d['a']['b']", "d['a']['b'] = 3"),
    ("d = collections.UserDict(a=2); f = lambda x: x * d['a']", "d['a'] = 3"),
    ("s = {-1}; f = lambda x: x * (1 - min(s))", "s.clear(); s.add(-2)"),
    ("q = Fraction(2); f = lambda x: x * float(q)", "q = None; q = Fraction(3)"),
    ("b = bytearray([2]); f = lambda x: x * b[0]", "b[0] = 3"),
    ("g = pg.grad(lambda x: x * k); f = lambda x: g(x)", "k = 3"),
    (
        "def make(c):\n pg.RegisterGradient('Sin')(lambda op, g: g * c[0])\n return c\n"
        "c = make([2]); f = lambda x: pg.grad(pg.sin)(x)",
        "c[0] = 3",
    ),
    (
        "class A:\n t = 2\n def m(s): return s.t\n"
        "import functools; get = functools.cache(A); f = lambda x: x * get().m()",
        "get().t = 3",
    ),
]


@pytest.mark.parametrize(("program", "change"), PROGRAMS)
def test_a_change_is_noticed_and_nothing_else_causes_a_trace(
    program, change, monkeypatch, register
):
    module = types.ModuleType("settings")
    monkeypatch.setitem(sys.modules, "settings", module)
    names, runs = vars(module), []
    names.update(pg=pg, k=2, NS=types.SimpleNamespace, collections=collections, Fraction=Fraction)
    exec(program, names)
    f = pg.function(lambda x: (runs.append(1), module.f(x))[1], jit_compile=False, strict=True)
    assert (f(ONE), f(ONE), len(runs)) == (2, 2, 1)
    exec(change, names)
    assert (f(ONE), f(ONE), len(runs)) == (3, 3, 2)


def test_a_small_array_of_another_library_is_watched():
    series = pytest.importorskip("pandas").Series([2.0])
    f = pg.function(lambda: pg.constant(series)[0])
    assert f() == 2
    series.iloc[0] = 3.0
    assert f() == 3


def test_a_number_that_keeps_changing_gives_one_warning():
    rate = 0
    f = pg.function(lambda x: x * rate, jit_compile=False)
    with pytest.warns(TracingWarning, match="6 times since the value of 'rate'") as caught:
        for rate in range(9):
            assert [f(ONE) for _ in range(4)] == [rate] * 4
    assert len(caught) == 1


def test_undo_puts_back_what_a_block_changed_and_leaves_layers_built():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        n: int = 0

    class Gain(pg.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(initializer="ones")

        def call(self, x):
            self.calls += 1
            return x * self.gain

    count, log, table, seen, recent = 0, [0], {"a": 1}, set(), collections.deque([1], 1)
    state, slotted, layer, array = types.SimpleNamespace(), Slotted(), Gain(), np.zeros(1)
    layer.calls = 0

    def body():
        nonlocal count
        count += 1
        log.append(1), seen.add(1), recent.append(2), table.update(a=2, b=3)
        state.last, slotted.n, array[0] = layer(ONE), 1, 1

    with Watch(body) as watch:
        body()
    assert watch.counted
    watch.undo()
    assert (count, log, table, seen, list(recent)) == (0, [0], {"a": 1}, set(), [1])
    assert (vars(state), slotted.n, array[0]) == ({}, 0, 0)
    assert (layer.built, layer.gain, layer.calls) == (True, 1, 0)


class Abandon(BaseException):
    pass


def abandon(name):
    raise Abandon(name)


ITEMS, GENERATOR, RATE = iter([1]), np.random.default_rng(0), 1


def rate():
    return RATE


@pytest.mark.parametrize(
    "draw",
    [
        lambda: next(ITEMS),
        lambda: GENERATOR.random(),
        lambda: random.random(),
        lambda: np.random.rand(),
    ],
)
def test_a_stream_is_announced_before_use_and_the_outer_watch_goes_on(draw, monkeypatch):
    hooks, log = (sys.getprofile(), sys.gettrace()), []

    def body():
        log.append(1)
        log.append(draw())

    with Watch(abandon) as outer:
        with pytest.raises(Abandon), Watch(body, before_stream=abandon) as inner:
            body()
        assert log == [1]
        inner.undo()
        rate()
    assert (log, outer.guard.changed(), (sys.getprofile(), sys.gettrace())) == ([], None, hooks)
    monkeypatch.setitem(globals(), "RATE", 2)
    assert outer.guard.changed() == "RATE"


def test_our_own_random_ops_are_no_stream():
    def body():
        return pg.random.normal([], dtype=np.float32) * 0

    with Watch(body, before_stream=abandon):
        assert body() == 0


def test_ctrl_c_leaves_no_hook():
    def body():
        raise KeyboardInterrupt

    hooks = sys.getprofile(), sys.gettrace()
    with pytest.raises(KeyboardInterrupt):
        pg.function(body)()
    assert (sys.getprofile(), sys.gettrace()) == hooks
    if hasattr(sys, "monitoring"):
        assert "plugrad" not in map(sys.monitoring.get_tool, range(6))


def test_paused_code_and_other_threads_are_not_observed(monkeypatch):
    with ThreadPoolExecutor(1) as pool, Watch(os.getpid) as watch:
        pool.submit(rate).result()
        with paused():
            rate()
    monkeypatch.setitem(globals(), "RATE", 2)
    assert watch.guard.changed() is None


def test_profilers_keep_working(monkeypatch):
    f, g = (pg.function(lambda x: x * rate(), jit_compile=False) for _ in range(2))
    with cProfile.Profile() as profile:
        f(ONE), rate()
    assert [n[0] for key, n in pstats.Stats(profile).stats.items() if key[2] == "rate"] == [2]
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        g(ONE), rate()
    finally:
        sys.setprofile(None)
    monkeypatch.setitem(globals(), "RATE", 2)
    assert (names.count("rate"), f(ONE), g(ONE)) == (2, 2, 2)


def test_a_trace_made_where_hooks_are_silent_is_guarded_all_the_same(monkeypatch):
    f, results = pg.function(lambda x: x * rate(), jit_compile=False), []
    sys.setprofile(lambda *_: results or results.append(f(ONE)))  # As at a debugger's prompt.
    sys.setprofile(None)
    monkeypatch.setitem(globals(), "RATE", 2)
    assert [*results, f(ONE)] == [1, 2]


def test_old_values_go_with_the_watch_and_not_with_its_guard():
    state = types.SimpleNamespace(model=pg.Module())
    gone = weakref.ref(state.model)

    def body():
        state.model = state.model and None

    with Watch(body) as watch:
        body()
    guard = watch.guard
    assert (watch.replaced, gone() is None) == ("state.model", False)
    del watch
    assert (gone(), guard.changed()) == (None, None)
