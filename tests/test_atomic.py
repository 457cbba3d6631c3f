import errno
import os

import pytest

from unetkit import UnetkitError, atomic


def refuse_replacing(monkeypatch, error, times):
    replace, errors = os.replace, [error] * times

    def refusing(*paths):
        if errors:
            raise errors.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", refusing)


@pytest.mark.parametrize(
    ("code", "remedy"),
    [(errno.EACCES, "another program has this file open"), (errno.ENOSPC, "Free some space")],
)
def test_a_failed_write_names_its_cause_and_keeps_the_old_file(tmp_path, monkeypatch, code, remedy):
    atomic.write_text(tmp_path / "table.csv", "old")
    refuse_replacing(monkeypatch, OSError(code, os.strerror(code)), times=9)
    with pytest.raises(UnetkitError, match=remedy):
        atomic.write_text(tmp_path / "table.csv", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_windows_waits_for_a_file_that_is_open_for_a_moment(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_RETRY_SECONDS", (0, 0))
    refuse_replacing(monkeypatch, PermissionError(errno.EACCES, "Access is denied"), times=2)
    atomic.write_text(tmp_path / "table.csv", "new")
    assert (tmp_path / "table.csv").read_text() == "new"


def test_the_longest_name_can_be_written(tmp_path):
    path = tmp_path / ("n" * 248 + ".nii.gz")
    with atomic.atomic_path(path) as partial:
        assert partial.name.endswith(".nii.gz")
        partial.write_text("voxels")
    assert path.read_text() == "voxels"
