import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from unetkit import UnetkitError
from unetkit.util import folder_lock
from unetkit.util.folder_lock import only_writer

HOLDER = """
import errno, sys, pathlib
from unetkit.util import folder_lock
if code := int(sys.argv[2]):
    import fcntl
    def refuse(*_):
        raise OSError(code, "no locks")
    fcntl.flock, folder_lock.LEASE_SECONDS = refuse, 0.3
with folder_lock.only_writer(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    input()
"""


def write(folder):
    with only_writer(folder):
        (folder / "result").touch()


@pytest.fixture(params=[0, errno.ENOSYS, errno.ENOLCK], ids=["flock", "lustre", "nfs"])
def flock_error(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, "no locks")

    if request.param:
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
        monkeypatch.setattr(folder_lock, "LEASE_SECONDS", 0.3)
    return request.param


def test_a_living_writer_blocks_the_next_and_a_dead_one_does_not(tmp_path, flock_error):
    command = [sys.executable, "-c", HOLDER, tmp_path, str(flock_error)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "locked\n"
        with pytest.raises(UnetkitError, match="Another unetkit job is writing") as refusal:
            write(tmp_path)
        holder.kill()
    assert refusal.value.faults[0].kind == "folder_in_use"
    write(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["result"]


def test_threads_exclude_each_other(tmp_path):
    with only_writer(tmp_path), ThreadPoolExecutor() as pool:
        with pytest.raises(UnetkitError, match="Another unetkit job"):
            pool.submit(write, tmp_path).result()
        with pytest.raises(UnetkitError, match="Another unetkit job"):
            write(tmp_path)


def test_a_job_that_wrote_nothing_leaves_no_folder(tmp_path):
    with pytest.raises(ValueError), only_writer(tmp_path / "new" / "run"):
        raise ValueError
    assert not list(tmp_path.iterdir())


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UnetkitError, match=r"Cannot write .*file"):
        write(tmp_path / "file" / "run")
