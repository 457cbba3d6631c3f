"""`evaluate` and `measure`, from files to tables."""

import csv
import json
import subprocess
import sys

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from typer.testing import CliRunner

from unetkit.api.evaluate import evaluate
from unetkit.api.measure import measure
from unetkit.cli.app import app
from unetkit.errors import UnetkitError
from unetkit.io import probabilities_suffix, read, write_mask, write_probabilities


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.name.endswith(".nii.gz"):
        nibabel.save(nibabel.Nifti1Image(array, np.diag([0.5, 1, 4, 1])), path)
    else:
        PIL.Image.fromarray(array).save(path)


def stripe(width, value=255):
    return np.tile(np.where(np.arange(40) < width, value, 0), (30, 1)).astype(np.uint8)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.fixture
def folders(tmp_path):
    for name, width in (("P1_a", 10), ("P1_b", 20), ("P2_a", 30)):
        save(tmp_path / "predicted" / f"{name}.png", stripe(width, 1))
        save(tmp_path / "truth" / f"{name}.png", stripe(20))
    return tmp_path / "predicted", tmp_path / "truth"


@pytest.fixture
def livers(tmp_path):
    truth = np.zeros((20, 20, 10), np.uint8)
    truth[5:15, 5:15, 2:7] = 1
    predicted = truth.copy()
    truth[7:9, 7:9, 3] = 2
    save(tmp_path / "predicted" / "liver_1.nii.gz", predicted)
    save(tmp_path / "truth" / "liver_1.nii.gz", truth)
    save(tmp_path / "scans" / "liver_1.nii.gz", truth.astype(np.int16) * 100 - 20)
    return tmp_path / "predicted", tmp_path / "truth"


def test_json_and_groups(folders):
    result = json.loads(run("evaluate", *folders, "--json", "--group", r"P\d"))
    assert result["mean"]["dice"] == pytest.approx((2 / 3 + 1 + 0.8) / 3)
    assert (result["mean"]["dice_low"], result["mean"]["dice_high"]) == pytest.approx((0.8, 5 / 6))
    assert [case["name"] for case in result["cases"]] == ["P1_a", "P1_b", "P2_a"]


@pytest.mark.parametrize("fault", ["no prediction", "no truth", "size", "unreadable"])
def test_a_bad_case_is_an_error_not_a_better_mean(folders, fault):
    predicted, truth = (folder / "P1_a.png" for folder in folders)
    {
        "no prediction": predicted.unlink,
        "no truth": truth.unlink,
        "size": lambda: save(predicted, stripe(20).T),
        "unreadable": lambda: predicted.write_bytes(b"\x89PNG"),
    }[fault]()
    with pytest.raises(UnetkitError, match="P1_a"):
        evaluate(*folders)


def test_drive_names_and_a_field_of_view(tmp_path):
    out, drive = tmp_path / "out", tmp_path / "DRIVE" / "test"
    for number in ("01", "02"):
        save(out / f"{number}_test.png", stripe(35))
        save(drive / "images" / f"{number}_test.tif", np.dstack([stripe(15, 90)] * 3))
        save(drive / "1st_manual" / f"{number}_manual1.gif", stripe(10))
        save(drive / "2nd_manual" / f"{number}_manual2.gif", stripe(12))
        save(drive / "mask" / f"{number}_test_mask.gif", stripe(30))
    for scores in (evaluate(out, drive / "1st_manual", roi=drive / "mask"), evaluate(out, drive)):
        assert (scores.mean["dice"], scores.mean["specificity"]) == (0.5, 0)


def test_probabilities_for_other_classes_are_not_guessed_at(livers, caplog):
    mask = read(livers[0] / "liver_1.nii.gz")
    chances = mask.with_array(np.full((*mask.spatial_shape, 3), 0.2, np.float32))
    write_probabilities(livers[0] / "probabilities" / "liver_1.nii.gz", chances)
    assert "roc_auc" not in evaluate(*livers).mean
    assert "liver_1 has no AUC" in caplog.text


def test_merge_and_millilitres(livers):
    assert evaluate(*livers).mean["dice"] == pytest.approx(496 / 996)
    result = json.loads(run("evaluate", *livers, "--merge", "liver=1,2", "--json"))
    assert list(result["classes"]) == ["liver"]
    assert [result["mean"][key] for key in ("dice", "hd95_mm", "truth_volume_ml")] == [1, 0, 1]
    assert "Mean over classes" in run("evaluate", *livers)


def test_many_classes_get_a_row_each(tmp_path):
    save(tmp_path / "a.nii.gz", np.arange(5, dtype=np.uint8).repeat(200).reshape(10, 10, 10))
    text = run("evaluate", tmp_path / "a.nii.gz", tmp_path / "a.nii.gz", "--label-kind", "classes")
    assert [line.split() for line in text.splitlines() if line.startswith(" 4 ")] == [
        ["4", "1.0000", "0.0000"]
    ]


def test_probabilities_give_auc(folders):
    for path in list(folders[0].iterdir()):
        mask = read(path)
        chances = np.where(stripe(10), 0.9, 0.2).astype(np.float32)[..., None]
        target = folders[0] / "probabilities" / f"{path.stem}{probabilities_suffix(mask)}"
        write_probabilities(target, mask.with_array(chances))
    mean = evaluate(*folders).mean
    assert [mean[key] for key in ("roc_auc", "pr_auc", "pooled_roc_auc")] == pytest.approx([0.75] * 3)


@pytest.mark.parametrize("name", ["=1+1", "<b>x"])
def test_names_stay_text(tmp_path, name):
    for folder in ("predicted", "truth"):
        save(tmp_path / folder / f"{name}.png", stripe(20))
    evaluate(tmp_path / "predicted", tmp_path / "truth", out=tmp_path / "out")
    assert rows_of(tmp_path / "out" / "cases.csv")[0]["case"] == name.replace("=", "'=")
    assert "<b>x" not in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_nothing_is_overwritten_unasked(folders, tmp_path):
    for name, job in (
        ("cases.csv", lambda **options: evaluate(*folders, **options)),
        ("objects.csv", lambda **options: measure(folders[0], **options)),
    ):
        (tmp_path / name).write_text("mine")
        with pytest.raises(UnetkitError, match=f"{name}.*--overwrite"):
            job(out=tmp_path)
        assert (tmp_path / name).read_text() == "mine"
        job(out=tmp_path, overwrite=True)
        assert len(rows_of(tmp_path / name)) == 3


def test_all_masks_empty(tmp_path):
    for folder in ("predicted", "truth"):
        save(tmp_path / folder / "a.png", stripe(0))
    assert evaluate(tmp_path / "predicted", tmp_path / "truth", out=tmp_path / "out").mean["dice"] is None
    assert measure(tmp_path / "truth", out=tmp_path / "out").classes[0]["count"] == 0
    assert (tmp_path / "out" / "objects.csv").read_text().startswith("case,class,object")


@pytest.mark.parametrize("option", ["--spacing=0", "--spacing=a", "--spacing=1,2,3", "--tolerance=-1"])
def test_bad_options_are_refused(folders, option):
    with pytest.raises(UnetkitError, match=option.split("=")[0]):
        run("evaluate", *folders, option)


def test_measure(livers, tmp_path):
    options = ["--images", tmp_path / "scans", "--merge", "liver=1,2", "--merge", "tumour=2"]
    liver, tumour = json.loads(run("measure", livers[1], *options, "--json"))["classes"]
    assert (liver["volume_ml"], liver["mean_intensity"]) == pytest.approx((1, 80.8))
    assert (tumour["count"], tumour["centroid_z_mm"], tumour["mean_intensity"]) == (1, 12, 180)


def test_measure_with_a_given_spacing(folders):
    assert [row["area_mm2"] for row in measure(folders[0], spacing=0.5).classes] == [75, 150, 225]
    assert "Area (px)" in run("measure", folders[0])


def test_torch_is_not_imported(folders, tmp_path):
    code = "import sys; from unetkit.api.evaluate import evaluate as e; e(*sys.argv[1:3], out=sys.argv[3])"
    code += "; import unetkit.api.measure; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, *folders, tmp_path / "out"], check=True)


def test_the_second_observer_of_chase(shared_data):
    scores = evaluate(shared_data / "chase/second_observer/test", shared_data / "chase/test")
    assert scores.mean["dice"] == pytest.approx(0.798, abs=5e-4)
    assert len(set(scores.groups)) == 4
    assert 0.8 < scores.mean["centreline_dice"] < 0.9


def test_nuclei_are_counted(shared_data):
    folder = shared_data / "nuclei/test/labels"
    expected = {path.stem: len(np.unique(PIL.Image.open(path))) - 1 for path in folder.iterdir()}
    assert {row["case"]: row["count"] for row in measure(folder).classes} == expected


def test_a_tilted_series_with_uneven_gaps(shared_data, tmp_path):
    series = read(shared_data / "formats/ct_ge_tilt_uneven")
    mask = np.zeros(series.spatial_shape, np.uint8)
    mask[2, :100, :100] = 1
    write_mask(tmp_path / "a.dcm", series.with_array(mask))
    # This slice's neighbours lie 4.22 and 1.14 mm along the table, and the gantry is tilted by 18.5°.
    expected_ml = 48.828**2 * (4.22 + 1.14) / 2 * np.cos(np.radians(18.5)) / 1000
    assert measure(tmp_path / "a.dcm").classes[0]["volume_ml"] == pytest.approx(expected_ml, rel=1e-3)
    scores = evaluate(tmp_path / "a.dcm", tmp_path / "a.dcm")
    assert scores.mean["truth_volume_ml"] == pytest.approx(expected_ml, rel=1e-3)


def test_axes_name_those_of_thin_plain_stacks(tmp_path):
    stacks = {name: np.zeros((5, 30, 40), np.uint8) for name in ("predicted", "truth", "images")}
    stacks["predicted"][1:3, :10, :10], stacks["truth"][1:4, :10, :10] = 1, 1
    stacks["images"][:] = np.arange(5)[:, None, None] * 10
    for name, stack in stacks.items():
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", stack, photometric="minisblack", metadata=None)
    predicted, truth, images = (tmp_path / name for name in stacks)
    with pytest.raises(UnetkitError, match="--axes"):
        evaluate(predicted, truth)
    options = ("--images", images, "--axes", "zyx", "--json")
    scores = json.loads(run("evaluate", predicted, truth, "--out", tmp_path / "scores", *options))
    assert scores["mean"]["dice"] == pytest.approx(0.8)
    [row] = json.loads(run("measure", truth, *options))["classes"]
    assert (row["volume_voxels"], row["mean_intensity"]) == (300, 20)
