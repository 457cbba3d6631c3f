import numpy as np
import pytest
import samples

import unetkit
from unetkit import DataSource, Image, UnetkitError, io

PICTURES, OBJECTS = map(
    list, zip(*(samples.discs(np.random.default_rng(seed)) for seed in range(5)), strict=True)
)
MASKS = [each > 0 for each in OBJECTS]


def test_arrays_train_the_model_that_their_files_do(tmp_path):
    for at, (picture, mask) in enumerate(zip(PICTURES, MASKS, strict=True)):
        samples.save(tmp_path / f"data/images/case_{at}.png", picture)
        samples.save(tmp_path / f"data/masks/case_{at}.png", mask.astype(np.uint8))
    options = {"model": "unet", "steps": 3, "config": samples.TINY}
    pairs = list(zip(PICTURES, MASKS, strict=True))
    from_files = unetkit.train(tmp_path / "data", tmp_path / "a", **options)
    from_arrays = unetkit.train(pairs, tmp_path / "b", **options)
    for name, weights in from_files.members[0].items():
        assert np.array_equal(weights, from_arrays.members[0][name])
    assert not (tmp_path / "b/dataset.yaml").exists()
    assert unetkit.train(pairs, tmp_path / "b", resume=True, **options).digest() == from_arrays.digest()


def test_the_forms_of_training_data_agree(tmp_path):
    pairs = dict(zip("abcde", zip(PICTURES, MASKS, strict=True), strict=True))
    named = unetkit.check(DataSource(pairs=pairs, spacing=0.5), out=tmp_path).dataset.cases
    listed = unetkit.check((PICTURES, MASKS)).dataset.cases
    assert [(case.name, case.spacing) for case in named] == [(name, (0.5, 0.5)) for name in "abcde"]
    assert [case.class_voxels for case in named] == [case.class_voxels for case in listed]


def test_an_array_takes_the_axes_and_the_spacing_of_its_image():
    values, labels, affine = samples.scan(np.random.default_rng(0))
    (row,) = unetkit.measure(labels, images=Image(values, "xyz", affine), classes=2).classes
    assert row["volume_ml"] == pytest.approx((labels == 2).sum() * 1.5 / 1000)
    assert row["mean_intensity"] == pytest.approx(values[labels == 2].mean())
    assert row["centroid_x_px"] == pytest.approx(np.nonzero(labels == 2)[0].mean())


def test_evaluate_takes_arrays_images_and_files_together(tmp_path):
    shifted = [np.roll(mask, 2, axis=0) for mask in MASKS]
    io.write_mask(tmp_path / "a.png", Image(MASKS[0], "yx"))
    truth = [tmp_path / "a.png", Image(MASKS[1], "yx"), *MASKS[2:]]
    scores = unetkit.evaluate(shifted, truth, out=tmp_path / "scores")
    assert [case.dice for case in scores.cases] == pytest.approx(list(map(samples.dice, shifted, MASKS)))
    by_name = unetkit.evaluate({"a": MASKS[0], "b": MASKS[1]}, {"b": MASKS[1], "a": MASKS[0]})
    assert [(case.name, case.dice) for case in by_name.cases] == [("a", 1), ("b", 1)]


@pytest.mark.parametrize(
    ("predictions", "truth", "cause"),
    [
        (MASKS, MASKS[:2], "5 predictions, but 2"),
        (MASKS[0], MASKS[0].T, "56×48, but its case is 48×56"),
        ({"a": MASKS[0]}, {"b": MASKS[0]}, "'a' lacks"),
        (np.zeros(4), np.zeros(4), "no picture or volume"),
    ],
)
def test_arrays_that_do_not_fit_name_the_cause(predictions, truth, cause):
    with pytest.raises(UnetkitError, match=cause):
        unetkit.evaluate(predictions, truth)


def test_measure_takes_a_field_of_view_and_outer_objects_as_arrays():
    view = np.zeros_like(MASKS[0])
    view[:24] = True
    assert unetkit.measure(MASKS[0], roi=view).classes[0]["area_px"] == (MASKS[0] & view).sum()
    plain, held = (unetkit.measure(MASKS[0], inside=outer).objects[0] for outer in (None, ~view | MASKS[0]))
    assert held.keys() > plain.keys()


def test_measure_takes_paths_in_any_collection(tmp_path):
    paths = {name: tmp_path / f"{name}.png" for name in "ab"}
    for path in paths.values():
        io.write_mask(path, Image(MASKS[0], "yx"))
    for given in (paths, paths.values(), tmp_path.glob("*.png")):
        assert {row["case"] for row in unetkit.measure(given).classes} == {"a", "b"}
