"""`predict` in the outline formats, and `evaluate` and `measure` on what it wrote."""

import json
from operator import itemgetter

import models
import numpy as np
import pytest
import tifffile
from dicom_files import write_series
from samples import save

import unetkit
from unetkit import io
from unetkit.errors import UnetkitError
from unetkit.inference.batch import job

KINDS = {
    "classes": {"classes": 2},
    "instances": {"labels": {"kind": "instances"}, "separation": "gap"},
    "typed": {"classes": 2, "labels": {"kind": "typed_instances"}, "separation": "gap"},
    "overlapping": {"classes": 2, "labels": {"kind": "overlapping"}},
    "colours": {"classes": 2, "labels": {"colours": True, "values": (0xFF0000, 0x00FF80)}},
}


def check_same_results(model, inputs, format, tmp_path, **options):
    unetkit.predict(model, inputs, tmp_path / "pixels", format="nifti")
    unetkit.predict(model, inputs, tmp_path / "outlines", format=format, probabilities=True)
    for predicted, truth in (("outlines", "pixels"), ("pixels", "outlines")):
        assert unetkit.evaluate(tmp_path / predicted, tmp_path / truth).mean["dice"] == 1
    expected, found = (
        unetkit.measure(tmp_path / each, **options).to_dict() for each in ("pixels", "outlines")
    )
    # Each mesh is measured as a case of its own, in which the other classes are absent.
    rows = (
        sorted((r for r in each["classes"] if r["count"]), key=itemgetter("class"))
        for each in (found, expected)
    )
    for ours, theirs in zip(*rows, strict=True):
        # Pixel positions depend on the direction in which a format stores its axes.
        same = [key for key in theirs if not (key.startswith("centroid") and key.endswith("px"))]
        same.remove("case")
        assert {key: ours[key] for key in same} == pytest.approx({key: theirs[key] for key in same})


@pytest.mark.parametrize("format", ["geojson", "imagej", "coco"])
@pytest.mark.parametrize("kind", KINDS)
def test_outlines_of_pictures_score_and_measure_as_pixels_do(tmp_path, format, kind):
    for seed in range(2):
        save(tmp_path / "in" / f"a{seed}.png", models.blobs((40, 50), seed))
    check_same_results(models.untrained(**KINDS[kind]), tmp_path / "in", format, tmp_path)


@pytest.mark.parametrize("format", ["rtstruct", "slicer", "imagej", "stl"])
def test_outlines_of_a_series_score_and_measure_as_pixels_do(tmp_path, format):
    write_series(tmp_path / "in" / "ct", models.blobs((12, 20, 24)).astype(np.int16))
    model = models.untrained(dims=3, classes=2)
    labels = model.card.labels.model_copy(update={"names": ("liver", "left kidney")})
    model = unetkit.Model(model.card.model_copy(update={"labels": labels}), model.members)
    options = {"images": tmp_path / "in"} if format == "stl" else {}
    check_same_results(model, tmp_path / "in", format, tmp_path, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_slide_goes_to_geojson_in_parts(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("unetkit.io.limits.MOST_WHOLE_VOXELS", 1000)
    model, array = models.untrained(**KINDS[kind]), models.blobs((1100, 96))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(array, tile=(64, 64), subifds=1)
        file.write(array[::2, ::2], tile=(64, 64), subfiletype=1)
    expected = io.read_mask(
        unetkit.predict(model, tmp_path / "a.tif", tmp_path / "z", format="ome-zarr").masks["a"]
    )
    monkeypatch.delattr(job.BatchJob, "_predict_whole")
    path = unetkit.predict(model, tmp_path / "a.tif", tmp_path / "out", format="geojson").masks["a"]
    found = io.read_mask(path).array
    np.testing.assert_array_equal(found @ [256, 1] if kind == "typed" else found, expected)
    assert (
        json.loads(path.read_text())["features"][0]["properties"]["classification"]["name"]
        in model.card.labels.names
    )


def test_a_format_that_cannot_fit_is_refused_before_any_work(tmp_path, monkeypatch):
    save(tmp_path / "in" / "a.png", models.blobs((20, 20)))
    monkeypatch.delattr(job.BatchJob, "pipeline")
    with pytest.raises(UnetkitError, match="RTSTRUCT cannot hold"):
        unetkit.predict(models.untrained(), tmp_path / "in", tmp_path / "out", format="rtstruct")
