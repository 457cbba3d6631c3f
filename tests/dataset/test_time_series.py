import json

import numpy as np
import pytest
import roifile
import samples
import tifffile
from time_series_files import beating_heart, save_cine, save_movie

import unetkit

HEART = beating_heart()
ENDS = HEART * np.isin(np.arange(10), (0, 5)).astype(np.uint8)


def write_cines(folder, masks=ENDS, **time):
    for number in range(4):
        cine = np.random.default_rng(number).normal(100 + 50 * HEART, 8).astype(np.float32)
        save_cine(folder / "images" / f"{'abcd'[number]}.nii.gz", cine, **time)
        if masks.ndim == 4:
            save_cine(folder / "masks" / f"{'abcd'[number]}.nii.gz", masks, **time)
        else:
            save_cine(folder / "masks" / f"{'abcd'[number]}.nii.gz", masks[..., None], **time)
    return folder


@pytest.mark.parametrize("time", [{}, {"unit": "unknown", "step": 1}])
@pytest.mark.parametrize("masks", [ENDS, (ENDS > 0).astype(np.uint8)])
def test_each_labelled_frame_is_a_case_and_a_patients_frames_stay_together(tmp_path, masks, time):
    found = unetkit.check(write_cines(tmp_path, masks, **time))
    assert not found.faults
    assert found.groups() == [[f"{name}_frame000", f"{name}_frame005"] for name in "abcd"]
    assert (found.dataset.channels, len(found.dataset.scheme.names)) == (1, masks.max())
    assert np.array_equal(found.dataset.load(found.dataset.cases[1])[1].classes, masks[..., 5])


def test_a_3d_mask_or_a_dataset_json_keeps_the_fourth_axis_channels(tmp_path):
    assert unetkit.check(write_cines(tmp_path / "a", HEART[..., 0])).dataset.channels == 10
    data = write_cines(tmp_path / "b", (ENDS > 0).astype(np.uint8))
    (data / "dataset.json").write_text(json.dumps({"modality": {str(at): f"echo {at}" for at in range(10)}}))
    assert unetkit.check(data).dataset.channels == 10


def test_a_one_hot_mask_is_not_taken_for_time(tmp_path):
    one_hot = np.eye(3, dtype=np.uint8)[HEART[..., 0]]
    rows = unetkit.measure(save_cine(tmp_path / "a.nii.gz", one_hot, "sec", 2.3)).classes
    assert all("frame" not in row for row in rows)


def test_a_mask_with_other_frames_is_a_fault(tmp_path):
    faults = unetkit.check(write_cines(tmp_path, ENDS[..., :6])).faults
    assert [fault.kind for fault in faults] == ["frames_disagree"] * 4


def test_a_time_lapse_trains_from_a_plain_stack_of_masks(tmp_path):
    rng = np.random.default_rng(0)
    for name in "abc":
        movie, objects = map(np.stack, zip(*(samples.discs(rng) for _ in range(5)), strict=True))
        objects[1:4] = 0
        save_movie(tmp_path / "data/images" / f"{name}.tif", movie)
        (tmp_path / "data/masks").mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / "data/masks" / f"{name}.tif", (objects > 0).astype(np.uint8))
    model = unetkit.train(tmp_path / "data", tmp_path / "run", model="unet", steps=2, config=samples.TINY)
    assert model.card.preprocessing.image_dims == 2
    again = unetkit.check(tmp_path / "run/dataset.yaml").dataset
    assert sorted(case.part for case in again.cases) == ["train"] * 4 + ["validation"] * 2


def test_one_picture_is_no_mask_for_a_time_lapse(tmp_path):
    picture, objects = samples.discs(np.random.default_rng(0))
    save_movie(tmp_path / "images/a.tif", np.stack([picture] * 3))
    samples.save(tmp_path / "masks/a.png", objects.astype(np.uint8))
    assert [fault.kind for fault in unetkit.check(tmp_path).faults] == ["mask_without_frames"]


def test_measure_gives_rows_for_the_labelled_frames(tmp_path):
    rows = unetkit.measure(save_cine(tmp_path / "heart.nii.gz", ENDS), classes=2).classes
    assert [(row["case"], row["frame"], row["time_seconds"]) for row in rows] == [
        ("heart", 0, 0),
        ("heart", 5, 0.2),
    ]
    assert [row["volume_ml"] for row in rows] == pytest.approx(
        [(HEART[..., at] == 2).sum() * 0.018 for at in (0, 5)]
    )


def test_evaluate_scores_only_the_labelled_frames(tmp_path):
    predicted = HEART.copy()
    predicted[..., 5] = 0
    save_cine(tmp_path / "predicted/heart.nii.gz", predicted)
    scores = unetkit.evaluate(tmp_path / "predicted", save_cine(tmp_path / "truth/heart.nii.gz", ENDS).parent)
    assert [(case.name, case.group, case.dice) for case in scores.cases] == [
        ("heart_frame000", "heart", 1),
        ("heart_frame005", "heart", 0),
    ]


def test_imagej_outlines_label_the_frames_that_they_were_drawn_on(tmp_path):
    save_movie(
        tmp_path / "movie.tif", np.stack([samples.discs(np.random.default_rng(at))[0] for at in range(5)])
    )
    rois = []
    for frame, side in ((1, 10), (3, 20)):
        rois.append(
            roifile.ImagejRoi.frompoints(
                [[5, 5], [5 + side, 5], [5 + side, 15], [5, 15]], t=frame, name=f"cell {frame}"
            )
        )
    roifile.roiwrite(tmp_path / "movie.zip", rois)
    cases = unetkit.check(tmp_path).dataset.cases
    assert [(case.name, case.class_voxels[1]) for case in cases] == [
        ("movie_frame001", 100),
        ("movie_frame003", 200),
    ]
    assert [(row["frame"], row["area_px"]) for row in unetkit.measure(tmp_path).classes] == [
        (1, 100),
        (3, 200),
    ]
