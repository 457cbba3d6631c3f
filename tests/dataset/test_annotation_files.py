"""Outlines and run lengths as the labels of data sets, through check, evaluate and measure."""

import json

import numpy as np
import pytest
from samples import TINY, discs, save

import unetkit
from unetkit import io
from unetkit.errors import UnetkitError


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]


def picture(path, seed):
    save(path, np.random.default_rng(seed).integers(0, 255, (64, 80), np.uint8))


def write_geojson(path, shapes):
    features = [
        {
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"classification": {"name": name}},
        }
        for name, ring in shapes
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"features": features}))


def write_coco(path, sides):
    content = {
        "images": [{"id": k, "file_name": name, "height": 64, "width": 80} for k, name in enumerate(sides)],
        "categories": [{"id": 4, "name": "polyp"}],
        "annotations": [
            {"image_id": k, "category_id": 4, "segmentation": [np.ravel(square(3, 5, side)).tolist()]}
            for k, side in enumerate(sides.values())
            if side
        ],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def checked(path, **options):
    return unetkit.check(unetkit.DataSource(path=path, **options)).to_dict()


def areas(path, **options):
    return {
        (r["case"], r["class"]): r["area_px"] for r in unetkit.measure(path, **options).to_dict()["classes"]
    }


@pytest.fixture
def nuclei(tmp_path):
    """One picture has a single nucleus and one has none, so only the whole set shows the label kind."""
    for k, count in enumerate([14, 12, 1, 0]):
        picture(tmp_path / "Tissue Images" / f"s{k}.png", k)
        shapes = [("tumour" if at % 7 else "immune", square(5 * at, 9, 5)) for at in range(count)]
        write_geojson(tmp_path / "Annotations" / f"s{k}.png.geojson", shapes)
    return tmp_path


def test_many_small_outlines_are_objects_and_classes_chooses_among_them(nuclei):
    for options, count in [({}, 27), ({"classes": "tumour"}, 22), ({"ignore": "tumour"}, 5)]:
        assert len(unetkit.measure(nuclei, **options).to_dict()["objects"]) == count
    for options, names in [({}, {"immune", "tumour"}), ({"merge": "cell=immune,tumour"}, {"cell"})]:
        objects = unetkit.measure(nuclei, **options).to_dict()["objects"]
        assert (len(objects), {row["class"] for row in objects}) == (27, names)
    assert areas(nuclei, label_kind="classes")["s1", "immune"] == 50
    with pytest.raises(UnetkitError, match="no class is stroma"):
        unetkit.measure(nuclei, classes="stroma")


def test_a_bad_file_is_named_and_the_other_cases_go_on(nuclei):
    (nuclei / "Annotations" / "s2.png.geojson").write_text('{"features": [{"geom')
    found = checked(nuclei)
    assert len(found["cases"]) == 3
    assert ["s2.png.geojson" in fault for fault in found["faults"]] == [True]


def test_a_class_without_outlines_is_absent_and_nested_classes_overlap(tmp_path):
    for k, shapes in enumerate(
        [[("disc", square(5, 5, 30)), ("cup", square(9, 9, 20))], [("disc", square(5, 5, 20))]]
    ):
        picture(tmp_path / f"eye{k}.png", k)
        write_geojson(tmp_path / f"eye{k}.geojson", [*shapes, ("Ignore*", square(50, 5, 20))])
    assert areas(tmp_path) == {
        ("eye0", "disc"): 900,
        ("eye0", "cup"): 400,
        ("eye1", "disc"): 400,
        ("eye1", "cup"): 0,
    }


def test_smaller_outlines_lie_on_top_and_leave_no_hole_when_they_are_left_out(tmp_path):
    picture(tmp_path / "a.png", 0)
    write_geojson(tmp_path / "a.geojson", [("nucleus", square(9, 9, 10)), ("cell", square(5, 5, 30))])
    assert areas(tmp_path, label_kind="classes") == {("a", "nucleus"): 100, ("a", "cell"): 800}
    assert areas(tmp_path, label_kind="instances", classes="cell") == {("a", "cell"): 900}


def test_training_learns_the_kind_and_the_classes_of_outlines(nuclei, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    unetkit.train(nuclei, run, model="unet", steps=2, config=TINY)
    labels = unetkit.load(run).card.labels
    assert (labels.kind, labels.names) == ("typed_instances", ("immune", "tumour"))


def test_predicted_and_corrected_outlines_mix_also_in_a_manifest(nuclei):
    objects = np.zeros((64, 80), np.uint8)
    objects[:4, :4], objects[:4, 4:8] = 1, 2
    stated = io.StatedLabels("instances", ((1, "tumour"),), 0, by_model=True)
    io.write_mask(nuclei / "Annotations" / "s3.png.geojson", io.Image(objects, "yx", stated_labels=stated))
    rows = (f"Tissue Images/s{k}.png,Annotations/s{k}.png.geojson\n" for k in range(4))
    (nuclei / "cases.csv").write_text("image,label\n" + "".join(rows))
    for data in (nuclei, nuclei / "cases.csv"):
        assert len(unetkit.measure(data).to_dict()["objects"]) == 29


def test_masks_of_pixels_win_and_other_files_are_harmless(nuclei):
    for k in range(4):
        save(nuclei / "masks" / f"s{k}.png", np.tri(64, 80, dtype=np.uint8))
    for name in ("meta.json", "scan.xml", "ages.csv", "code.zip", "print.stl"):
        (nuclei / name).write_text("{}")
    assert set(areas(nuclei).values()) == {64 * 65 // 2}
    assert checked(nuclei)["faults"] == checked(nuclei, labels="Annotations")["faults"] == []


def test_one_coco_file_labels_the_images_of_its_part_for_every_command(tmp_path):
    data, out = tmp_path / "data", tmp_path / "predicted"
    for seed, (part, sides) in enumerate(
        {"train": {"1.png": 20, "2.png": 0, "3.png": 22}, "test": {"1.png": 30}}.items()
    ):
        write_coco(data / "annotations" / f"instances_{part}.json", sides | {"gone.png": 9})
        for k, name in enumerate(sides):
            picture(data / f"{part}2024" / name, 10 * seed + k)
    assert sorted(areas(data).values()) == [0, 400, 484, 900]
    assert sorted(areas(data / "annotations" / "instances_train.json").values()) == [0, 400, 484]
    found = unetkit.check(data, out=tmp_path / "sheet").to_dict()
    assert found["faults"] == []
    assert any("gone.png" in note for note in found["notes"])
    assert checked(tmp_path / "sheet" / "dataset.yaml")["cases"] == found["cases"]
    mask = np.zeros((64, 80), np.uint8)
    mask[5:35, 3:18] = 1
    out.mkdir()
    io.write_mask(out / "1.geojson", io.Image(mask, "yx"), {1: "polyp"})
    for truth in (data, data / "annotations" / "instances_test.json", tmp_path / "sheet" / "dataset.yaml"):
        assert [row["dice"] for row in unetkit.evaluate(out, truth).to_dict()["cases"]] == [
            pytest.approx(2 / 3)
        ]


def write_run_lengths(folder, order, shape, shows_objects=True, title="EncodedPixels"):
    rng, rows, masks = np.random.default_rng(0), [f"ImageId,{title}"], []
    for k in range(4):
        image, objects = discs(rng, shape)
        save(folder / "train" / f"im{k}.png", image if shows_objects else rng.permuted(image))
        runs = np.flatnonzero(np.diff(np.r_[0, (objects > 0).ravel(order), 0])) + 1
        runs[1::2] -= runs[::2]
        rows.append(f"im{k}.png,{' '.join(map(str, runs))}")
        masks.append(objects > 0)
    (folder / "train.csv").write_text("\n".join(rows))
    return masks


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(48, 48), (48, 49), (40, 80)])
def test_the_direction_of_run_lengths_follows_from_the_images(tmp_path, order, shape):
    for k, mask in enumerate(write_run_lengths(tmp_path, order, shape)):
        like = io.read(tmp_path / "train" / f"im{k}.png")
        np.testing.assert_array_equal(io.read_mask(tmp_path / "train.csv", like=like), mask)
    assert len(checked(tmp_path)["cases"]) == len(checked(tmp_path / "train.csv")["cases"]) == 4


def test_an_unclear_direction_is_asked_for(tmp_path):
    write_run_lengths(tmp_path, "F", (48, 48), shows_objects=False)
    assert "'EncodedPixels columns'" in checked(tmp_path)["faults"][0]
    masks = write_run_lengths(tmp_path, "F", (48, 48), False, "EncodedPixels columns")
    like = io.read(tmp_path / "train" / "im0.png")
    np.testing.assert_array_equal(io.read_mask(tmp_path / "train.csv", like=like), masks[0])
