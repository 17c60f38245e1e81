"""The cache of built kernels."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from plugrad_devices.build_cache import Entry


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUGRAD_CACHE_DIR", str(tmp_path / "cache"))


def test_an_entry_is_found_by_its_whole_key(tmp_path):
    Entry("c", "source", "compiler").write(b"built")
    assert Entry("c", "source", "compiler").read() == b"built"
    assert Entry("c", "source", "compiler").path.is_relative_to(tmp_path / "cache")
    assert Entry("c", "source", "other").read() is None
    assert Entry("c", "sourcec", "ompiler").read() is None


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_missing(damage):
    entry = Entry("c", "source")
    entry.write(b"built")
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    assert entry.read() is None


def test_an_entry_under_the_wrong_name_is_missing():
    one, other = Entry("c", "one"), Entry("c", "other")
    one.write(b"built")
    one.path.rename(other.path)
    assert other.read() is None


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    Entry("c", "source").write(b"built")
    assert Entry("c", "source").read() is None


def test_a_reader_sees_whole_entries_while_others_write():
    entry, contents = Entry("c", "source"), [bytes([i]) * 200_000 for i in range(4)]

    def write_and_read(content):
        entry.write(content)
        return entry.read()

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, contents * 10)) <= set(contents)
    assert list(entry.path.parent.iterdir()) == [entry.path]
