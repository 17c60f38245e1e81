"""The generated suite, in this process."""

import os
import sys
from functools import partial
from itertools import product

import numpy as np
import pytest

import plugrad as pg
from plugrad._bench.suite import arguments, functions, selection
from plugrad._bench.suite.cases import Case, parse
from plugrad.benchmarks import suite
from plugrad.extend import PRIMITIVES, Plugin, Sample, Spec
from plugrad_core.host import placement, registry
from plugrad_core.host.loading import BUILT_IN
from plugrad_core.types import signature
from support.requirements import need_module
from support.toy_device import Toy


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    """A benchmark has a process to itself, and sets variables there."""
    need_module("asv_runner")
    monkeypatch.setattr("os.environ", dict(os.environ))


@pytest.fixture
def plugin(register):
    return register(Plugin(), "mine")


@pytest.fixture
def devices(register):
    return [placement.host(), register(Toy(), "toy").devices[0]]


@pytest.fixture
def _no_kernels(monkeypatch):
    """Listing them asks every plugin about every op."""
    monkeypatch.setattr(selection, "_default_kernels", lambda device, dtypes: [])


def _without_function(find, name):
    if name == "function":
        raise AttributeError(name)
    return find(name)


def call_once(case):
    function = functions.benchmark(case)
    function.setup()
    return function()


def seconds(case):
    function = functions.benchmark(case)
    function.setup()
    start = function.timer()
    function()
    return function.timer() - start


@pytest.mark.parametrize(
    "case",
    [
        Case("My-Chip_2:10", "Soft_ramp", "backward", "large", "bfloat16", on_host=True),
        Case("cpu", "mlp", "function_first_call", "small"),
        Case("cpu", "mlp", "eager", "large", measure="peakmem"),
    ],
)
def test_a_name_says_all_of_its_case_and_suits_asv(case):
    assert parse(case.name) == case and not set("-:") & set(case.name)


@pytest.mark.usefixtures("_no_kernels")
def test_a_new_op_and_a_new_device_are_in_the_default_selection(plugin, devices):
    plugin.formula_op("Twice", family="elementwise")(lambda x: x + x)
    cases = selection.select(devices, full=False)
    for device in ("cpu", "toy:0"):
        assert Case(device, "Twice", "backward", "large") in cases
        assert Case(device, "Tanh", "forward", "small") in cases
        assert Case(device, "mlp", "function", "small") in cases
    assert "Cosh" not in {case.subject for case in cases}
    assert Case("cpu", "Cosh", "forward", "large") in selection.select(
        devices, full=False, also={"Cosh", "word"}
    )


@pytest.mark.usefixtures("_no_kernels")
def test_many_plugins_fill_the_default_selection_but_none_is_left_out(plugin, devices):
    names = {f"Op{number}" for number in range(60)}
    for name in names:
        plugin.formula_op(name, family="elementwise")(lambda x: x + x)
    cases = selection.select(devices, full=False)
    assert sum(case.subject in names for case in cases) < 200
    assert names | {"Tanh", "mlp"} <= {case.subject for case in cases}


def test_a_plugins_suite_has_its_ops_kernels_and_devices_alone(plugin, devices, monkeypatch):
    monkeypatch.setattr(placement, "all_devices", lambda: devices)
    plugin.formula_op("Twice", family="elementwise")(lambda x: x + x)
    plugin.kernel("Cosh")(np.cosh)
    found = {(case.subject, case.device) for case in map(parse, suite("mine"))}
    assert found == {("Twice", "cpu"), ("Twice", "toy:0"), ("Cosh", "cpu")}
    assert {parse(name).device for name in suite("toy")} == {"toy:0"}
    with pytest.raises(LookupError, match="'mien'"):
        suite("mien")


def test_listing_runs_no_kernel(plugin):
    plugin.kernel("Tanh")(lambda x: sys.exit("a kernel ran"))
    assert Case("cpu", "Tanh", "forward", "large") in selection.select(
        [placement.host()], full=False
    )


def test_every_small_case_of_the_built_in_ops_runs(capsys):
    found, measured = registry.current(), set()
    for case in selection.select([placement.host()], full=True):
        is_op = case.phase in ("forward", "backward")
        if is_op and case.size == "small" and found.owner(case.subject).tier == BUILT_IN:
            try:
                with functions._on_device(case):
                    functions.work.prepare(case).run()
                measured.add((case.subject, case.phase))
            except NotImplementedError:
                assert case.phase == "backward"
    assert len(measured) > 200 and {("AddN", "backward"), ("Less", "forward")} <= measured


@pytest.mark.parametrize(
    "case",
    [
        Case("toy:0", "overhead", "dispatch", "small"),
        Case("toy:0", "overhead", "tape", "small"),
        Case("toy:0", "transfer", "download", "small"),
        Case("toy:0", "chain", "eager", "small"),
        Case("toy:0", "mlp", "function", "small"),
    ],
    ids=str,
)
def test_the_other_cases_run_on_a_device_of_primitives(case, devices):
    assert seconds(case) > 0


def test_a_timing_waits_for_the_device_and_leaves_out_compilation(plugin, devices, monkeypatch):
    clock, queue, compiled = [0.0], [], []

    def launch(x):
        clock[0] += 0 if compiled else 100.0
        compiled.append(True)
        queue.append(1e-4)
        return x

    def drain():
        clock[0] += sum(queue)
        queue.clear()

    plugin.kernel("Tanh", "toy")(launch)
    monkeypatch.setattr(devices[1], "synchronize", drain)
    monkeypatch.setattr(functions, "perf_counter", lambda: clock[0])
    assert seconds(Case("toy:0", "Tanh", "forward", "small")) == pytest.approx(1e-4)
    assert devices[1].downloads == 0


def test_a_fallback_never_passes_as_the_devices_time(plugin, devices):
    cbrt = plugin.numpy_op("Root")(np.cbrt)
    plugin.formula_op("Hidden", family="elementwise")(lambda x: cbrt(x) + x)
    cases = selection.select(devices, ["Root"], full=False)
    assert {(case.device, case.on_host) for case in cases} == {("cpu", False), ("toy:0", True)}
    with pytest.raises(NotImplementedError, match="falls back"):
        call_once(Case("toy:0", "Hidden", "forward", "small"))
    assert seconds(Case("toy:0", "Hidden", "forward", "large", on_host=True)) > 0
    with pytest.raises(NotImplementedError, match="does not fall back"):
        call_once(Case("toy:0", "Exp", "forward", "small", on_host=True))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("absent:0", "Tanh", "forward", "small"), "No device"),
        (Case("cpu", "Absent", "forward", "small"), "no op Absent"),
        (Case("cpu", "Floor", "backward", "small"), "no gradient"),
        (Case("cpu", "mlp", "function", "small"), "no `function`"),
    ],
)
def test_what_a_commit_lacks_is_skipped(case, words, monkeypatch):
    monkeypatch.delattr(pg, "function")
    monkeypatch.setattr(pg, "__getattr__", partial(_without_function, pg.__getattr__))
    monkeypatch.setattr(sys, "argv", ["benchmark.py", "run", "benchmarks", case.name])
    with pytest.raises(NotImplementedError, match=words):
        suite()[case.name].setup()


def test_an_op_that_cannot_run_fails_and_is_not_skipped(plugin):
    plugin.add_op(pg.extend.Op("Hollow"))
    plugin.add_op(pg.extend.Op("Broken", samples=lambda sampler: 1 / 0))
    cases = selection.select([placement.host()], ["Hollow", "Broken"], full=False)
    with pytest.raises(RuntimeError, match="no kernel") as caught:
        call_once(cases[0])
    assert not isinstance(caught.value, NotImplementedError)
    with pytest.raises(ZeroDivisionError):
        call_once(cases[-1])


def test_samples_that_grow_quickly_are_drawn_smaller_and_change_the_version(plugin):
    case, versions = Case("cpu", "Mine", "forward", "large"), set()
    for rank, side in [(2, 1024), (4, 32)]:
        op = pg.extend.Op("Mine", samples=lambda s, rank=rank: [Sample(s.values(*[s.m] * rank))])
        assert arguments.side_for(plugin.add_op(op), "float32", "large") == side
        versions.add(selection.version(case))
    assert len(versions) == 2


def test_unchanged_work_keeps_the_version_that_stored_results_have():
    stored = {
        "cpu.Conv2D.time_backward_large_float32": "3bacb19267bbc0f0",
        "cpu.Tanh.time_forward_small_float32": "b89f3656eed2359b",
        "cpu.mlp.time_function_large_float32": "efe96214433afe09",
    }
    assert {name: selection.version(parse(name)) for name in stored} == stored
    assert " at 0x" not in selection.describe(Case("cpu", "CustomGradient", "forward", "small"))


def test_the_default_has_every_primitive_half_precision_and_the_blocks(devices):
    cases = selection.select(devices, full=False)
    host, toy = ({(c.subject, c.dtype) for c in cases if c.device == d.name} for d in devices)
    assert sum(case.device == "cpu" for case in cases) <= 200
    assert set(PRIMITIVES) <= {subject for subject, _ in host}
    assert {("Gather", "float16"), ("MatMul", "bfloat16"), ("Conv2D", "float16")} <= host
    for name, dtype in product(set(PRIMITIVES) - {"Iota"}, devices[1].dtypes):
        assert ((name, dtype.name) in toy) == (dtype in registry.current().op(name).dtypes)
    for block, mode in product(("transformer", "resnet", "lstm"), ("eager", "function")):
        assert Case("toy:0", block, mode, "large") in cases


def test_a_devices_kernels_are_those_that_it_has(plugin, devices):
    plugin.kernel("Cosh", "toy", dtypes=["float16"])(lambda x: x)
    cases = [*selection.kernel_cases(devices[1])]
    assert {case.subject for case in cases} == {*PRIMITIVES, "Cosh"}
    assert [case.dtype for case in cases if case.subject == "Cosh"] == ["float16"]


def test_every_size_from_a_model_is_a_call_that_its_op_takes():
    found, count = registry.current(), 0
    for op in map(found.op, found.op_names()):
        for size, dtype in product(op.sizes or (), {op.dtypes[0], op.dtypes[-1]}):
            sample = arguments.sample_at(op, dtype.name, size, zeros=True)
            specs = [Spec(x.shape, pg.as_dtype(x.dtype)) for x in sample.inputs]
            count += len(signature.check(op, specs, sample.attrs)[1]) > 0
    assert count > 100
    assert arguments.sample_at(found.op("Conv2D"), "float32", "resnet").inputs[0].shape[3] == 64


@pytest.mark.parametrize("sizes", [[1], {"large": (1, 1)}, {"a_b": (1, 1)}, {"a": (1, 0)}])
def test_sizes_that_could_not_be_named_or_drawn_are_refused(sizes):
    with pytest.raises(pg.errors.InvalidArgumentError, match=r"Mine: .*size"):
        pg.extend.Op("Mine", sizes=sizes)


@pytest.mark.slow
@pytest.mark.parametrize("block", ["transformer", "resnet", "lstm"])
def test_a_block_runs_in_half_precision_and_is_counted(block):
    function = functions.benchmark(Case("cpu", block, "eager", "large", "bfloat16"))
    function.setup()
    assert function.facts()["flops"] > 1e8
