"""Objects that each have a class, from the files to the scores."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import samples
import tifffile

import unetkit
from unetkit.errors import UnetkitError
from unetkit.geometry.image import StatedLabels
from unetkit.io import write_mask

TYPES = np.array([0, 1, 1, 2, 2, 1, 2])


def nuclei(shift=0):
    """Return six objects in two rows, which touch within and across their types."""
    objects = np.zeros((48, 56), np.uint16)
    for at in range(6):
        top, left = 4 + shift + 22 * (at // 3), 4 + shift + 12 * (at % 3)
        objects[top : top + 12, left : left + 12] = at + 1
    return objects


def save_planes(path, planes):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, np.array(planes, np.uint16), imagej=True, metadata={"axes": "CYX"})


def save_as(form, folder, name, objects):
    types = TYPES[objects]
    by_type = [objects * (types == each) for each in (1, 2)]
    if form == "number and type":
        save_planes(folder / f"masks/{name}.tif", [objects, types])
    elif form == "a plane for each class":
        save_planes(folder / f"masks/{name}.tif", [*by_type, 0 * objects, objects == 0])
    elif form == "a file for each class":
        for class_name, own in zip("12", by_type, strict=True):
            samples.save(folder / f"masks/type_{'ab'[int(class_name) - 1]}/{name}.png", own)
    picture = np.array([40, 130, 220])[types] + np.random.default_rng(0).normal(0, 5, types.shape)
    edges = (objects != np.roll(objects, 1, 0)) | (objects != np.roll(objects, 1, 1))
    samples.save(folder / f"images/{name}.png", (picture - 30 * (edges & (objects > 0))).astype(np.uint8))


def data_set(form, folder, count=3):
    for at in range(count):
        save_as(form, folder, f"tile{at}", nuclei(at))
    save_as(form, folder, "empty", 0 * nuclei())
    return folder


@pytest.mark.parametrize("form", ["number and type", "a plane for each class", "a file for each class"])
def test_each_form_is_recognised_counted_by_type_and_scored(form, tmp_path):
    data = data_set(form, tmp_path)
    assert unetkit.check(data).to_dict()["label_kind"] == "typed_instances"
    rows = [row for row in unetkit.measure(data).objects if row["case"] == "tile1"]
    assert [row["object"] for row in rows] == [1, 2, 5, 3, 4, 6]
    assert list(Counter(row["class"] for row in rows).values()) == [3, 3]
    scores = unetkit.evaluate(data / "masks", data)
    assert scores.mean["panoptic_quality"] == 1 and scores.tables["precision_by_iou"][0]["tp"] == 9


def test_a_wrong_type_is_a_miss_and_a_false_object_unless_the_types_are_merged(tmp_path):
    types = np.where(nuclei() == 1, 2, TYPES[nuclei()])
    save_planes(tmp_path / "truth/a.tif", [nuclei(), TYPES[nuclei()]])
    save_planes(tmp_path / "ours/a.tif", [nuclei() * 3, types])
    folders = tmp_path / "ours", tmp_path / "truth"
    found = [each["panoptic_quality"] for each in unetkit.evaluate(*folders).classes.values()]
    assert found == pytest.approx([2 / 2.5, 3 / 3.5])
    for options in ({"merge": "any=1,2"}, {"label_kind": "instances"}):
        mean = unetkit.evaluate(*folders, **options).mean
        assert (mean["panoptic_quality"], mean["truth_objects"]) == (1, 6)


@pytest.mark.parametrize("form", ["number and type", "a file for each class"])
def test_the_classes_alone_can_be_chosen_or_predicted(form, tmp_path):
    save_as(form, tmp_path / "data", "tile", nuclei())
    rows = unetkit.measure(tmp_path / "data", label_kind="classes").classes
    assert [row["area_px"] for row in rows] == [3 * 144] * 2
    assert "types_guessed" in {note.kind for note in unetkit.measure(tmp_path / "data").notes}
    if form == "number and type":
        samples.save(tmp_path / "ours/tile.png", TYPES[nuclei()].astype(np.uint8))
        mean = unetkit.evaluate(tmp_path / "ours", tmp_path / "data").mean
        assert mean["dice"] == 1 and mean["merges"] == 0.5


def test_planes_in_the_other_order_are_refused(tmp_path):
    save_planes(tmp_path / "a.tif", [TYPES[nuclei()], nuclei()])
    with pytest.raises(UnetkitError, match="object numbers first"):
        unetkit.measure(tmp_path / "a.tif", label_kind="typed_instances")


def test_a_mask_that_was_written_in_parts_reads_back(tmp_path):
    packed = unetkit.Image(nuclei().astype(np.uint32) * 256 + TYPES[nuclei()].astype(np.uint32), "yx")
    stated = StatedLabels("typed_instances", ((5, "tumour"), (9, "immune")), 0, by_model=True)
    write_mask(tmp_path / "a.tif", replace(packed, stated_labels=stated))
    rows = unetkit.measure(tmp_path / "a.tif").objects
    assert [(row["class"], row["object"]) for row in rows[2:4]] == [("tumour", 5), ("immune", 3)]


def test_a_model_learns_types_and_its_masks_read_back(tmp_path):
    data = data_set("number and type", tmp_path / "data", count=5)
    (data / "dataset.json").write_text('{"labels": {"background": 0, "tumour": 1, "immune": 2}}')
    model = unetkit.train(data, tmp_path / "run", steps=120, config=samples.TINY)
    assert model.card.labels.names == ("tumour", "immune")
    save_as("number and type", tmp_path / "new", "new", nuclei(7))
    (tmp_path / "new/dataset.json").write_text((data / "dataset.json").read_text())
    done = unetkit.predict(model, tmp_path / "new/images", tmp_path / "masks", probabilities=True)
    mask = unetkit.read(done.masks["new"])
    assert mask.channel_names == ("object", "class")
    assert len(np.unique(mask.array.reshape(-1, 2), axis=0)) == len(np.unique(mask.array[..., 0]))
    counts = {row["class"]: row["count"] for row in unetkit.measure(done.masks["new"], min_size=20).classes}
    assert counts == {"tumour": 3, "immune": 3}
    scores = unetkit.evaluate(tmp_path / "masks", tmp_path / "new", out=tmp_path / "scores")
    assert scores.mean["panoptic_quality"] > 0.7 and scores.mean["coco_average_precision"] > 0.5
    with pytest.raises(UnetkitError, match="objects that each have a class"):
        unetkit.predict(model, tmp_path / "new/images", tmp_path / "other", format="png")


def test_a_few_objects_of_one_class_in_float_planes_stay_apart():
    objects = nuclei() * (nuclei() <= 3)
    tile = np.stack([objects, *[0 * objects] * 4, objects == 0], axis=-1).astype(np.float64)
    assert [row["object"] for row in unetkit.measure([tile], axes="yxc").objects] == [1, 2, 3]
    assert unetkit.evaluate([tile], [tile], axes="yxc").mean["panoptic_quality"] == 1
    with pytest.raises(UnetkitError, match=r"'yxc' do not describe.*list\(array\)"):
        unetkit.measure(np.stack([tile, tile]), axes="yxc")


def test_a_model_is_scored_on_masks_with_the_axes_of_its_training(tmp_path):
    data = data_set("number and type", tmp_path / "data")
    for path in (data / "masks").iterdir():
        tifffile.imwrite(path, np.moveaxis(tifffile.imread(path), 0, -1))
    source = unetkit.DataSource(path=data, axes="yxc")
    model = unetkit.train(source, tmp_path / "run", steps=2, config=samples.TINY)
    assert unetkit.evaluate(model, data).case_rows() == unetkit.evaluate(model, data, axes="yxc").case_rows()
