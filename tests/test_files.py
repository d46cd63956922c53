import errno
import json
import math
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuneoff import files

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(JSON_VALUES)
def test_json_is_strict_and_reads_back_as_it_was(value):
    text = files.to_json(value)
    json.loads(text, parse_constant=pytest.fail)
    assert files.from_json(text) == value


def test_nan_is_not_confused_with_null():
    nan, null = files.from_json(files.to_json([math.nan, None]))
    assert math.isnan(nan)
    assert null is None


def test_a_write_that_fails_leaves_the_old_file_and_no_scratch(tmp_path):
    def write_half():
        with files.replacing(tmp_path / "a") as scratch:
            scratch.write_text("ne")
            raise KeyboardInterrupt

    files.write_text(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_a_folder_replaces_a_folder_whole(tmp_path):
    files.write_text(tmp_path / "weights" / "old", "1")
    with files.replacing(tmp_path / "weights") as scratch:
        files.write_text(scratch / "inner" / "new", "123")
    assert [path.name for path in (tmp_path / "weights").iterdir()] == ["inner"]
    assert files.size_bytes(tmp_path) == 3


def deny(monkeypatch, name, times):
    """Make a function of `os` fail as it does on Windows while another process has the file open."""
    function, denials = getattr(os, name), iter(range(times))

    def denying(*arguments, **options):
        if next(denials, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return function(*arguments, **options)

    monkeypatch.setattr(os, name, denying)


def test_a_file_that_a_reader_holds_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    files.write_text(tmp_path / "a", "old")
    deny(monkeypatch, "replace", times=2)
    files.write_text(tmp_path / "a", "new")
    assert (tmp_path / "a").read_text() == "new"


@pytest.mark.parametrize("name", ["folder/a", "folder"])
def test_a_file_that_a_reader_holds_for_a_moment_is_still_removed(tmp_path, monkeypatch, name):
    files.write_text(tmp_path / "folder/a", "old")
    deny(monkeypatch, "unlink", times=2)
    files.remove(tmp_path / name)
    assert not (tmp_path / name).exists()


def test_a_denial_that_lasts_is_raised(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_RETRY_SECONDS", (0, 0))
    deny(monkeypatch, "replace", times=100)
    with pytest.raises(PermissionError):
        files.write_text(tmp_path / "a", "new")


def test_a_scratch_file_that_cannot_be_deleted_does_not_hide_the_blocks_error(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_RETRY_SECONDS", ())
    deny(monkeypatch, "unlink", times=1)
    with pytest.raises(KeyError), files.replacing(tmp_path / "a"):
        raise KeyError


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (RuntimeError("I/O error: No space left on device (os error 28)"), "No space left on device"),
        (
            RuntimeError("I/O error: There is not enough space on the disk. (os error 112)"),
            "There is not enough space on the disk",
        ),
        (OSError(errno.ENOSPC, "Espace insuffisant sur le disque"), "Espace insuffisant sur le disque"),
        (OSError(errno.ENOENT, "No such file or directory"), None),
    ],
)
def test_a_full_disk_is_recognised_by_its_code_or_in_any_systems_words(error, reason):
    assert files.why_unwritable(error) == reason


def test_reading_lines_stops_at_a_torn_last_one_but_not_at_a_damaged_one(tmp_path):
    path = tmp_path / "rows.jsonl"
    files.write_jsonl(path, [{"a": 1}])
    path.write_text(path.read_text() + '{"a":')
    assert list(files.read_jsonl(path)) == [{"a": 1}]
    path.write_text(path.read_text() + "\n")
    with pytest.raises(json.JSONDecodeError):
        list(files.read_jsonl(path))


def test_a_digest_follows_the_values_and_not_the_order_of_keys():
    assert files.digest({"a": 1, "b": 2}) == files.digest({"b": 2, "a": 1}) != files.digest({"a": 2, "b": 1})


def test_a_file_digest_is_its_sha256(tmp_path):
    files.write_text(tmp_path / "a", "abc")
    assert files.file_digest(tmp_path / "a").startswith("ba7816bf8f01cfea")
