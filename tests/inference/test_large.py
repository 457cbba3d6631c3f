"""Tiled TIFF and OME-Zarr, read and written in parts."""

import json
import subprocess
import sys

import models
import numpy as np
import pytest
import samples
import tifffile
import zarr
from scipy import ndimage

import unetkit
from unetkit import UnetkitError
from unetkit.inference.blockwise import labelling, task
from unetkit.inference.memory import estimate
from unetkit.io import registry
from unetkit.io.formats.ome_zarr import writing as ome_zarr


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a small image is many blocks, none of which knows the others' scores."""
    monkeypatch.setitem(registry.ZARR_CHUNKS, 2, 64)
    monkeypatch.setitem(registry.ZARR_CHUNKS, 3, 16)
    monkeypatch.setattr("unetkit.io.limits.MOST_WHOLE_VOXELS", 20_000)
    within = estimate.MemoryEstimate.fastest_within

    def in_blocks(demand, room):
        block = (2 * demand.chunk,) * len(demand.raster.shape)
        return within(demand, room) if demand.chunk == 1 else estimate.MemoryPlan(block, False, 1, 1, 1, 1)

    monkeypatch.setattr(estimate.MemoryEstimate, "fastest_within", in_blocks)


@pytest.fixture(scope="module")
def model():
    return models.untrained(labels={"values": (255,)}, grid={"scale": (0.7, 0.7)})


def write_zarr(path, array, axes, version="0.4", scale=None):
    group = zarr.open_group(path, mode="w", zarr_format=3 if version == "0.5" else 2)
    group.create_array("s0", data=array, chunks=tuple(min(size, 48) for size in array.shape))
    kinds = {"t": {"type": "time"}, "c": {"type": "channel"}}
    steps = [
        {"type": "scale", "scale": scale or [1] * array.ndim},
        {"type": "translation", "translation": list(range(array.ndim))},
    ]
    multiscale = {
        "axes": [{"name": name} | kinds.get(name, {"type": "space", "unit": "nanometer"}) for name in axes],
        "datasets": [{"path": "s0", "coordinateTransformations": steps}],
    }
    fields = {"multiscales": [multiscale]}
    group.attrs.update({"ome": fields | {"version": version}} if version == "0.5" else fields)
    return path


def finest(path):
    return zarr.open_group(path, mode="r")["0"][:]


def differ(first, second):
    assert np.shape(first) == np.shape(second) and np.any(second)
    return np.mean(np.asarray(first) != np.asarray(second))


def test_a_tiled_pyramid_gives_the_plain_mask_with_its_scale_and_levels(model, tmp_path):
    array = models.blobs((210, 330))
    with tifffile.TiffWriter(tmp_path / "slide.ome.tif", bigtiff=True) as file:
        sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}
        file.write(array, tile=(32, 32), compression="zlib", subifds=1, metadata=sizes)
        file.write(array[::2, ::2], tile=(32, 32), subfiletype=1)
    done = unetkit.predict(model, tmp_path / "slide.ome.tif", tmp_path / "out", probabilities=True)
    assert done.masks["slide"].name == "slide.ome.zarr"
    group = zarr.open_group(done.masks["slide"], mode="r")
    assert differ(group["0"][:], model.predict(array)) < 1e-3
    assert group.attrs["image-label"]["properties"] == [{"label-value": 255, "name": "class 0"}]
    levels = group.attrs["multiscales"][0]["datasets"]
    assert len(levels) == 4
    for number, level in enumerate(levels):
        step = 2**number
        assert level["coordinateTransformations"][0]["scale"] == [0.5 * step, 0.25 * step]
        np.testing.assert_array_equal(group[level["path"]][:], group["0"][:][::step, ::step])
    probabilities = finest(tmp_path / "out" / "probabilities" / "slide.ome.zarr")
    assert np.abs(probabilities[0] - model.probabilities(array).array[..., 0]).mean() < 1e-3
    assert "data:image/jpeg" in (tmp_path / "out" / "previews" / "review.html").read_text()


def test_ordinary_tiffs_keep_their_png(model, tmp_path):
    tifffile.imwrite(tmp_path / "small.tif", models.blobs((64, 64)), tile=(32, 32))
    tifffile.imwrite(tmp_path / "strips.tif", models.blobs((200, 200)), rowsperstrip=16)
    masks = unetkit.predict(model, tmp_path, tmp_path / "out").masks
    assert [path.name for path in masks.values()] == ["small.png", "strips.png"]
    samples.save(tmp_path / "picture.png", models.blobs((200, 200)))
    for path in unetkit.predict(model, tmp_path, tmp_path / "zarr", format="ome-zarr").masks.values():
        assert differ(finest(path), unetkit.read(masks["small" if "small" in path.name else "strips"])) < 1e-3


@pytest.mark.parametrize("kind", ["rgba", "planar", "white is zero", "nan"])
def test_tiff_values_are_those_of_a_whole_read(model, kind, tmp_path):
    grey = models.blobs((150, 170))
    array, options = {
        "rgba": (np.dstack([grey] * 3 + [grey * 0 + 255]), {"photometric": "rgb"}),
        "planar": (np.stack([grey] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
        "white is zero": (grey, {"photometric": "miniswhite", "metadata": None}),
        "nan": (np.where(grey > 160, np.nan, grey).astype(">f4"), {}),
    }[kind]
    tifffile.imwrite(tmp_path / "a.tif", array, tile=(32, 48), **options)
    mask = unetkit.predict(model, tmp_path / "a.tif", tmp_path / "out").masks["a"]
    assert differ(finest(mask), model.predict(tmp_path / "a.tif")) < 1e-3


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_zarr_volume_keeps_its_version_units_and_place(version, tmp_path):
    model, array = models.untrained(dims=3, classes=2), models.blobs((20, 50, 40))
    write_zarr(tmp_path / "in" / "a.zarr", array[None, None], "tczyx", version, [1, 1, 900, 200, 200])
    path = unetkit.predict(model, tmp_path / "in", tmp_path / "out").masks["a"]
    assert differ(finest(path), model.predict(unetkit.Image(array, "zyx"))) < 1e-3
    if version == "0.5":
        fields = json.loads((path / "zarr.json").read_text())["attributes"]["ome"]
    else:
        fields = json.loads((path / ".zattrs").read_text())
    (multiscale,) = fields["multiscales"]
    assert (fields | multiscale)["version"] == version
    assert [axis["unit"] for axis in multiscale["axes"]] == ["nanometer"] * 3
    scale, shift = multiscale["datasets"][1]["coordinateTransformations"]
    assert (scale["scale"], shift["translation"]) == ([900, 400, 400], [2, 3, 4])
    assert unetkit.read(path).spacing == pytest.approx((9e-4, 2e-4, 2e-4))
    assert unetkit.evaluate(tmp_path / "out", tmp_path / "out").mean["dice"] == 1


def test_objects_get_one_number_across_blocks(tmp_path):
    model = models.untrained(labels={"kind": "instances"}, separation="gap")
    array = models.blobs((200, 300))
    found = finest(
        unetkit.predict(model, write_zarr(tmp_path / "a.zarr", array, "yx"), tmp_path / "o").masks["a"]
    )
    np.testing.assert_array_equal(found, ndimage.label(found > 0)[0])
    assert found.max() > 20


def test_an_interrupted_job_leaves_nothing_and_a_rerun_skips_what_is_done(model, tmp_path, monkeypatch):
    source, out = write_zarr(tmp_path / "a.zarr", models.blobs((200, 200)), "yx"), tmp_path / "out"
    for owner, name in ((task.BlockTask, "__call__"), (ome_zarr, "_subsample")):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
            unetkit.predict(model, source, out)
        assert {path.name for path in out.glob("*")} <= {".unetkit"}
    assert not unetkit.predict(model, source, out).skipped
    assert unetkit.predict(model, source, out).skipped
    zarr.open_array(source / "s0", mode="r+")[:50] = 0
    assert not unetkit.predict(model, source, out).skipped
    zarr.open_array(out / "a.ome.zarr" / "0", mode="r+")[:9] = 7
    with pytest.raises(UnetkitError, match="was edited"):
        unetkit.predict(model, source, out, tta=True)
    unetkit.predict(model, source, out, format="png", overwrite=True)
    assert not (out / "a.ome.zarr").exists()


def test_what_cannot_be_done_is_named(model, scan_run, scans, tmp_path):
    angles = write_zarr(tmp_path / "angles.zarr", np.zeros((3, 3, 9, 9), np.uint8), "azyx")
    broken = write_zarr(tmp_path / "broken.zarr", models.blobs((99, 99)), "yx")
    next(path for path in (broken / "s0").iterdir() if path.name[0] != ".").write_bytes(b"cut")
    (tmp_path / "empty.zarr").mkdir()
    pickled = write_zarr(tmp_path / "pickled.zarr", models.blobs((9, 9)), "yx")
    fields = json.loads((pickled / "s0" / ".zarray").read_text()) | {"compressor": {"id": "pickle"}}
    (pickled / "s0" / ".zarray").write_text(json.dumps(fields))
    faults = {
        angles: "only these axes",
        broken: "damaged",
        tmp_path / "empty.zarr": "no OME",
        pickled: "'pickle'",
    }
    for path, message in faults.items():
        with pytest.raises(UnetkitError, match=message):
            unetkit.predict(model, path, tmp_path / "out")
    with pytest.raises(UnetkitError, match=r"cannot hold the orientation of .*scan_0"):
        unetkit.predict(scan_run, scans / "images" / "scan_0.nii.gz", tmp_path / "out", format="ome-zarr")


def test_without_the_extra_the_message_names_it(picture_run, pictures, tmp_path):
    source = write_zarr(tmp_path / "a.zarr", models.blobs((9, 9)), "yx")
    code = "import sys; sys.modules.update(zarr=None, distributed=None); from unetkit.cli import main; main()"
    for words in ([source], [pictures / "images", "--workers", "2"]):
        call = [sys.executable, "-c", code, "predict", picture_run, *words, "--out", tmp_path / "out"]
        assert "pip install '.[scale]'" in subprocess.run(call, capture_output=True, text=True).stderr


def test_a_mask_that_is_corrected_after_a_failed_rerun_or_during_one_is_kept(model, tmp_path, monkeypatch):
    image = write_zarr(tmp_path / "slide.ome.zarr", models.blobs((100, 130)), "yx")
    (mask,) = unetkit.predict(model, image, tmp_path / "out").masks.values()
    label = labelling.Labelling.__call__

    def correcting(*arguments):
        zarr.open_group(mask, mode="r+")["0"][:5] = 7
        return label(*arguments)

    monkeypatch.setattr(labelling.Labelling, "__call__", correcting)
    for _ in ("during", "after"):
        with pytest.raises(UnetkitError, match="was edited"):
            unetkit.predict(model, image, tmp_path / "out", probabilities=True)
        assert (finest(mask)[:5] == 7).all()


def test_of_two_jobs_on_one_image_the_earlier_gives_way(tmp_path):
    path, image = tmp_path / "mask.ome.zarr", unetkit.Image(np.ones((100, 130), np.uint8), "yx")
    with (
        pytest.raises(UnetkitError, match="so this one stopped"),
        ome_zarr.writing_zarr(path, image, 0, np.uint8) as level,
    ):
        ome_zarr.write_zarr(path, image)
        level[slice(0, 64), slice(0, 64)] = np.zeros((64, 64), np.uint8)
    assert finest(path).all()
    assert [each.name for each in tmp_path.iterdir()] == [path.name]


def test_masks_are_not_written_into_their_image(model, tmp_path):
    image = write_zarr(tmp_path / "slide.ome.zarr", models.blobs((40, 40)), "yx")
    with pytest.raises(UnetkitError, match="inside the image"):
        unetkit.predict(model, image, image / "labels")
