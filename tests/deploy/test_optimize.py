import json
import os
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import samples
from any_network import NETWORKS, model_of, noise, plain_probabilities

import unetkit
from unetkit import UnetkitError
from unetkit.deploy import candidates
from unetkit.deploy.calibration import Int8Calibration
from unetkit.runtime.int8_weights import input_ranges, rounded
from unetkit.runtime.select import open_runtimes

pytestmark = pytest.mark.usefixtures("counted_time")


@pytest.fixture(scope="module")
def nested_run(pictures, tmp_path_factory):
    run = tmp_path_factory.mktemp("nested_run")
    config = samples.with_settings(samples.TINY, network={"widths": [8, 16, 32]})
    unetkit.train(pictures, run, model="unet++", steps=60, config=config)
    return run


def in_int8(model, patches):
    calibration = Int8Calibration(model.card, model.members[0], patches)
    return unetkit.Model(model.card, [calibration.weights(calibration.layers)])


def unseen_dice(model):
    picture, objects = samples.discs(np.random.default_rng(99))
    return samples.dice(np.asarray(model.predict(picture)) > 0, objects > 0)


def test_a_pruned_int8_model_is_an_ordinary_one(nested_run, pictures, tmp_path):
    path = tmp_path / "small.safetensors"
    done = unetkit.optimize(nested_run, pictures, path, tolerance=0.05)
    assert done.chosen.name == "level 1, int8"
    assert path.stat().st_size < (nested_run / "model.safetensors").stat().st_size / 5
    model = unetkit.load(path)
    assert unseen_dice(model) > 0.9
    assert "8 of 8 layers run in int8" in repr(model)
    assert {str(each.dtype) for each in model.network.parameters()} == {"torch.float32"}
    image = unetkit.Image(samples.discs(np.random.default_rng(3))[0], "yx")
    in_torch = model.predictor(compiled=False).scores(image)
    np.testing.assert_allclose(model.predictor().scores(image), in_torch, atol=0.1)
    unetkit.export(path, tmp_path / "small.onnx")
    tuned = unetkit.train(pictures, tmp_path / "tuned", init=path, steps=2)
    assert tuned.card.network.widths == (8, 16)
    assert not candidates.is_int8(tuned)
    with pytest.raises(UnetkitError, match="int8 already"):
        unetkit.optimize(path, pictures, tmp_path / "again.safetensors")


def test_a_level_that_loses_dice_is_passed_over(nested_run, pictures, tmp_path):
    model = unetkit.load(nested_run)
    model.members[0]["heads.1.bias"] -= 4
    last_head = model.with_prediction(model.card.prediction.model_copy(update={"level": 2}))
    done = unetkit.optimize(last_head, pictures, tmp_path / "small.safetensors", tolerance=0.02)
    assert done.chosen.name == "int8"
    assert done.trials[1].name == "level 1" and done.trials[1].loss(done.original) > 0.02
    assert unseen_dice(done.model) > 0.9


def test_one_class_that_suffers_is_enough(scan_run, scans, tmp_path, monkeypatch):
    def without_lesions(model):
        weights = {name: array.copy() for name, array in model.members[0].items()}
        weights["heads.0.bias"][2] -= 50
        narrow = model.card.model_copy(update={"patch": (8, 8, 8)})  # which makes it count as the fastest
        yield "blind", unetkit.Model(narrow, [weights])

    monkeypatch.setattr(candidates, "pruned_forms", without_lesions)
    done = unetkit.optimize(scan_run, scans, tmp_path / "small.safetensors", tolerance=0.6)
    blind = done.trials[1]
    assert done.original.scores.mean["dice"] - blind.scores.mean["dice"] < 0.6
    assert done.chosen.name == "int8"


def test_layers_that_mind_rounding_stay_in_floating_point(picture_run, pictures, tmp_path):
    """One channel is made a thousand times as large, and its readers' weights as much smaller."""
    model, last = unetkit.load(picture_run), "decoder.0.body.1.norm"
    for part in ("weight", "bias"):
        model.members[0][f"{last}.{part}"][0] *= 1000
    model.members[0][f"{last}.bias"][0] += 3000
    model.members[0]["heads.0.weight"][:, 0] = 0
    done = unetkit.optimize(model, pictures, tmp_path / "small.safetensors", tolerance=0.02)
    assert [trial.name for trial in done.trials] == ["original", "int8", "int8 in 7 of 8 layers"]
    assert "heads.0" not in input_ranges(done.model.members[0])
    assert unseen_dice(done.model) > unseen_dice(model) - 0.02


def test_only_cases_of_unseen_patients_are_scored(picture_run, pictures, tmp_path):
    data, rng = shutil.copytree(pictures, tmp_path / "data"), np.random.default_rng(5)
    held_out = {row["name"] for row in json.loads((picture_run / "validation.json").read_text())["cases"]}
    for name in ("case_77", *(f"case_{number}_later" for number in range(8))):
        picture, objects = samples.discs(rng)
        samples.save(data / "images" / f"{name}.png", picture)
        samples.save(data / "masks" / f"{name}.png", (objects > 0).astype(np.uint8))
    for mask in (pictures / "masks").iterdir():
        samples.save(data / "masks" / mask.name, unetkit.read(mask).array // 255)
    done = unetkit.optimize(picture_run, data, tmp_path / "small.safetensors", tolerance=0.1)
    expected = {"case_77", *held_out, *(f"{name}_later" for name in held_out)}
    assert {case.name for case in done.chosen.scores.cases} == expected


def test_a_class_that_no_unseen_case_holds_is_refused(scan_run, scans, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data")
    for case in json.loads((scan_run / "validation.json").read_text())["cases"]:
        path = data / "labels" / f"{case['name']}.nii.gz"
        labels = nibabel.load(path)
        nibabel.save(nibabel.Nifti1Image(np.minimum(labels.dataobj, 1), labels.affine), path)
    with pytest.raises(UnetkitError, match="would go unseen"):
        unetkit.optimize(scan_run, data, tmp_path / "small.safetensors")


def test_an_int8_unet_plus_plus_keeps_its_levels():
    model, images = model_of(*NETWORKS["unet++"]), noise(2, 1, 16, 16)
    small = in_int8(model, list(images))
    image = unetkit.Image(images[0, 0], "yx")
    first, whole = (model.predictor(level).scores(image) for level in (1, None))
    assert np.abs(small.predictor(1).scores(image) - first).mean() < 0.2 * np.abs(whole - first).mean()


def test_what_cannot_be_checked_is_refused(picture_run, pictures, tmp_path):
    out = tmp_path / "small.safetensors"
    folds = unetkit.train(pictures, tmp_path / "folds", folds=2, steps=2, config=samples.TINY)
    with pytest.raises(UnetkitError, match=r"learned from all.*ensemble"):
        unetkit.optimize(folds, pictures, out)
    three = samples.write_pictures(
        tmp_path / "three", 3, mask_of=lambda objects: (objects % 3).astype(np.uint8)
    )
    with pytest.raises(UnetkitError, match=r"classes \[255\].*\[1, 2\]"):
        unetkit.optimize(picture_run, three, out)
    with pytest.raises(UnetkitError, match="--tolerance"):
        unetkit.optimize(picture_run, pictures, out, tolerance=float("nan"))
    with pytest.raises(UnetkitError, match="is the original"):
        unetkit.optimize(picture_run, pictures, picture_run / "model.safetensors", overwrite=True)
    assert not out.exists()
    fresh = samples.write_pictures(tmp_path / "fresh", 2, seed=8)
    assert len(unetkit.optimize(folds, fresh, out, tolerance=0.9).model.members) == 2


@pytest.mark.parametrize(
    "name",
    [
        "auto",
        "unet-original",
        "unet-3d",
        "unet-reflect",
        "unet++",
        "unet3+",
        "dra-unet",
        "convnext",
        "convnext-v1",
        "vit",
    ],
)
def test_int8_stays_near_the_plain_network(name, caplog):
    model = model_of(*NETWORKS[name])
    images = noise(4, 1, *np.add(model.card.patch, model.card.network.stride))
    small = in_int8(model, list(images))
    expected = plain_probabilities(model, images)
    scores = open_runtimes(small.card, small.members, "cpu", 2**30, cached=False)[0](images)
    assert np.abs(scores - expected).mean() < 0.1 * expected.std()
    assert not caplog.records


def test_int8_does_not_saturate_without_vnni(tmp_path):
    """Equal weights on a flat image are the worst case: every product is the largest there is."""
    model = model_of("unet", 2, 1, {"widths": (16, 16), "norm": "none"})
    for name, array in model.members[0].items():
        array[...] = 0 if name.endswith("bias") else 1 / array[0].size
    in_int8(model, [np.ones((1, 16, 16), np.float32)]).save(tmp_path / "model")
    code = """
import sys, numpy as np, unetkit
from unetkit.runtime import compiling
compiling.precision = lambda: "f32"
model = unetkit.load(sys.argv[1])
program = compiling.fresh_program(model.card, model.members[0]).compiled
kernels = [node.get_rt_info()["primitiveType"].astype(str) for node in program.get_runtime_model().get_ops()]
assert any("avx2" in kernel and "8" in kernel for kernel in kernels), kernels
print(program(np.ones((1, 1, 16, 16), np.float32))[0][0, 0, 8, 8])
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    found = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"], env=environment)
    expected = plain_probabilities(model, np.ones((1, 1, 16, 16), np.float32))[0, 0, 8, 8]
    assert float(found) == pytest.approx(expected, abs=0.01)


def test_rounding_keeps_each_kernels_sum():
    weight = noise(6, 5, 3, 3)
    values, scale = rounded(weight, 0, 63)
    error = values - weight / scale
    assert np.abs(values).max() == 63
    assert np.abs(error).max() < 1
    assert np.abs(error.sum((2, 3))).max() <= 0.5001


@pytest.mark.parametrize("part", ["weight_scale", "input_range"])
def test_an_int8_file_whose_parts_do_not_fit_is_refused(part):
    model = in_int8(model_of(*NETWORKS["unet"]), [noise(1, 16, 16)])
    model.members[0][f"heads.0.{part}"] = np.ones((3, 3, 3, 3), np.float32)
    with pytest.raises(UnetkitError, match="damaged"):
        model.predict(np.zeros((8, 8)))


def test_classes_are_matched_by_name_whatever_their_values(scan_run, scans, tmp_path):
    model, data = unetkit.load(scan_run), shutil.copytree(scans, tmp_path / "data")
    for path in (data / "labels").iterdir():
        labels = nibabel.load(path)
        nibabel.save(nibabel.Nifti1Image(np.uint8([0, 2, 1])[np.uint8(labels.dataobj)], labels.affine), path)
    named = model.card.labels.model_copy(update={"names": ("organ", "lesion")})
    model = unetkit.Model(model.card.model_copy(update={"labels": named}), model.members)
    (data / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "lesion": 1, "organ": 2}}))
    done = unetkit.optimize(model, data, tmp_path / "small.safetensors", tolerance=0.5)
    expected = dict(zip(named.names, model.card.validation_dice.values(), strict=True))
    assert done.original.dice == pytest.approx(expected, abs=0.02)
