"""Models, paired comparisons, subgroups, vessels and containment, from files to tables."""

import json
import shutil

import numpy as np
import pytest
import samples
import tifffile
from scipy import stats
from typer.testing import CliRunner

import unetkit
from unetkit.cli.app import app
from unetkit.errors import UnetkitError
from unetkit.evaluation.differences import Differences
from unetkit.evaluation.result import Evaluation
from unetkit.evaluation.scores import Scores, score_case
from unetkit.labels.scheme import Annotation, LabelScheme

WIDTHS = {"ours": [19, 18, 21, 20, 17, 22], "theirs": [14, 15, 12, 16, 15, 11], "truth": [20] * 6}


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def study(tmp_path):
    lines = ["image,label,patient,Site"]
    for at in range(6):
        for folder, widths in WIDTHS.items():
            mask = np.zeros((30, 40), np.uint8)
            mask[2 : 10 + 3 * at, : widths[at]] = 255
            samples.save(tmp_path / folder / f"c{at}.png", mask)
        samples.save(tmp_path / "images" / f"c{at}.png", np.full((30, 40), at, np.uint8))
        lines.append(f"images/c{at}.png,truth/c{at}.png,p{at // 2},{['Oslo', 'oslo', 'Rome'][at // 2]}")
    (tmp_path / "cases.csv").write_text("\n".join(lines))
    return tmp_path


def dice_of(folder):
    return np.array([2 * min(width, 20) / (width + 20) for width in WIDTHS[folder]])


def test_two_tools_are_compared_by_patient_and_by_site(study):
    arguments = [
        "evaluate",
        study / "ours",
        study / "cases.csv",
        "--against",
        study / "theirs",
        "--by",
        "site",
    ]
    result = json.loads(run(*arguments, "--json", "--out", study / "out"))
    row = result["against"]["differences"][0]
    expected = stats.ttest_rel(*(dice_of(each).reshape(3, 2).mean(axis=1) for each in ("ours", "theirs")))
    assert (row["metric"], row["patients"], row["cases"], row["better"]) == ("dice", 3, 6, "ours")
    ours = row["p_value"], row["difference_low"], row["difference_high"]
    assert ours == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    sites = {site: each["mean"]["dice"] for site, each in result["by"]["Site"].items()}
    assert sites == pytest.approx({"Oslo": dice_of("ours")[:4].mean(), "Rome": dice_of("ours")[4:].mean()})
    page = (study / "out/report.html").read_text("utf-8")
    assert all(text in page for text in ("In 6 cases of 3 patients", "Difference in Dice", "Scores by Site"))
    assert "Calibration" not in page and "Sensitivity by size" not in page
    assert {"differences.csv", "subgroups.csv", "agreement.csv"} < {p.name for p in (study / "out").iterdir()}
    assert result["against"]["sentence"][:30] in run(*arguments)


def test_a_table_beside_a_folder_gives_subgroups(study):
    (study / "sites.csv").write_text("scanner;file\nGE;C0.png\nGE;c1.png\nPhilips;x\\c2.png\n")
    scores = unetkit.evaluate(study / "ours", study / "truth", by="scanner", table=study / "sites.csv")
    assert {key: len(each.cases) for key, each in scores.by["scanner"].items()} == {
        "GE": 2,
        "Philips": 1,
        "(no value)": 3,
    }
    with pytest.raises(UnetkitError, match="Choose among image, label, patient, Site"):
        unetkit.evaluate(study / "ours", study / "cases.csv", by="scanner")
    with pytest.raises(UnetkitError, match="--table"):
        unetkit.evaluate(study / "ours", study / "truth", by="scanner")


def test_time_series_are_compared_grouped_and_nested_frame_by_frame(tmp_path):
    for name in ("a", "b"):
        for folder, extra in (("truth", 0), ("ours", 1), ("theirs", 4)):
            frames = np.zeros((3, 20, 30), np.uint8)
            for at, frame in enumerate(frames):
                frame[2:12, : 10 + at + extra] = 1
            (tmp_path / folder).mkdir(exist_ok=True)
            tifffile.imwrite(tmp_path / folder / f"{name}.tif", frames, imagej=True, metadata={"axes": "TYX"})
    (tmp_path / "sites.csv").write_text("case,site\na,x\nb,y\n")
    ours, theirs, truth = (tmp_path / name for name in ("ours", "theirs", "truth"))
    scores = unetkit.evaluate(ours, truth, against=theirs, by="site", table=tmp_path / "sites.csv")
    assert (scores.against.rows[0]["cases"], scores.against.rows[0]["patients"]) == (6, 2)
    assert len(scores.by["site"]["x"].cases) == 3
    rows = unetkit.measure(truth, inside=theirs).objects
    assert [row["area_px"] for row in rows[:4]] == [100, 140, 110, 150] and rows[2]["inside_theirs"] == 1


def case(name, predicted, truth, names=("a",), spacing=None):
    masks = (Annotation(np.atleast_2d(np.array(each, np.uint8))) for each in (predicted, truth))
    return score_case(name, *masks, LabelScheme(names=names), spacing)


def test_a_false_alarm_in_an_empty_case_counts_against_its_tool():
    right = Scores([case("x", [1, 0], [1, 0]), case("y", [0, 0], [0, 0])])
    wrong = Scores([case("x", [1, 0], [1, 0]), case("y", [1, 0], [0, 0])])
    row = Differences(("right", "wrong"), right, wrong).rows[0]
    assert (row["cases"], row["difference"]) == (2, 0.5)


def test_p_values_are_corrected_for_the_classes():
    def scores(lost):
        truth = [1] * 10 + [2] * 10
        masks = [[0] * a + truth[a : 20 - b] + [0] * b for a, b in lost]
        return Scores(case(str(at), mask, truth, ("a", "b")) for at, mask in enumerate(masks))

    against = Differences(("x", "y"), scores([(0, 1)] * 4), scores([(4, 0), (5, 2), (5, 1), (6, 3)]))
    a, b, overall = against.rows[:3]
    assert (a["p_corrected"], b["p_corrected"]) == pytest.approx((2 * a["p_value"], b["p_value"]))
    assert overall["difference"] == pytest.approx((a["difference"] + b["difference"]) / 2)
    assert "correction for 2 classes, the difference was significant for a (" in against.sentence()


def test_lesions_are_grouped_by_their_diameter_in_mm():
    truth = np.zeros((40, 40), np.uint8)
    truth[:2, :2] = truth[:2, 5:7] = truth[10:16, :6] = truth[20:35, 20:35] = 1
    predicted = truth * (np.arange(40) > 3)
    rows = Evaluation([case("x", predicted, truth, spacing=(2, 2))]).tables["sensitivity_by_size"]
    assert [(row["diameter_from"], row["objects"], row["found"]) for row in rows] == [
        (0, 2, 1),
        (10, 1, 1),
        (20, 1, 1),
    ]


def test_a_model_is_scored_on_the_test_part_as_its_predictions_are(picture_run, pictures, tmp_path):
    shutil.copytree(pictures, tmp_path / "data/train")
    samples.write_pictures(tmp_path / "data/test", count=3, seed=77)
    direct = json.loads(run("evaluate", picture_run, tmp_path / "data", "--json"))
    unetkit.predict(picture_run, tmp_path / "data/test", tmp_path / "masks")
    folder = unetkit.evaluate(tmp_path / "masks", tmp_path / "data")
    assert len(direct["cases"]) == 3
    assert direct | {"notes": []} == folder.to_dict() | {"notes": []}
    both = unetkit.evaluate(
        picture_run, tmp_path / "data/test", against=tmp_path / "masks", probabilities=True
    )
    assert (both.against.rows[0]["difference"], both.against.rows[0]["p_value"]) == (0, 1)
    assert both.tables["calibration"]


def test_a_model_is_never_scored_on_what_it_learned_from(picture_run, pictures, tmp_path):
    model = unetkit.load(picture_run)
    images = sorted((pictures / "images").iterdir())
    scores = unetkit.evaluate(model, pictures)
    unseen = {each.name for each in scores.cases}
    assert len(unseen) == len(images) - len(model.card.learned_from)
    assert "learned_cases" in {note.kind for note in scores.notes}

    learned = next(path for path in images if path.stem not in unseen)
    new = next(path for path in images if path.stem in unseen)
    (labels,) = (folder for folder in pictures.iterdir() if folder.is_dir() and folder.name != "images")
    rows = [f"{path},{labels / path.name},p1,{part}" for path, part in ((learned, "train"), (new, "test"))]
    (tmp_path / "cases.csv").write_text("\n".join(["image,label,patient,split", *rows]))
    with pytest.raises(UnetkitError, match="learned from every labelled case in the test part"):
        unetkit.evaluate(model, tmp_path / "cases.csv")


def test_vessels_inside_a_field_of_view(tmp_path):
    mask, view = np.zeros((2, 60, 100), np.uint8)
    mask[10:15], view[:30] = 255, 255
    samples.save(tmp_path / "masks/eye.png", mask)
    samples.save(tmp_path / "view.png", view)
    options = "--vessels", "--roi", tmp_path / "view.png"
    (row,) = json.loads(run("measure", tmp_path / "masks", *options, "--json"))["classes"]
    found = [row[key] for key in ("length_px", "width_px", "tortuosity", "vessel_density")]
    assert found == pytest.approx([100, 5, 1, 1 / 6], rel=0.01)
    text = run("measure", tmp_path / "masks", *options, "--spacing", 0.01, "--out", tmp_path / "out")
    assert "Length (µm)" in text and "length_mm" in (tmp_path / "out/segments.csv").read_text()


def test_nuclei_lie_inside_the_cells_of_another_folder(tmp_path):
    cells, nuclei = np.zeros((2, 20, 40), np.uint16)
    cells[:, :15], cells[:, 15:30] = 12, 5
    nuclei[2:6, 2:6], nuclei[10:14, 2:6], nuclei[2:6, 33:37] = 1, 2, 3
    samples.save(tmp_path / "nuclei/well1_nuclei.png", nuclei)
    samples.save(tmp_path / "cells/well1_cells.png", cells)
    rows = unetkit.measure(tmp_path / "nuclei", inside=tmp_path / "cells", label_kind="instances").objects
    assert [row["inside_cells"] for row in rows[:3]] == [12, 12, None]
    assert [(row["class"], row["object"], row["contains_foreground"]) for row in rows[3:]] == [
        ("cells", 5, 0),
        ("cells", 12, 2),
    ]
