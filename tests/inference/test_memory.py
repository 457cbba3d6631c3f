"""`--memory` against the real peak of the command."""

import re
import sys
import threading

import models
import nibabel
import numpy as np
import peaks
import pytest
import samples

import unetkit
from unetkit import Image, UnetkitError, io
from unetkit.inference.memory import files
from unetkit.inference.memory import limit as memory_limit

WINDOW = {"normalisation": [{"kind": "window", "low": 0, "high": 255, "mean": 115, "std": 27}]}


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_the_size_that_a_refusal_names_is_enough_and_gives_the_same_mask(tmp_path):
    model = models.untrained(dims=3, network_dims=2, classes=29, grid=WINDOW)
    model.save(tmp_path / "model")
    volume = np.tile(models.blobs((64, 64, 40)), (4, 4, 2))  # whose probabilities would take 580 MiB
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "scan.nii")
    expected = model.predict(tmp_path / "scan.nii").array
    words = ["predict", tmp_path / "model", tmp_path / "scan.nii", "--out", tmp_path / "out", "--memory"]
    needed = int(re.search(r"scan\.nii: it needs (\d+)M", peaks.measured(*words, "100M").errors)[1])
    run = peaks.measured(*words, f"{needed}M")
    assert run.status == 0
    assert run.peak_mib < needed < 580
    assert len(np.unique(expected)) > 5
    assert np.mean(unetkit.read(tmp_path / "out" / "scan.nii").array != expected) < 1e-3


def test_a_refusal_comes_before_the_voxels_are_read(tmp_path, monkeypatch):
    samples.save(tmp_path / "a.png", np.zeros((2000, 2000), np.uint8))
    monkeypatch.setattr(io, "read_channels", None)
    monkeypatch.setattr(memory_limit, "_LIBRARY_MIB", {})  # whatever earlier tests have imported
    with pytest.raises(UnetkitError, match=r"a\.png: it needs .* Give .*--memory \d+M"):
        models.untrained().predict(tmp_path / "a.png", memory="50M")


def test_the_default_gives_way_to_a_case_but_not_beyond_the_machine(monkeypatch, caplog):
    monkeypatch.setattr(memory_limit, "DEFAULT_BYTES", 2**20)
    with caplog.at_level("INFO"):
        assert np.asarray(models.untrained().predict(models.blobs((40, 40)))).any()
    assert "more memory than the default" in caplog.text
    monkeypatch.setattr("unetkit.util.host.host_memory_bytes", lambda: 2**27)
    with pytest.raises(UnetkitError, match="this machine has 128M"):
        models.untrained().predict(models.blobs((40, 40)))


def test_cases_wait_until_there_is_room():
    shrunk, inside = [], threading.Event()
    limit = memory_limit.MemoryLimit("100G", 0, lambda: shrunk.append(True))

    def second():
        with limit.reserved(70 * 2**30, 2**30):
            inside.set()

    thread = threading.Thread(target=second)
    with limit.reserved(40 * 2**30, 30 * 2**30), limit.reserved(2**30, 2**30):
        thread.start()
        assert not inside.wait(0.1)
    thread.join()
    assert inside.is_set() and shrunk


def test_planes_that_go_through_the_disk_are_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SPILLED_BYTES", 0)
    model = models.untrained(dims=3, classes=3, labels={"kind": "overlapping"})
    image = Image(models.blobs((20, 24, 28)), "xyz", np.diag([-1.0, 1, 2, 1])[:, [2, 0, 1, 3]])
    nibabel.save(nibabel.Nifti1Image(image.array, image.affine), tmp_path / "a.nii.gz")
    unetkit.predict(model, tmp_path / "a.nii.gz", tmp_path / "out", probabilities=True)
    for name, expected in {"": model.predict(image), "probabilities": model.probabilities(image)}.items():
        np.testing.assert_array_equal(nibabel.load(tmp_path / "out" / name / "a.nii.gz").dataobj, expected)
    assert len(list((tmp_path / "out").iterdir())) == 5  # no temporary file stays


def test_an_outline_is_as_large_as_its_image(shared_data):
    compared = 0
    for path in sorted((shared_data / "formats").iterdir()):
        try:
            image = io.read(path)
        except UnetkitError:
            continue
        outline, compared = io.read_header_only([path]), compared + 1
        assert (outline.spatial_shape, outline.spacing) == (image.spatial_shape, image.spacing), path
        assert outline.array.nbytes >= image.array.nbytes, path
    assert compared > 15
