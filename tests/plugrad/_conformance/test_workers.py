"""`plugrad check` in several processes, and its report after a crash or a signal."""

import ctypes
import json
import os
import resource
import signal
import time
from xml.etree import ElementTree

import numpy as np
import pytest

from plugrad._cli import main
from plugrad.extend import Plugin
from support.toy_device import Box, Toy

CASES = ["--device=toy", "--case=Tanh/values/float32", "--case=Exp/values/float32/plain"]
AT_FAULT = "Tanh/values/float32/nan"


@pytest.fixture
def check(capsys, register, tmp_path):
    """`check(act, *arguments)` has a Tanh that calls `act` for NaN. It gives the status, stdout
    and the JUnit report."""
    register(Toy())
    plugin = register(Plugin(), "frail")

    def run(act, *arguments):
        @plugin.kernel("Tanh", "toy", dtypes=["float32"])
        def tanh(x):
            if np.isnan(x.array).any():
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                act()
            return Box(np.asarray(np.tanh(x.array)))

        path = tmp_path / "new" / "report.xml"
        status = main(["check", *CASES, f"--junit={path}", *arguments])
        return status, capsys.readouterr().out, ElementTree.parse(path).getroot()

    return run


def with_child(root, tag):
    return {
        case.get("name"): case.find(tag).get("message")
        for case in root.iter("testcase")
        if case.find(tag) is not None
    }


def test_jobs_give_the_same_report_in_the_same_order(register, capsys):
    register(Toy())
    reports = []
    for jobs in "13":
        cases = [f"--case={op}/values/*/plain" for op in ("Tanh", "Exp", "Neg", "Sum")]
        assert main(["check", "--device=toy", *cases, "--json", "--jobs", jobs]) == 0
        report = json.loads(capsys.readouterr().out)
        reports.append((report["ops"], [(row["id"], row["status"]) for row in report["cases"]]))
    assert reports[0] == reports[1]


@pytest.mark.parametrize(
    ("crash", "told", "jobs"),
    [
        (lambda: ctypes.string_at(0), "crashed with SIGSEGV", "1"),
        (os.abort, "crashed with SIGABRT", "2"),
        (lambda: os._exit(0), "exited with status 0", "1"),
    ],
)
def test_a_crash_fails_its_case_and_the_rest_go_on(check, crash, told, jobs):
    status, out, root = check(crash, "--jobs", jobs)
    assert status == 1
    assert f"FAILED {AT_FAULT} on toy:0\n  the process {told}" in out
    assert list(with_child(root, "failure")) == [AT_FAULT]
    names = [case.get("name") for case in root.iter("testcase")]
    assert {"Tanh/values/float32/huge", "Exp/values/float32/plain"} < set(names)
    assert len(set(names)) == len(names) == int(root.get("tests"))


def test_a_crash_may_be_an_expected_failure(check, tmp_path):
    (tmp_path / "known.txt").write_text(AT_FAULT)
    status, _, root = check(os.abort, f"--expected-failures={tmp_path / 'known.txt'}")
    assert status == 0
    assert with_child(root, "skipped")[AT_FAULT].startswith("expected failure: the process")


@pytest.mark.parametrize(
    ("number", "receiver", "jobs"),
    [
        (signal.SIGINT, os.getppid, "1"),
        (signal.SIGTERM, os.getppid, "2"),
        (signal.SIGINT, os.getpid, "2"),
    ],
)
def test_a_signal_stops_a_hung_kernel_and_what_finished_is_reported(check, number, receiver, jobs):
    def hang():
        os.kill(receiver(), number)
        time.sleep(600)

    before = signal.getsignal(number)
    status, out, root = check(hang, "--jobs", jobs)
    assert status == 128 + number
    assert f"STOPPED by {number.name}" in out
    assert f"RUNNING {AT_FAULT} on toy:0" in out
    assert number.name in with_child(root, "error")[AT_FAULT]
    assert "Tanh/values/float32/plain" in [case.get("name") for case in root.iter("testcase")]
    assert signal.getsignal(number) is before


def test_any_message_leaves_the_xml_well_formed(check):
    def complain():
        raise RuntimeError("<a> & \x1b[31m\0")

    _, _, root = check(complain)
    assert r"<a> & \x1b[31m\x00" in with_child(root, "failure")[AT_FAULT]
    assert (root.get("failures"), root.get("errors")) == ("1", "0")


def test_samples_that_crash_the_process_fail_their_op_alone(register, capsys):
    plugin = register(Plugin(), "frail")
    plugin.formula_op("Fatal", samples=lambda s: os._exit(3))(lambda x: x)
    plugin.formula_op("Twice", family="elementwise")(lambda x: x + x)
    assert main(["check", "--plugin=frail", "--device=cpu", "--quick", "--json"]) == 1
    found = {op["name"]: op["status"] for op in json.loads(capsys.readouterr().out)["ops"]}
    assert found == {"Fatal": "failed", "Twice": "passed"}


def test_a_driver_that_crashes_as_it_opens_stops_the_check(register, capsys):
    register(Plugin(), "frail").add_backend("frail", lambda: os._exit(3))
    assert main(["check", "--device=frail"]) == 2
    assert "While opening the devices, the process exited" in capsys.readouterr().err


def test_a_report_that_cannot_be_written_stops_the_check_at_once(tmp_path, capsys):
    assert main(["check", f"--junit={tmp_path}"]) == 2
    assert "Cannot write the JUnit report" in capsys.readouterr().err


@pytest.mark.parametrize("jobs", ["0", "-1", "two"])
def test_jobs_is_a_positive_number(jobs, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", f"--jobs={jobs}"])
    assert "at least 1" in capsys.readouterr().err
