import json
import shutil
from functools import partialmethod

import models
import nibabel
import numpy as np
import PIL.Image
import psutil
import pytest
import samples
from samples import TINY, with_settings
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unetkit
from unetkit import DataSource, UnetkitError
from unetkit.io import read_mask
from unetkit.networks import MODEL_NAMES
from unetkit.networks.download import weights_available
from unetkit.training import session
from unetkit.util.spill_cache import SpillCache

NEEDS_VGG = {("vgg-unet", None), ("vgg-unet", "paper"), ("fcn8s", "paper")}


def validation(run):
    return json.loads((run / "validation.json").read_text())


def skip_without_weights(model, preset=None):
    if (model, preset) in NEEDS_VGG and not weights_available("vgg16.tv_in1k"):
        pytest.skip("the VGG-16 weights cannot be downloaded")


def test_a_run_holds_what_the_docs_say(picture_run):
    names = {"model.safetensors", "plan.yaml", "split.json", "log.csv", "report.html", "validation.json"}
    assert names < {file.name for file in picture_run.iterdir()}
    assert not list(picture_run.glob("checkpoint*"))
    (fold,) = json.loads((picture_run / "split.json").read_text())["folds"]
    assert sorted(fold["training"] + fold["validation"]) == [f"case_{n}" for n in range(8)]
    assert len(unetkit.load(picture_run).card.learned_from) == len(fold["training"])
    assert "80 steps of 4 patches of 32×32" in (picture_run / "report.html").read_text()
    losses = EventAccumulator(str(picture_run)).Reload().Scalars("loss")
    assert losses[-1].step == 80
    assert losses[-1].value < losses[0].value / 2


def test_the_validation_score_is_what_predict_and_evaluate_give(scan_run, scans, tmp_path, monkeypatch):
    (case,) = json.loads((scan_run / "split.json").read_text())["folds"][0]["validation"]
    image = scans / "images" / f"{case}.nii.gz"
    compiled = unetkit.predict(scan_run, image, tmp_path / "compiled").masks[case]
    # Validation runs in PyTorch. In bfloat16, OpenVINO can round a voxel at an edge the other way.
    monkeypatch.setattr(unetkit.Model, "predictor", partialmethod(unetkit.Model.predictor, compiled=False))
    mask = unetkit.predict(scan_run, image, tmp_path / "plain").masks[case]
    assert np.mean(unetkit.read(mask).array != unetkit.read(compiled).array) < 1e-3
    scores = unetkit.evaluate(mask, scans / "labels" / f"{case}.nii.gz")
    assert scores.mean["dice"] == pytest.approx(validation(scan_run)["mean"]["dice"])


def test_a_runs_own_plan_gives_the_same_model(picture_run, pictures, tmp_path):
    again = unetkit.train(pictures, tmp_path, steps=80, config=picture_run / "plan.yaml")
    assert again.digest() == unetkit.load(picture_run).digest()


@pytest.mark.parametrize("model", ["auto", *MODEL_NAMES])
def test_every_model_learns(tmp_path, model):
    skip_without_weights(model)
    data = samples.write_pictures(tmp_path / "data", radius=12)  # FCN-8s draws nothing finer than 8 pixels
    config = {"training": {"batch": 4}} if model in ("fcn8s", "unet-original") else TINY
    unetkit.train(data, tmp_path / "run", model=model, steps=70, config=config)
    assert validation(tmp_path / "run")["mean"]["dice"] > 0.85


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_every_paper_recipe_trains_and_predicts(pictures, tmp_path, model):
    skip_without_weights(model, "paper")
    config = {"training": {"patch": [188, 188] if model == "unet-original" else [32, 32], "batch": 2}}
    config["network"] = {"widths": [8] * (6 if model in ("fcn8s", "dra-unet") else 5)}
    if model == "vnet":
        config["network"] = {"widths": [4, 8, 16, 32, 64]}
    unetkit.train(pictures, tmp_path, model=model, preset="paper", steps=2, config=config)
    probabilities = np.asarray(unetkit.load(tmp_path).probabilities(pictures / "images" / "case_0.png"))
    assert probabilities.shape == (48, 56, 1)
    assert np.isfinite(probabilities).all()


def test_each_level_is_scored_and_can_be_run(pictures, tmp_path):
    config = with_settings(TINY, network={"widths": [8, 8, 8]})
    model = unetkit.train(pictures, tmp_path, model="unet++", steps=60, config=config)
    first, second = validation(tmp_path)["tables"]["Pruning levels"]
    assert first["parameters"] < second["parameters"]
    assert min(first["dice"], second["dice"]) > 0.85
    picture = pictures / "images" / "case_0.png"
    low, high, both = (np.asarray(model.probabilities(picture, level=level)) for level in (1, 2, None))
    assert np.abs(low - high).max() > 0.05
    np.testing.assert_allclose((low + high) / 2, both, atol=0.02)


def test_biplane_fusion_never_loses_on_validation(scans, tmp_path):
    model = unetkit.train(scans, tmp_path, model="dra-unet", steps=80, config=TINY)
    scores = validation(tmp_path)
    alone = [row["dice"] for row in scores["tables"]["Plane weights"] if 1 in (row["axial"], row["coronal"])]
    assert len(alone) == 2
    assert scores["mean"]["dice"] >= max(alone) >= min(alone) > 0.6
    with pytest.raises(UnetkitError, match="no orientation"):
        model.predict(unetkit.Image(np.zeros((9, 9, 9)), "zyx"))
    with pytest.raises(UnetkitError, match="2D picture"):
        model.predict(unetkit.Image(np.zeros((9, 9)), "yx"))


@pytest.mark.parametrize(
    "training", [{}, {"separation": "gap", "weight_map": {"border_weight": 30}, "losses": {"ce": 1}}]
)
def test_touching_objects_come_back_apart(tmp_path, training):
    def pairs(rng):
        y, x = np.indices((48, 56))
        top, left = rng.integers(10, 38), rng.integers(10, 32)
        distances = np.hypot(y - top, x - np.array([left, left + 13])[:, None, None])
        objects = (distances.argmin(0) + 1) * (distances.min(0) < 7.5)
        picture = 40 + (objects > 0) * (190 - 12 * distances.min(0)) + rng.normal(0, 4, y.shape)
        return picture.astype(np.uint8), objects.astype(np.uint16)

    for number in range(6):
        picture, objects = pairs(np.random.default_rng(number))
        samples.save(tmp_path / "data" / "images" / f"{number}.png", picture)
        samples.save(tmp_path / "data" / "masks" / f"{number}.png", objects)
    source = DataSource(path=tmp_path / "data", label_kind="instances")
    model = unetkit.train(
        source, tmp_path / "run", model="unet", steps=150, config=with_settings(TINY, training=training)
    )
    mask = np.asarray(model.predict(pairs(np.random.default_rng(50))[0]))
    assert mask.dtype == np.uint16
    assert (np.bincount(mask.ravel())[1:] > 100).tolist() == [True, True]


def test_overlapping_classes_get_a_plane_each(tmp_path):
    for number in range(6):
        picture, objects = samples.discs(np.random.default_rng(number))
        picture = np.where(objects == 3, 250, picture).astype(np.uint8)
        samples.save(tmp_path / "data" / f"case{number}" / "image.png", picture)
        for name, mask in {"cell": objects > 0, "bright": objects == 3}.items():
            samples.save(tmp_path / "data" / f"case{number}" / "masks" / f"{name}.png", mask)
    unetkit.train(tmp_path / "data", tmp_path / "run", model="unet", steps=120, config=TINY)
    mask = unetkit.predict(
        tmp_path / "run", tmp_path / "data" / "case5" / "image.png", tmp_path / "out"
    ).masks
    bright, cell = np.moveaxis(unetkit.read(*mask.values()).array > 0, -1, 0)
    assert samples.dice(cell, objects > 0) > 0.85
    assert samples.dice(bright, objects == 3) > 0.8


def test_drive_trains_as_downloaded_and_learns_only_inside_the_field_of_view(tmp_path):
    inside = np.zeros((48, 56), bool)
    inside[:, :38] = True
    for number in range(21, 29):
        picture, objects = samples.discs(np.random.default_rng(number), count=6)
        folder = tmp_path / "DRIVE" / "training"
        samples.save(
            folder / "images" / f"{number}_training.tif", np.dstack([picture, picture // 2, picture // 3])
        )
        samples.save(
            folder / "1st_manual" / f"{number}_manual1.gif", ((objects > 0) & inside).astype(np.uint8) * 255
        )
        samples.save(folder / "mask" / f"{number}_training_mask.gif", inside.astype(np.uint8) * 255)
    config = with_settings(TINY, training={"augmentation": {"flip_axes": [0, 1]}})
    model = unetkit.train(tmp_path / "DRIVE", tmp_path / "run", model="u3+gan", steps=70, config=config)
    mask = np.asarray(model.predict(folder / "images" / "28_training.tif")) > 0
    assert (
        samples.dice(mask[:, 38:], objects[:, 38:] > 0) > 0.85
    )  # unlabelled there, and not learned as empty
    assert validation(tmp_path / "run")["mean"]["dice"] > 0.85
    written = unetkit.read(unetkit.predict(model, folder, tmp_path / "masks").masks["28_training"]).array
    np.testing.assert_array_equal(written > 0, mask & inside)
    assert not any("discriminator" in name for name in model.members[0])


def test_folds_score_every_case_once_and_form_an_ensemble(pictures, tmp_path):
    model = unetkit.train(pictures, tmp_path, model="unet", steps=150, folds=3, config=TINY)
    assert (len(model.members), model.card.steps) == (3, 150)
    assert len(validation(tmp_path)["cases"]) == 8
    picture = pictures / "images" / "case_0.png"
    each = [
        np.asarray(unetkit.Model(model.card, [member]).probabilities(picture)) for member in model.members
    ]
    np.testing.assert_allclose(
        unetkit.load(tmp_path).probabilities(picture), np.mean(each, axis=0), atol=1e-5
    )


def test_fine_tuning_keeps_frozen_parts_and_replaces_the_heads_for_other_classes(picture_run, tmp_path):
    data = samples.write_pictures(
        tmp_path / "data", seed=5, mask_of=lambda o: np.minimum(o, 2).astype(np.uint8)
    )
    stages = [{"until": 0.5, "parts": ["heads"]}, {"until": 1, "parts": ["decoder", "heads"]}]
    source = DataSource(path=data, label_kind="classes")
    tuned = unetkit.train(
        source, tmp_path / "run", init=picture_run, steps=6, config={"training": {"stages": stages}}
    )
    old, new = unetkit.load(picture_run), tuned.members[0]
    changed = {
        name.split(".")[0] for name, array in old.members[0].items() if not np.array_equal(array, new[name])
    }
    assert changed == {"decoder", "heads"}  # the encoder's BN statistics stayed too
    assert tuned.card.network.out_channels == 3
    assert set(old.card.learned_from) < set(tuned.card.learned_from)


def test_one_case_and_a_batch_of_one_train(tmp_path, caplog):
    data = samples.write_pictures(tmp_path / "data", count=1)
    model = unetkit.train(data, tmp_path / "run", steps=3, config=with_settings(TINY, training={"batch": 1}))
    assert model.card.validation_dice == {}
    assert "No case was held out" in caplog.text


def test_bad_data_is_listed_before_anything_is_written(pictures, tmp_path):
    data = shutil.copytree(pictures, tmp_path / "data")
    (data / "images" / "case_1.png").write_bytes(b"not a picture")
    (data / "images" / "case_2.png").unlink()
    PIL.Image.new("L", (9, 9)).save(data / "masks" / "case_3.png")
    with pytest.raises(UnetkitError) as error:
        unetkit.train(data, tmp_path / "run", steps=1)
    assert all(f"case_{number}.png" in str(error.value) for number in (1, 2, 3))
    assert not (tmp_path / "run").exists()


def test_an_existing_folder_is_left_alone(picture_run, pictures):
    before = (picture_run / "model.safetensors").read_bytes()
    with pytest.raises(UnetkitError, match="--resume"):
        unetkit.train(pictures, picture_run, steps=1)
    unetkit.train(pictures, picture_run, steps=1, resume=True)
    assert (picture_run / "model.safetensors").read_bytes() == before
    with pytest.raises(UnetkitError, match="new or empty"):
        unetkit.train(pictures, pictures, steps=1, resume=True)


def test_compare_uses_one_split_and_refuses_before_training(pictures, tmp_path):
    (tmp_path / "slim.yaml").write_text("model: unet\nnetwork: {widths: [4, 8]}")
    (tmp_path / "bad.yaml").write_text("model: unet\nprediction: {level: 1}")
    with pytest.raises(UnetkitError, match=r"bad: .*deep supervision"):
        unetkit.compare(pictures, ["unet", tmp_path / "bad.yaml"], tmp_path / "out", steps=20)
    assert not (tmp_path / "out").exists()
    full, slim = unetkit.compare(
        pictures, ["unet", tmp_path / "slim.yaml"], tmp_path / "out", steps=20
    ).rows()
    assert slim["parameters"] < full["parameters"]
    assert slim["gflops"] < full["gflops"]
    assert slim["difference"] - full["difference"] == pytest.approx(slim["dice"] - full["dice"])
    assert len({(tmp_path / "out" / name / "split.json").read_text() for name in ("unet", "slim")}) == 1
    assert "slim" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("name", ["chase", "nuclei", "em", "isic", "kvasir", "hippocampus", "liver"])
def test_real_data_trains_as_it_lies(shared_data, tmp_path, name):
    unetkit.train(
        shared_data / name / "train",
        tmp_path,
        model="unet",
        steps=2,
        config={"training": {"validation_share": 0.02}},
    )
    assert validation(tmp_path)["cases"]


def test_fine_tuning_never_validates_on_what_the_model_learned(picture_run, pictures, tmp_path):
    data = shutil.copytree(pictures, tmp_path / "data")
    for new in samples.write_pictures(tmp_path / "new", count=2, seed=9).glob("*/*.png"):
        shutil.copy(new, data / new.parent.name / new.name.replace("case_", "case_2"))
    learned = json.loads((picture_run / "split.json").read_text())["folds"][0]["training"]
    for seed in range(3):
        unetkit.train(data, tmp_path / str(seed), init=picture_run, steps=1, seed=seed)
        held_out = {case["name"] for case in validation(tmp_path / str(seed))["cases"]}
        assert held_out
        assert not held_out & set(learned)
    with pytest.raises(UnetkitError, match="folds cannot score"):
        unetkit.train(data, tmp_path / "folds", init=picture_run, steps=2, folds=2)


def test_fine_tuning_keeps_a_ct_window_only_if_it_holds_the_new_target(scan_run, tmp_path):
    old = unetkit.load(scan_run).card.preprocessing.normalisation
    data = samples.write_scans(tmp_path / "data", seed=4)
    assert (
        unetkit.train(data, tmp_path / "like", init=scan_run, steps=1).card.preprocessing.normalisation == old
    )
    for path in (data / "images").iterdir():
        scan = nibabel.load(path)
        values = np.where(scan.get_fdata() > -20, scan.get_fdata() + 700, scan.get_fdata())
        nibabel.save(nibabel.Nifti1Image(values.astype(np.int16), scan.affine), path)
    (window,) = unetkit.train(
        data, tmp_path / "bone", init=scan_run, steps=1
    ).card.preprocessing.normalisation
    assert window.high > 820


def test_a_missing_channel_file_is_not_made_up(tmp_path):
    for number in range(4):
        picture, objects = samples.discs(np.random.default_rng(number))
        samples.save(tmp_path / "data" / "labelsTr" / f"s_{number}.png", (objects > 0).astype(np.uint8))
        for channel in range(3):
            samples.save(
                tmp_path / "data" / "imagesTr" / f"s_{number}_000{channel}.png", picture // (channel + 1)
            )
    model = unetkit.train(tmp_path / "data", tmp_path / "run", model="unet", steps=1, config=TINY)
    assert len(unetkit.predict(model, tmp_path / "data" / "imagesTr", tmp_path / "masks").masks) == 4
    with pytest.raises(UnetkitError, match="from 3 files"):
        model.predict(tmp_path / "data" / "imagesTr" / "s_0_0000.png")


def test_a_dicom_series_gets_a_nifti_mask_or_a_seg_of_the_same_voxels(shared_data, tmp_path):
    series = shared_data / "formats" / "ct_series_rescale"
    model = models.untrained(dims=3, classes=2)  # it finds something in any image
    expected, like = model.predict(series), unetkit.read(series)
    (nifti,) = unetkit.predict(model, series, tmp_path / "nifti").masks.values()
    (seg,) = unetkit.predict(model, series, tmp_path / "seg", format="dicom-seg").masks.values()
    assert (nifti.name, seg.name) == ("ct_series_rescale.nii.gz", "ct_series_rescale.dcm")
    assert expected.array.any()
    np.testing.assert_array_equal(read_mask(nifti, like), expected)
    np.testing.assert_array_equal(read_mask(seg, like).array @ [1, 2], expected)


def test_a_data_set_beyond_memory_trains_the_same_from_disk(picture_run, pictures, tmp_path, monkeypatch):
    cached, put = [], SpillCache.put
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda real=psutil.virtual_memory: real()._replace(available=0)
    )
    monkeypatch.setattr(session, "_CACHE_MEMORY_FRACTION", 0)
    monkeypatch.setattr(
        SpillCache, "put", lambda spill_cache, array: cached.append(put(spill_cache, array)) or cached[-1]
    )
    model = unetkit.train(pictures, tmp_path, model="unet", steps=80, config=TINY)
    assert model.digest() == unetkit.load(picture_run).digest()
    assert len(cached) >= 8
    assert not any(path.exists() for path in cached)


@pytest.mark.parametrize("config", [samples.TINY_3D, with_settings(TINY, network={"spatial_dims": 2})])
def test_three_labelled_slices_teach_the_whole_volume(scans, tmp_path, config):
    data = shutil.copytree(scans, tmp_path / "data")
    for path in (data / "labels").iterdir():
        full = nibabel.load(path)
        sparse = (np.asarray(full.dataobj) > 0) & np.isin(np.arange(20), [5, 9, 14])
        nibabel.save(nibabel.Nifti1Image(sparse.astype(np.uint8), full.affine), path)
    model = unetkit.train(DataSource(path=data, sparse=True), tmp_path / "run", steps=80, config=config)
    values, labels, affine = samples.scan(np.random.default_rng(8))
    assert (
        samples.dice(np.asarray(model.predict(unetkit.Image(values, "xyz", affine))) > 0, labels > 0) > 0.85
    )


def test_the_channel_that_shows_the_target_is_found_in_a_4d_volume(scans, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data")
    for number, path in enumerate(sorted((data / "images").iterdir())):
        scan = nibabel.load(path)
        noise = np.random.default_rng(number).normal(size=scan.shape)
        channels = np.stack([noise, scan.get_fdata().clip(-100)], axis=-1).astype(np.float32)
        nibabel.save(nibabel.Nifti1Image(channels, scan.affine), path)
    model = unetkit.train(data, tmp_path / "run", steps=100, config=samples.TINY_3D)
    assert model.card.network.in_channels == 2
    assert validation(tmp_path / "run")["mean"]["dice"] > 0.8
