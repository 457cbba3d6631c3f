import csv
import shutil

import nibabel
import numpy as np
import pytest
import samples

import unetkit
from unetkit import UnetkitError
from unetkit.config.plan import PostProcessing


@pytest.fixture
def images(pictures, tmp_path):
    return shutil.copytree(pictures / "images", tmp_path / "images")


def test_one_bad_file_costs_only_itself_and_a_rerun_does_the_rest(picture_run, images, tmp_path):
    good = (images / "case_3.png").read_bytes()
    (images / "case_3.png").write_bytes(good[:200])
    with pytest.raises(UnetkitError, match=r"1 of 8 cases failed(.|\n)*case_3\.png"):
        unetkit.predict(picture_run, images, tmp_path / "out")
    assert len(list((tmp_path / "out").glob("*.png"))) == 7
    (images / "case_3.png").write_bytes(good)
    done = unetkit.predict(picture_run, images, tmp_path / "out")
    assert set(done.masks) - set(done.skipped) == {"case_3"}
    assert (tmp_path / "out" / "previews" / "review.html").read_text().count("data:image/jpeg") == 8


def test_a_changed_input_model_or_option_is_stale(picture_run, images, tmp_path):
    model, out = unetkit.load(picture_run), tmp_path / "out"
    unetkit.predict(model, images, out, probabilities=True)
    shutil.copy(images / "case_0.png", images / "case_1.png")
    (out / "case_2.png").unlink()
    done = unetkit.predict(model, images, out, probabilities=True)
    assert set(done.masks) - set(done.skipped) == {"case_1", "case_2"}
    assert (out / "case_1.png").read_bytes() == (out / "case_0.png").read_bytes()
    other = model.with_prediction(
        model.card.prediction.model_copy(update={"clean_up": PostProcessing(min_voxels=3)})
    )
    assert not unetkit.predict(other, images, out, probabilities=True).skipped
    assert not unetkit.predict(other, images, out).skipped
    assert not list((out / "probabilities").iterdir())  # they belonged to the masks that were replaced


def test_nothing_of_the_users_is_overwritten(picture_run, pictures, images, tmp_path):
    truth = shutil.copytree(pictures / "masks", tmp_path / "truth")
    with pytest.raises(UnetkitError, match="already there"):
        unetkit.predict(picture_run, images, truth)
    assert all(
        file.read_bytes() == (truth / file.name).read_bytes() for file in (pictures / "masks").iterdir()
    )
    with pytest.raises(UnetkitError, match="holds the images"):
        unetkit.predict(picture_run, images, images, overwrite=True)
    corrected = unetkit.predict(picture_run, images, tmp_path / "out").masks["case_0"]
    samples.save(corrected, np.zeros((48, 56), np.uint8))
    with pytest.raises(UnetkitError, match=r"case_0\.png was edited"):
        unetkit.predict(picture_run, images, tmp_path / "out", tta=True)
    assert not unetkit.read(corrected).array.any()
    unetkit.predict(picture_run, images, tmp_path / "out", tta=True, overwrite=True)
    assert unetkit.read(corrected).array.any()


def test_review_puts_the_doubtful_first_and_keeps_names_as_text(picture_run, images, tmp_path):
    picture = unetkit.read(images / "case_0.png").array
    noisy = np.clip(picture + np.random.default_rng(0).normal(0, 150, picture.shape), 0, 255)
    samples.save(images / "=1+1.png", noisy.astype(np.uint8))
    unetkit.predict(picture_run, images, tmp_path / "out")
    first, second, *_ = csv.DictReader((tmp_path / "out" / "review.csv").read_text().splitlines())
    assert first["case"] == "'=1+1"
    assert "contrast" in first["warnings"]
    assert not second["warnings"]


def test_volumes_keep_their_header_and_can_be_scored(scan_run, scans, tmp_path):
    mask = nibabel.load(
        unetkit.predict(scan_run, scans / "images", tmp_path, probabilities=True).masks["scan_0"]
    )
    np.testing.assert_array_equal(mask.affine, nibabel.load(scans / "images" / "scan_0.nii.gz").affine)
    scores = unetkit.evaluate(tmp_path, scans / "labels").mean
    assert scores["dice"] > 0.8
    assert scores["roc_auc"] > 0.98


def test_another_image_of_the_same_name_does_not_take_the_mask(picture_run, images, tmp_path):
    for number, patient in enumerate("ab"):
        (tmp_path / patient).mkdir()
        shutil.copy(images / f"case_{number}.png", tmp_path / patient / "scan.png")
    mask = unetkit.predict(picture_run, tmp_path / "a", tmp_path / "out").masks["scan"]
    before = mask.read_bytes()
    with pytest.raises(UnetkitError, match="another image of the same name"):
        unetkit.predict(picture_run, tmp_path / "b", tmp_path / "out")
    assert mask.read_bytes() == before
    assert unetkit.predict(picture_run, (tmp_path / "a").rename(tmp_path / "moved"), tmp_path / "out").skipped


def test_a_refused_format_leaves_the_earlier_masks(scan_run, scans, tmp_path):
    scan = scans / "images" / "scan_0.nii.gz"
    mask = unetkit.predict(scan_run, scan, tmp_path).masks["scan_0"]
    with pytest.raises(UnetkitError, match="PNG cannot hold"):
        unetkit.predict(scan_run, scan, tmp_path, format="png")
    assert mask.exists()
