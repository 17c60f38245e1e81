"""The C compiler and its cache, seen from new processes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.requirements import need_program

SCRIPT = """
    import plugrad as pg
    f, x = pg.function(lambda x: pg.exp(x * 0) + x), pg.constant([1.0, 2.0])
    assert [f(x).numpy().tolist() for _ in range(3)] == [[2, 3]] * 3
    f.explain(x)
"""


@pytest.fixture
def compiler(tmp_path):
    """A compiler that adds a line to `calls` each time that it runs."""
    path = tmp_path / "logging-cc"
    path.write_text(f'#!/bin/sh\necho >> "{tmp_path}/calls"\nexec "{need_program("cc")}" "$@"\n')
    path.chmod(0o755)
    return {"CC": str(path), "PLUGRAD_CACHE_DIR": str(tmp_path / "cache")}


@pytest.mark.slow
def test_two_processes_fill_the_cache_a_later_one_compiles_nothing_and_damage_is_mended(
    compiler, run_python, tmp_path
):
    def calls():
        return len((tmp_path / "calls").read_text())

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: run_python(SCRIPT, **compiler), range(2)))
    assert all("fused kernel" in result.stdout for result in results)
    before = calls()
    run_python(SCRIPT, **compiler)
    assert calls() == before
    for entry in (tmp_path / "cache" / "cpu").iterdir():
        entry.write_bytes(entry.read_bytes()[:-10])
    assert "fused kernel" in run_python(SCRIPT, **compiler).stdout
    assert calls() > before


def test_with_no_compiler_the_ordinary_kernels_are_replayed_in_silence(run_python):
    result = run_python(SCRIPT, PATH="", CC="")
    assert "3 ops in 3 kernels" in result.stdout
    assert not result.stderr


def test_a_compiler_that_fails_costs_one_warning(run_python, tmp_path):
    result = run_python(SCRIPT, CC="false", PLUGRAD_CACHE_DIR=str(tmp_path))
    assert result.stderr.count("could not build") == 1


def test_a_compiler_that_is_named_but_missing_costs_one_warning(run_python):
    assert run_python(SCRIPT, CC="/no/such/cc").stderr.count("/no/such/cc") == 1
