"""`plugrad bench run`, through asv and its processes."""

import json
import os
import sys

import pytest

from plugrad._bench import storage
from plugrad._bench.workers import Worker
from support.requirements import need_module

PLUGIN = """
import os
import sys
import numpy as np
from plugrad.extend import Plugin

plugin = Plugin()
root = plugin.numpy_op("Root")(np.cbrt)
plugin.formula_op("Hidden", family="elementwise")(lambda x: root(x))
plugin.numpy_op("Raises", family="elementwise")(lambda x: 1 // 0)
plugin.numpy_op("Crashes", family="elementwise")(lambda x: os._exit(7))
plugin.numpy_op("Leaves", family="elementwise")(lambda x: os._exit(0))
plugin.numpy_op("Hangs", family="elementwise")(lambda x: __import__("time").sleep(600))
"""
TOY = "from support.toy_device import Toy\nplugin = Toy()"


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch, pytestconfig):
    """A package with some ops and a device, for the processes that asv starts."""
    need_module("asv")
    about = tmp_path / "site" / "mine-4.2.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 4.2\n")
    (about / "entry_points.txt").write_text("[plugrad]\nmine = mine:plugin\ntoy = toy:plugin\n")
    (about.parent / "mine.py").write_text(PLUGIN)
    (about.parent / "toy.py").write_text(TOY)
    for folder in (about.parent, pytestconfig.rootpath / "tests"):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def _no_peaks(monkeypatch):
    """The probes take seconds."""
    monkeypatch.setattr("plugrad._bench.session.Session.measure_peaks", lambda self: [])


@pytest.mark.usefixtures("_no_peaks")
def test_each_trouble_is_named_and_the_rest_is_measured(bench, tmp_path):
    ops = [f"--op={name}" for name in ("Raises", "Crashes", "Tanj", "Hidden")]
    narrow = ["--bench", "forward_small", "--rounds", 1, "--machine", "my/box", "--out", "a"]
    status, out = bench("run", "--device", "toy", "--device", "nowhere", *ops, *narrow)
    assert status == 2 and "No device is called 'nowhere'" in out and "closest spelling" in out
    assert "FAILED Raises" in out and "ZeroDivisionError" in out and "exit status 7" in out
    (run,) = storage.read_runs(tmp_path / "a", [])
    assert {(c.subject, c.on_host, o.status) for c, o in run.outcomes.items()} == {
        ("Raises", True, "failed"),
        ("Crashes", True, "failed"),
        ("Hidden", True, "measured"),
    }
    assert run.plugins["mine"] == "4.2" and "driver" in run.devices["toy:0"]
    assert run.machine["machine"] == "my_box" and run.machine["num_cpu"]
    assert run.machine["python"] == "{}.{}".format(*sys.version_info)
    listed = json.loads((tmp_path / "a" / "benchmarks.json").read_text())
    assert {case.name for case in run.outcomes} <= set(listed)
    (for_asv,) = need_module("asv.results").iter_results(str(tmp_path / "a"))
    ((case, outcome),) = (each for each in run.outcomes.items() if each[1].rounds)
    assert for_asv.get_result_value(case.name, []) == [min(outcome.rounds[0])]


def test_an_interrupted_run_keeps_what_it_finished_and_all_before(bench, store, monkeypatch):
    earlier = store("a", {"cpu.Exp": 1e-3})
    before, ask, calls = earlier.read_bytes(), Worker.ask, []

    def interrupt_the_second(*args, **kwargs):
        calls.extend([kwargs["name"]] if "name" in kwargs else [])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return ask(*args, **kwargs)

    monkeypatch.setattr(Worker, "ask", interrupt_the_second)
    status, out = bench("run", "--device", "cpu", "--op", "Tanh", "--out", "a")
    assert status == 130 and "Interrupted" in out and earlier.read_bytes() == before
    _, run = storage.read_runs(earlier.parents[1], [])
    ((case, outcome),) = run.outcomes.items()
    assert run.unfinished and case.name == calls[0] and len(outcome.rounds) == 1


@pytest.mark.usefixtures("_no_peaks")
def test_a_broken_plugin_and_an_idle_pattern_are_named(bench, tmp_path):
    (tmp_path / "site" / "toy.py").write_text("import lost_driver")
    patterns = ["--bench", "Tanh.*forward_small", "--bench", "Tanj"]
    status, out = bench("run", "--device", "cpu", "--op", "Tanh", *patterns, "--rounds", 1)
    assert status == 2 and "1 measured" in out and out.count("No benchmark matches") == 2
    assert "matches --bench 'Tanj'" in out
    assert "Plugin 'toy' was left out, and is not measured: ModuleNotFoundError" in out


def test_an_interrupted_run_says_why_a_process_left_early(bench, monkeypatch):
    session = need_module("plugrad._bench.session").Session
    measure = session.measure

    def measure_and_interrupt(self, record):
        measure(self, record)
        raise KeyboardInterrupt

    monkeypatch.setattr(session, "measure", measure_and_interrupt)
    status, out = bench("run", "--device", "cpu", "--op", "Leaves", "--bench", "forward_small")
    assert status == 130 and "FAILED Leaves" in out and "exited early" in out
    assert "parse" not in out


def test_an_interrupted_first_save_leaves_no_lone_notes(tmp_path, monkeypatch):
    module = need_module("plugrad._bench.session")
    session = module.Session(tmp_path / "a", module.Origin(storage.Commit("a" * 40, 1)))
    write = storage.write_json

    def interrupt_the_results(path, data):
        if path == session.path:
            raise KeyboardInterrupt
        write(path, data)

    monkeypatch.setattr(storage, "write_json", interrupt_the_results)
    with pytest.raises(KeyboardInterrupt):
        session.save(finished=False)
    assert [path.name for path in session.path.parent.iterdir()] == ["machine.json"]


def test_a_run_with_nothing_to_measure_writes_nothing(bench, tmp_path):
    status, out = bench("run", "--device", "cpu:7", "--out", "a")
    assert status == 2 and "'cpu:7'" in out and not (tmp_path / "a").exists()
    assert bench("run", "--bench", "(")[0] == 2


@pytest.mark.slow
@pytest.mark.usefixtures("_no_peaks")
def test_two_devices_are_measured_and_compared(bench, tmp_path):
    for device in ("cpu", "toy"):
        choice = ["--bench", "Tanh.*backward_small|startup|first_call", "--out", device]
        assert bench("run", "--device", device, "--rounds", 1, *choice)[0] == 0
    status, out = bench("compare", "cpu", "toy", "--html", "r.html")
    assert status == 0 and "toy:0 against cpu" in out
    assert "Compared 3 cases" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    "options",
    [
        "--full --kernels",
        "--full --model a.onnx",
        "--full --op Tanh --dtype float16",
        "--kernels --op Tanh",
        "--shape 3",
        "--shape 3 --op Tanh --model a.onnx",
        "--attr axis=1 --op Sum",
    ],
)
def test_an_option_that_would_be_ignored_is_refused(bench, tmp_path, options):
    status, out = bench("run", *options.split(), "--out", "a")
    assert status == 2 and options.split()[0] in out and not (tmp_path / "a").exists()


@pytest.mark.slow
def test_a_kernel_that_hangs_fails_its_case(bench, monkeypatch):
    monkeypatch.setattr("plugrad._bench.session._CASE_SECONDS", 3)
    status, out = bench("run", "--device", "cpu", "--op", "Hangs", "--bench", "forward_small")
    assert status == 1 and "FAILED Hangs" in out and "took over 3 s" in out


SLOWED = """
import time
from support.toy_device import Box

@plugin.kernel("Conv2D", "toy")
def conv(x, w, **attrs):
    time.sleep(0.05 * (x.shape[3] > 32 and "SLOW" in os.environ))
    return Box(np.zeros((*x.shape[:3], w.shape[3]), x.dtype))
"""
NET = """
import plugrad as pg
def net():
    filters = [pg.Variable(pg.ones([1, 1, a, b])) for a, b in [(32, 33), (33, 2)]]
    return lambda x: pg.nn.conv2d(pg.nn.conv2d(x, filters[0], 1, "SAME"), filters[1], 1, "SAME")
"""


@pytest.mark.slow
def test_a_slower_model_is_traced_to_its_op_and_shape(bench, tmp_path, monkeypatch):
    (tmp_path / "site" / "mine.py").write_text(PLUGIN + SLOWED)
    (tmp_path / "nets.py").write_text(NET)
    choice = ["--device", "toy", "--model", "nets.py:net", "--shape", "1x4x4x32", "--rounds=2"]
    for out in ("before", "after"):
        status, table = bench("run", *choice, "--bench", "time_(eager_)?forward", "--out", out)
        assert status == 0 and "GFLOP/s" in table and "The limits of toy:0" in table
        monkeypatch.setenv("SLOW", "1")
    status, out = bench("compare", "before", "after", "--fail-above", 20)
    slower = " ".join(line for line in out.splitlines() if line.startswith("SLOWER"))
    assert status == 1 and "net eager" in slower and slower.count("Conv2D") == 1
    assert "Conv2D forward float32 on toy:0 (1x4x4x33, 1x1x33x2" in slower
    (run,) = storage.read_runs(tmp_path / "after", [])
    facts = [o.facts for case, o in run.outcomes.items() if case.subject == "Conv2D"]
    assert [(f.route, f.models, f.flops) for f in facts] == [
        ("native", {"net": 1}, 2 * 16 * a * b) for a, b in [(32, 33), (33, 2)]
    ]
    assert run.peaks["toy:0"].flops["float32"] > 0 < run.peaks["toy:0"].bandwidth()


FAULTY = """
import plugrad as pg
def net(x):
    if "toy" in str(x.device):
        raise RuntimeError("boom")
    return pg.tanh(x)
"""


@pytest.mark.usefixtures("_no_peaks")
def test_models_that_do_not_run_are_explained_once_and_stored(bench, tmp_path):
    (tmp_path / "nets.py").write_text(FAULTY)
    models = [f"--model={each}" for each in ("nets.py:net", "no.onnx", "no.py:net")]
    narrow = ["--shape=2", "--bench=net.*_forward", "--rounds=1", "--out=a"]
    status, out = bench("run", "--device=toy", *models, *narrow)
    assert status == 2 and out.count("FAILED net") == 2 and out.count("Traceback") == 1, out
    assert "nets.py" in out.partition("Traceback")[2].splitlines()[1]
    (run,) = storage.read_runs(tmp_path / "a", [])
    assert run.refusals == [
        f"--model {each}: the file does not exist." for each in ("no.onnx", "no.py:net")
    ]
