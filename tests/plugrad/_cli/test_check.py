"""The `plugrad check` command."""

import json
import shlex

import numpy as np
import pytest

from plugrad._cli import main
from plugrad.extend import Plugin
from support.toy_device import Box, Toy


@pytest.fixture
def check(capsys, register):
    """Runs the command with a device `toy` whose Tanh is wrong for NaN in float32."""
    register(Toy())
    broken = register(Plugin(), "broken")

    @broken.kernel("Tanh", "toy", dtypes=["float32"])
    def tanh(x):
        print("a driver's chatter")
        return Box(np.asarray(np.tanh(np.where(np.isnan(x.array), 0, x.array))))

    def run(*arguments):
        status = main(["check", *map(str, arguments)])
        return (status, *capsys.readouterr())

    return run


def test_the_table_says_how_each_op_ran(check):
    ops = ["Exp", "Neg", "AdjustContrastv2", "RandomKey", "Tanh"]
    status, out, err = check("--device", "toy", *(f"--op={name}" for name in ops))
    rows = [line.split()[1:] for line in out.splitlines() if line.startswith("toy:0")]
    assert [row for row in rows if row[1] != "0"] == [
        [group, "1", name]
        for group, name in zip(
            ["native", "decomposed", "host", "unchecked", "failed"], ops, strict=True
        )
    ]
    assert status == 1
    assert "[1/5] toy:0 Exp" in err


def test_a_piped_table_folds_its_long_rows(check):
    _, out, _ = check("--device", "toy", "--case", "S*/values/float32/single")
    assert "Softplus" in out
    assert max(map(len, out.splitlines())) <= 100


def test_a_failure_comes_with_a_command_that_reruns_it_alone(check):
    _, out, _ = check("--device", "toy", "--op", "Tanh")
    (command,) = [line for line in out.splitlines() if line.startswith("  plugrad check")]
    status, out, _ = check(*shlex.split(command)[2:], "--json")
    assert status == 1
    assert [case["id"] for case in json.loads(out)["cases"]] == ["Tanh/values/float32/nan"]


def test_json_is_all_that_stdout_holds(check):
    status, out, err = check("--device", "toy", "--device", "cpu", "--plugin", "broken", "--json")
    report = json.loads(out)
    assert (status, report["ok"], report["counts"]["failed"]) == (1, False, 1)
    assert [(op["name"], op["device"], op["status"]) for op in report["ops"]] == [
        ("Tanh", "toy:0", "failed"),
        ("Tanh", "cpu", "passed"),
    ]
    assert "chatter" in err


def test_expected_failures_pass_and_an_unexpected_pass_is_reported(check, tmp_path):
    path = tmp_path / "known.txt"
    path.write_bytes("\ufeff# Ours\r\n\r\nTanh/*/nan  # No NaN\r\nExp\r\n".encode())
    arguments = ["--device", "toy", "--case", "*/values/float32", "--op=Tanh", "--op=Exp"]
    status, out, _ = check(*arguments, "--expected-failures", path)
    assert status == 0
    assert "1 failed as expected" in out
    assert [line for line in out.splitlines() if "UNEXPECTED PASS" in line] == [
        "UNEXPECTED PASS Exp: its cases pass. Remove it from the expected failures."
    ]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        (b"Exp\nTanh is slow\n", "line 2: 'Tanh is slow' is no pattern"),
        (b'{"Tanh": 1}', "line 1"),
        ("Exp".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_of_expected_failures_stops_the_run(check, tmp_path, content, problem):
    path = tmp_path / "known.txt"
    if content:
        path.write_bytes(content)
    status, out, err = check("--expected-failures", path)
    assert (status, out) == (2, "")
    assert problem in err


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("--device nowhere", "No device is called 'nowhere'"),
        ("--op Tanhh", "The closest spelling is 'Tanh'"),
        ("--plugin nobody", "No plugin is called 'nobody'"),
        ("--plugin broken --device toy --op Exp", "has nothing for the op 'Exp'"),
        ("--case Exp/values/float99", "No case matches"),
        ("--case Exp/values/float32/plain --case Exp/valeus", "No case matches Exp/valeus."),
        ("--op Exp --op Tanh --case Exp/values", "No case matches both --op Tanh and --case"),
    ],
)
def test_a_selection_of_nothing_is_an_error_and_no_pass(check, arguments, problem):
    status, out, err = check(*arguments.split())
    assert (status, out) == (2, "")
    assert problem in err


@pytest.mark.parametrize("option", ["--plugin", "--expected-failures"])
def test_an_option_that_takes_one_value_refuses_a_second(option, check, capsys):
    with pytest.raises(SystemExit, match="2"):
        check(option, "first", option, "second")
    assert f"{option}: may be given only once" in capsys.readouterr().err


@pytest.mark.slow
def test_it_needs_no_pytest_and_ignores_the_fallback_policy(run_python):
    result = run_python(
        """
        import os, sys
        sys.modules["pytest"] = None
        from plugrad._cli import main
        assert main(["check", "--op", "Neg", "--json"]) == 0
        assert os.environ["PLUGRAD_FALLBACK"] == "error"
        """,
        PLUGRAD_FALLBACK="error",
        PLUGRAD_DEVICE="cpu",
    )
    assert json.loads(result.stdout)["ok"]
