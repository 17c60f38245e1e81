"""`print` and the assertions: their text, and that they act wherever ops run."""

import collections
import contextlib
import io
import sys

import numpy as np
import pytest

import plugrad as pg
from plugrad import debugging
from plugrad.errors import InvalidArgumentError, PlugradError
from plugrad_core.host import placement, registry
from support import cupy_stand_in
from support.requirements import need
from support.toy_device import Toy

Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture(params=["cpu", "opencl:0", "cuda:1", "toy:0"])
def device(request, register, monkeypatch):
    register(Toy())
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    with cupy_stand_in.installed() if "cuda" in request.param else contextlib.nullcontext():
        need(request.param in pg.devices(), request.param)
        yield request.param


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: pg.print(), "\n"),
        (lambda: pg.print("a", 1.0, None, sep="|", end="."), "a|1.0|None."),
        (lambda: pg.print("{} {0} %s \0 \\", pg.constant(1)), "{} {0} %s \0 \\ 1\n"),
        (lambda: pg.print(pg.range(10)), "[0 1 2 ... 7 8 9]\n"),
        (lambda: pg.print(pg.range(6)), "[0 1 2 3 4 5]\n"),
        (lambda: pg.print(pg.range(7), summarize=-1), "[0 1 2 3 4 5 6]\n"),
        (lambda: pg.print(pg.range(7), summarize=0), "[...]\n"),
        (lambda: pg.print(pg.eye(3), summarize=1), "[[1 ... 0]\n ...\n [0 ... 1]]\n"),
        (lambda: pg.print(pg.ones([2, 2, 1])), "[[[1]\n  [1]]\n\n [[1]\n  [1]]]\n"),
        (lambda: pg.print(pg.zeros([0, 2]), pg.constant([True])), "[] [True]\n"),
        (lambda: pg.print(pg.constant([0.1, -0.0, np.nan, 1e20])), "[0.1 -0 nan 1e+20]\n"),
        (lambda: pg.print(pg.constant(1.5, pg.bfloat16), pg.Variable(10.0)), "1.5 10\n"),
        (lambda: pg.print(pg.constant("é 1.0"), pg.constant(["a", "b"])), 'é 1.0 ["a" "b"]\n'),
        (
            lambda: pg.print({"z": pg.constant(1), "a": [Pair(pg.Variable([2]), "x"), None]}),
            "{'z': 1, 'a': [Pair(first=[2], second='x'), None]}\n",
        ),
    ],
)
def test_print_writes_this_text_to_stderr(call, text, capsys):
    traced = pg.function(call, strict=True) if "Variable" not in call.__code__.co_names else call
    assert [call(), traced(), traced()] == [None] * 3
    assert capsys.readouterr() == ("", text * 3)


def test_a_replay_writes_to_the_present_stream_or_appends_to_a_file(tmp_path):
    path, stdout, traces = tmp_path / "log", sys.stdout, []

    @pg.function(strict=True)
    def f(x):
        traces.append(1)
        pg.print(x, output_stream=stdout)
        pg.print(x, output_stream=f"file://{path}")

    f(pg.constant(1))
    with contextlib.redirect_stdout(io.StringIO()) as caught:
        f(pg.constant(2))
    assert (caught.getvalue(), path.read_text(), traces) == ("2\n", "1\n2\n", [1])


def test_each_replay_acts_in_order_among_assignments(device, capsys):
    with pg.device(device):
        total, x = pg.Variable(0.0), pg.constant(2.0)

    @pg.function(strict=True)
    def step(x):
        pg.print(total)
        total.assign_add(x * x + 1)
        for _ in range(2):
            pg.print(total, end=" ")
        debugging.assert_less(total, 12.0)
        pg.print("passed")

    step(x), step(x)
    with pytest.raises(InvalidArgumentError, match=r"x < y does not hold:\s+x = 15\s+y = 12"):
        step(x)
    assert capsys.readouterr().err == "0\n5 5 passed\n5\n10 10 passed\n10\n15 15 "
    assert total == 10  # A replay that fails changes no variable.


def test_tensors_of_several_devices_and_strings_may_be_shown_together(device, capsys):
    here, there, word = pg.constant(1), pg.constant(2).to(device), pg.constant("so")
    pg.print(here, there, word)
    assert capsys.readouterr().err == "1 2 so\n"
    for condition in (here > 1, there > 2, False):
        with pytest.raises(InvalidArgumentError, match="failed: 1 2 so\n"):
            pg.Assert(condition, [here, there, word])


CHECKS = [
    (lambda x: pg.Assert(x[1] > 0, ["mine", {"x": x}]), -2, r"failed: mine {'x': \[1 -2\]}"),
    (lambda x: pg.assert_equal(x, 1, "mine"), 3, r"mine: x == y .* 1 of 2 .*\[1\]:.*\[3\].*\[1\]"),
    (lambda x: debugging.assert_greater(x, 0.5, "mine"), 0.5, r"mine: x > y .*x = \[0.5\]"),
    (lambda x: debugging.assert_less(x, [2, 3], "mine"), 3, r"mine: x < y .*y = \[3\]"),
    (lambda x: debugging.assert_near(x, 1 + 1e-6, message="mine"), 1.0001, r"mine: .*\[1.0001\]"),
    (lambda x: debugging.assert_near(x, 2, 0.5, 0.25), 3.25, r"tolerance = \[1.25\]"),
    (lambda x: debugging.assert_positive(x, "mine"), 0, r"mine: x > 0 .*x = \[0\]"),
    (lambda x: debugging.assert_non_negative(x - 1, "mine"), np.nan, r"mine: x >= 0 .*\[nan\]"),
    (lambda x: debugging.assert_all_finite(x, "mine"), np.inf, r"mine: is_finite.*\[inf\]"),
    (lambda x: debugging.assert_rank(x, pg.cast(x[1], pg.int32), "mine"), 2, r"mine: .*k 2.*\(2,"),
]


@pytest.mark.parametrize(("check", "bad", "text"), CHECKS)
def test_a_failure_has_the_message_the_values_and_the_line(device, check, bad, text):
    passing, failing = (pg.constant([1.0, last]).to(device) for last in (1, bad))
    traced = pg.function(lambda x: [check(x), None][1], strict=True)
    for f in (check, traced):
        f(passing), f(passing)
        with pytest.raises(InvalidArgumentError, match=f"(?s){text}") as caught:
            f(failing)
        assert str(caught.value).endswith(f"{__file__}:{check.__code__.co_firstlineno}.")


@pytest.mark.parametrize(
    ("summarize", "text"),
    [
        (None, "at [0, 1], [1, 0], [1, 1], ...:\n  x = [1 2 3 ...]\n  y = [0 0 0 ...]"),
        (-1, "[2, 0], [2, 1]:\n  x = [1 2 3 4 5]"),
    ],
)
def test_summarize_limits_the_failing_elements_shown(summarize, text):
    with pytest.raises(InvalidArgumentError, match="in 5 of 6 elements") as caught:
        pg.assert_equal(np.arange(6).reshape(3, 2), 0, summarize=summarize)
    assert text in str(caught.value)


def test_python_values_strings_and_empty_tensors_are_checked():
    pg.Assert(True, []), pg.Assert(pg.constant([True]), "one"), pg.assert_equal("a", "a")
    debugging.assert_positive([]), debugging.assert_rank([[1]], 2)
    with pytest.raises(InvalidArgumentError, match=r'why: x == y .*\n  x = "a"\n  y = "b"'):
        pg.assert_equal("a", "b", pg.constant("why"))
    with pytest.raises(InvalidArgumentError, match=r"rank 1, and its shape is \(\)"):
        debugging.assert_rank(3.0, 1)


def test_a_passing_assertion_downloads_one_bool(device, monkeypatch):
    x, target, shapes = pg.ones([50]).to(device), placement.find_device(device), []
    download = target.download

    def noting(buffer):
        shapes.append((array := download(buffer)).shape)
        return array

    monkeypatch.setattr(target, "download", noting)
    f = pg.function(lambda x: (pg.assert_equal(x, x * x), pg.Assert(True, ["x", x])), strict=True)
    f(x), f(x)
    assert shapes == [()] * 4


def cube(x):
    pg.print("x", x)
    debugging.assert_near(x, 2.0, atol=1.5)
    return debugging.assert_all_finite(x * x, "square") * x


def test_tapes_and_forward_mode_see_each_effect_once(capsys):
    x = pg.constant(2.0)
    with pg.autodiff.ForwardAccumulator(x, 1.0) as accumulator, pg.GradientTape(True) as tape:
        tape.watch(x)
        y = cube(x)
    assert (tape.gradient(y, x), accumulator.jvp(y)) == (12, 12)
    assert "Mul" in tape.to_dot()
    assert tape.explain(y, x)
    assert pg.grad(pg.recompute_grad(cube))(x) == 12
    second = pg.function(pg.grad(pg.grad(cube)), strict=True)
    assert (second(x), second(x + 1)) == (12, 18)
    assert capsys.readouterr().err == "x 2\n" * 3 + "x 3\n"


def test_vectorized_map_shows_each_example_and_the_first_that_fails(device, capsys):
    f = pg.function(lambda xs: pg.vectorized_map(pg.grad(cube), xs, warn=False), strict=True)
    for _ in range(2):
        assert f(pg.constant([1.0, 2.0, 3.0]).to(device)).numpy().tolist() == [3, 12, 27]
        assert capsys.readouterr().err == "x 1\nx 2\nx 3\n"
    with pytest.raises(InvalidArgumentError, match="x = 7\n"):
        f(pg.constant([1.0, 7.0, 9.0]).to(device))


def test_the_batch_functions_do_what_a_loop_would(device, capsys):
    show, check = (registry.current().op(name).batch for name in ("Print", "Assert"))
    rows, shared = pg.constant([[1, 2], [3, 4], [5, 6]]).to(device), pg.constant(9).to(device)
    assert show([rows, shared], [True, False], pieces=("", " ", ";")) == []
    assert capsys.readouterr().err == "[1 2] 9;[3 4] 9;[5 6] 9;"
    for condition, has in [(rows[:, 0] > 0, True), (shared > 0, False)]:
        assert check([condition, rows], [has, True]) == []
    assert show([rows[:0]], [True]) == check([shared < 0, rows[:0]], [False, True]) == []
    with pytest.raises(InvalidArgumentError, match=r"^\[3 4\] 9"):
        check([rows[:, 0] < 3, rows, shared], [True, True, False])


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: pg.print(1, output_stream=io.StringIO()), "must be sys.stdout.*StringIO"),
        (lambda: pg.print(1, summarize=-2), "summarize"),
        (lambda: pg.print(1, summarize=1.5), "summarize"),
        (lambda: pg.print(1, sep=None), "sep and end"),
        (lambda: pg.Assert(pg.ones(2) > 0, []), "reduce_all"),
        (lambda: pg.Assert(pg.constant(1.0), []), "bool, not float32"),
        (lambda: pg.assert_equal(pg.ones(2), pg.ones(3)), "broadcast"),
        (lambda: pg.assert_equal(pg.ones(2), pg.range(2)), "differ"),
        (lambda: pg.assert_equal(1, 1, [1]), "message must be a string"),
        (lambda: debugging.assert_near(1, 1), "floats"),
        (lambda: debugging.assert_all_finite(1, ""), "floats"),
        (lambda: debugging.assert_rank(1, pg.range(2)), "one integer"),
        (lambda: debugging.assert_rank(1, 0.5), "rank"),
        (lambda: pg.raw_ops.Print(pg.ones(1), pieces=("",)), "2 strings"),
        (lambda: pg.raw_ops.Assert(True, pg.ones(1), mask=0), "bools"),
    ],
)
def test_bad_arguments_are_refused(call, problem):
    with pytest.raises(PlugradError, match=problem):
        call()


def test_importing_all_names_keeps_pythons_print():
    names = {}
    exec("from plugrad import *", names)
    assert "Assert" in names
    assert "print" not in names
    assert "print" in dir(pg)
