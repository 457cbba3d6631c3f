import json

import numpy as np
import pytest
import samples
import tifffile
from models import blobs, untrained

import unetkit
from unetkit import io
from unetkit.dataset import outlined_slides
from unetkit.labels.annotation import IGNORE

PIXELS = np.tile(blobs((256, 256)), (6, 8))


def write_slide(path, pixels=PIXELS):
    """Write a pyramid of 0.5 µm pixels, with a second level that is four times as coarse."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "axes": "YX"}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(pixels, tile=(256, 256), subifds=1, metadata=sizes)
        file.write(pixels[2::4, 2::4], tile=(256, 256), subfiletype=1)
    return path


def square(name, x, y, side):
    ring = [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]
    properties = {"classification": {"name": name}} if name else {}
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": properties,
    }


def checked(folder, *features):
    write_slide(folder / "slide.ome.tif")
    (folder / "slide.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    found = unetkit.check(folder)
    assert not found.faults
    return found.dataset


def test_only_the_outlines_of_several_classes_are_annotated(tmp_path, monkeypatch):
    monkeypatch.setattr(outlined_slides, "_TILE_PIXELS", 1024)
    dataset = checked(tmp_path, square("tumour", 100, 200, 300), square("stroma", 900, 1100, 400))
    counts = dict(
        zip(
            ("background", *dataset.scheme.names),
            np.sum([c.class_voxels for c in dataset.cases], 0),
            strict=True,
        )
    )
    assert counts == {"background": 0, "tumour": 300**2, "stroma": 400**2}
    assert len({case.group for case in dataset.cases}) == 1 < len(dataset.cases)
    assert np.array_equal(dataset.load(dataset.cases[0])[0].array, PIXELS[200:500, 100:400])


def test_a_slide_with_only_a_marked_region_is_background_there(tmp_path):
    write_slide(tmp_path / "healthy.ome.tif", PIXELS[::-1].copy())
    (tmp_path / "healthy.geojson").write_text(json.dumps([square("Region*", 100, 100, 300)]))
    dataset = checked(tmp_path, square("tumour", 400, 400, 400))
    assert dataset.scheme.names == ("tumour",)
    assert [case.class_voxels for case in dataset.cases if "healthy" in case.name] == [(300**2, 0)]


def test_one_class_gets_a_margin_of_background(tmp_path):
    (case,) = checked(tmp_path, square("tumour", 400, 400, 400)).cases
    assert case.class_voxels == (600**2 - 400**2, 400**2)


@pytest.mark.parametrize("name", ["Region*", None])
def test_a_marked_region_is_completely_annotated_and_no_class(tmp_path, name):
    cells = [square("nucleus", 520 + 30 * at, 540, 10) for at in range(6)]
    dataset = checked(tmp_path, square(name, 500, 500, 220), *cells)
    annotation = dataset.load(dataset.cases[0])[1]
    assert (dataset.scheme.names, annotation.instances.max()) == (("nucleus",), 6)
    assert np.count_nonzero(annotation.classes != IGNORE) == 220**2


def test_large_regions_train_at_a_coarser_level(tmp_path, monkeypatch):
    monkeypatch.setattr(outlined_slides, "_MOST_TRAINING_PIXELS", 500**2)
    (case,) = checked(tmp_path / "data", square("tumour", 400, 400, 800)).cases
    assert (case.spacing, case.class_voxels[1]) == (pytest.approx((0.002, 0.002)), 200**2)
    model = unetkit.train(tmp_path / "data", tmp_path / "run", model="unet", steps=1, config=samples.TINY)
    assert model.card.preprocessing.spacing_mm and not model.card.field_of_view
    with pytest.raises(unetkit.UnetkitError, match="learned from every labelled case"):
        unetkit.evaluate(model, tmp_path / "data")


def test_a_slide_is_predicted_at_the_models_level_and_its_results_lie_on_the_slide(tmp_path, monkeypatch):
    model = untrained(grid={"spacing_mm": (0.002, 0.002), "assumed_spacing_mm": (0.002, 0.002)})
    path, coarse = (
        write_slide(tmp_path / "slide.ome.tif", PIXELS[:512, :768]),
        model.predict(PIXELS[2:512:4, 2:768:4]).array,
    )
    enlarged = np.kron(coarse, np.ones((4, 4), np.uint8))
    assert np.array_equal(
        io.read(unetkit.predict(model, path, tmp_path / "a").masks["slide"]).array, enlarged
    )
    outlines = unetkit.predict(model, path, tmp_path / "b", format="geojson").masks["slide"]
    assert np.array_equal(io.read_mask(outlines, like=io.read(path)).array, enlarged)

    monkeypatch.setattr("unetkit.io.limits.MOST_WHOLE_VOXELS", 1000)
    mask = io.read_mask(unetkit.predict(model, path, tmp_path / "c").masks["slide"])
    assert np.array_equal(mask.array, coarse)
    assert [(axis.scale, axis.offset) for axis in mask.source.axes] == [(2, 0.75)] * 2


def test_evaluate_does_not_score_the_rest_of_a_slide(tmp_path):
    checked(tmp_path / "data", square("tumour", 400, 400, 400))
    predicted = np.zeros(PIXELS.shape, np.uint8)
    predicted[400:800, 400:800] = predicted[1200:, 1200:] = 1
    samples.save(tmp_path / "predicted/slide.png", predicted)
    assert unetkit.evaluate(tmp_path / "predicted", tmp_path / "data").mean["dice"] == 1
