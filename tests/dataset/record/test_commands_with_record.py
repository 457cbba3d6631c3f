"""Every command takes a record, and a run keeps its own."""

import json
import shutil

import models
import numpy as np
import pytest
import samples
from data_files import blob, noise, save, surveyed

import unetkit
from unetkit.preprocessing.normalisation import ZScore

SHAPE = (32, 32)
PARTS = {"train": "1234", "val": "5", "test": "67"}


def two_classes(liver=1, spleen=2):
    return blob(SHAPE, liver, size=8) + blob(SHAPE, spleen, at=14, size=14)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for part, ids in PARTS.items():
        for name in ids:
            save(root / f"data/{part}/images/secret{name}.png", noise(name, (*SHAPE, 3)))
            save(root / f"data/{part}/masks/secret{name}.png", two_classes())
    record = unetkit.check(root / "data", root).record
    record.write_text(record.read_text().replace("{'1': 1, '2': 2}", "{liver: 1, spleen: 2}"))
    save(root / "data/train/images/late.png", noise("late", SHAPE))
    unetkit.train(record, root / "run", steps=1, config=samples.TINY)
    return root


def test_a_run_keeps_its_record_and_the_model_keeps_no_name(project):
    [fold] = json.loads((project / "run/split.json").read_text())["folds"]
    assert fold == {"training": [f"secret{name}" for name in "1234"], "validation": ["secret5"]}
    assert surveyed(project / "run/dataset.yaml").cases == surveyed(project / "dataset.yaml").cases
    assert unetkit.load(project / "run").card.labels.names == ("liver", "spleen")
    model_file = (project / "run/model.safetensors").read_bytes()
    assert b"secret" not in model_file and str(project).encode() not in model_file
    assert any(
        "late.png" in note for note in json.loads((project / "run/validation.json").read_text())["notes"]
    )
    assert "late.png" in (project / "run/report.html").read_text()


def test_predict_evaluate_and_measure(project, tmp_path):
    record = project / "run/dataset.yaml"
    assert {"secret6", "secret7"} <= unetkit.predict(project / "run", record, tmp_path / "masks").masks.keys()
    scores = unetkit.evaluate(shutil.copytree(project / "data/test/masks", tmp_path / "perfect"), record)
    assert {name: each["dice"] for name, each in scores.classes.items()} == {"liver": 1, "spleen": 1}
    assert {row["class"] for row in unetkit.measure(record).classes} == {"liver", "spleen"}


def test_fine_tuning_takes_grey_pictures_and_a_new_class(project, tmp_path):
    for name in "ab":
        save(tmp_path / f"data/images/{name}.png", noise(name, SHAPE))
        save(tmp_path / f"data/masks/{name}.png", two_classes() + np.flip(blob(SHAPE, 3), 0))
    tuned = unetkit.train(tmp_path / "data", tmp_path / "run", steps=1, init=project / "run")
    assert (tuned.card.labels.names, tuned.card.preprocessing.channels) == (("liver", "spleen", "3"), 3)
    assert unetkit.train(tmp_path / "data", tmp_path / "run", resume=True).digest() == tuned.digest()


def test_a_class_that_was_not_drawn_is_not_scored_in_that_case(tmp_path):
    for name in "ab":
        save(tmp_path / f"data/images/{name}.png", noise(name, SHAPE))
        save(tmp_path / f"data/masks/{name}.png", two_classes(spleen=2 * (name == "a")))
        save(tmp_path / f"predicted/{name}.png", two_classes(liver=int(name == "a")))
    record = unetkit.check(tmp_path / "data", tmp_path).record

    def dice():
        return [row["dice"] for row in unetkit.evaluate(tmp_path / "predicted", record).classes.values()]

    assert dice() == [0.5, 0.5]
    record.write_text(record.read_text().replace("patient: b", "patient: b, not_drawn: 2"))
    assert dice() == [0.5, 1]


def test_predict_takes_the_axes_and_the_channel_names_of_a_record(tmp_path):
    planes = [models.blobs(SHAPE, seed) for seed in (0, 1)]
    model = models.untrained(grid={"normalisation": (ZScore(), ZScore())})
    model = unetkit.Model(model.card.model_copy(update={"channel_names": ("t2", "adc")}), model.members)
    masks = []
    for names, step in ((("t2", "adc"), 1), (("adc", "t2"), -1)):
        data = tmp_path / names[0]
        save(data / "images/a.tif", np.stack(planes[::step]), metadata=None, photometric="minisblack")
        save(data / "masks/a.png", two_classes())
        record = unetkit.check(unetkit.DataSource(path=data, axes="cyx", channels=names), data).record
        masks.append(unetkit.predict(model, record, tmp_path / f"out{step}").masks["a"].read_bytes())
    assert masks[0] == masks[1]


def test_compare_takes_a_record(project, tmp_path):
    plans = [tmp_path / f"{name}.yaml" for name in "ab"]
    for plan in plans:
        plan.write_text(json.dumps(samples.TINY))
    unetkit.compare(project / "dataset.yaml", plans, tmp_path / "out", steps=1)
    names = [unetkit.load(path).card.labels.names for path in tmp_path.glob("out/*/model.safetensors")]
    assert names == [("liver", "spleen")] * 2
