"""An output folder over several runs: its one writer, its review table, and the notes."""

import csv
import json
import os
import sys

import models
import numpy as np
import pytest
import samples

import unetkit
from unetkit import Image, UnetkitError, io, notes
from unetkit.inference import pipeline
from unetkit.inference.memory.limit import MemoryLimit
from unetkit.util.folder_lock import only_writer


@pytest.fixture(scope="module")
def model():
    return models.untrained()


def pictures(folder, *names):
    for seed, name in enumerate(names):
        samples.save(folder / f"{name}.png", models.blobs((32, 32), seed))
    return folder


def table(out, encoding="utf-8"):
    with (out / "review.csv").open(newline="", encoding=encoding) as file:
        return {row["mask"] or row["case"]: row for row in csv.DictReader(file)}


def kinds(done):
    return {note.kind for note in done.notes}


def test_a_second_writer_is_refused_before_it_writes(model, tmp_path):
    images, out = pictures(tmp_path / "in", "a"), tmp_path / "out"
    with only_writer(out), pytest.raises(UnetkitError, match="Another unetkit job"):
        unetkit.predict(model, images, out)
    assert not out.exists()
    assert unetkit.predict(model, images, out).masks["a"].exists()


def test_the_table_lists_every_batch_and_another_model_is_pointed_out(model, tmp_path):
    out = tmp_path / "out"
    unetkit.predict(model, pictures(tmp_path / "first", "a", "b"), out)
    done = unetkit.predict(model, pictures(tmp_path / "second", "c"), out)
    assert set(table(out)) == {"a.png", "b.png", "c.png"}
    assert [row["case"] for row in done.review] == ["c"] and "masks_of_other_model" not in kinds(done)
    assert (out / "previews" / "review.html").read_text().count("data:image/jpeg") == 3
    (out / "b.png").unlink()
    done = unetkit.predict(model, tmp_path / "second", out, tta=True)
    assert set(table(out)) == {"a.png", "c.png"}
    assert [note.files for note in done.notes if note.kind == "masks_of_other_model"] == [
        (str(out / "a.png"),)
    ]


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252"), (",", "utf-8-sig")])
def test_the_users_cells_survive_a_spreadsheet(delimiter, encoding, model, tmp_path):
    images, out = pictures(tmp_path / "in", "007", "-a", "Müller", "gone"), tmp_path / "out"
    unetkit.predict(model, images, out)
    saved = [
        ["verdict", "mask", "case", "uncertainty", "warnings"],
        ["=1+1", "007.png", "7", "0,25", "", "typed beside the table"],
        ["-", "-a.png", "-a", "0,25", "ask Zoë"],
        ["schön;\nzwei Zeilen", "Müller.png", "Müller", "0,25", ""],
        ["bad", "gone.png", "gone", "0,25", ""],
        ["", "", "checked on Monday"],
    ]
    with (out / "review.csv").open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(saved)
    for path in (images / "gone.png", out / "gone.png"):
        path.unlink()
    for overwrite in (False, True):
        done = unetkit.predict(model, images, out, overwrite=overwrite)
        rows = {name[:1]: row for name, row in table(out, encoding).items()}
        assert {key: row["verdict"] for key, row in rows.items()} == {
            "0": "=1+1",
            "'": "-",
            "M": "schön;\nzwei Zeilen",
            "g": "bad",
            "c": "",
        }
        assert len(table(out, encoding)) == 5
        assert (rows["0"]["case"], rows["0"][""]) == ("007", "typed beside the table")
        assert rows["'"]["comment"] == "ask Zoë"
        assert ("review_of_earlier_mask" in kinds(done)) == overwrite


def test_old_warnings_are_not_taken_for_comments(model, tmp_path):
    images, out = tmp_path / "in", tmp_path / "out"
    samples.save(images / "a.png", np.zeros((32, 32), np.uint8))
    assert unetkit.predict(model, images, out).review[0]["warnings"]
    unetkit.predict(model, pictures(images, "a"), out)
    assert list(table(out)["a.png"]) == ["case", "uncertainty", "warnings", "mask"]


def test_a_table_that_cannot_be_read_is_kept(model, tmp_path):
    images, out = pictures(tmp_path / "in", "a"), tmp_path / "out"
    unetkit.predict(model, images, out)
    (out / "review.csv").write_text("case\tverdict\na\tgood\n", encoding="utf-16")
    assert "review_table_renamed" in kinds(unetkit.predict(model, images, out))
    assert "good" in (out / "review-1.csv").read_text(encoding="utf-16")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_names_that_are_not_utf_8_stay_apart(model, tmp_path):
    names = [os.fsdecode(name) for name in (b"M\xfcller", b"M\xf6ller")]
    images, out = pictures(tmp_path / "in", *names), tmp_path / "out"
    assert all(unetkit.predict(model, images, out).masks[name].exists() for name in names)
    assert set(table(out)) == {r"M\xfcller.png", r"M\xf6ller.png"}
    assert len(unetkit.predict(model, images, out).skipped) == 2


def test_entries_of_an_earlier_release_keep_their_warnings_and_protect_edits(model, tmp_path):
    images, out = tmp_path / "in", tmp_path / "out"
    samples.save(images / "a.png", np.zeros((32, 32), np.uint8))
    unetkit.predict(model, images, out)
    (path,) = (out / ".unetkit").glob("?" * 32 + ".json")
    path.write_text(
        json.dumps({key: json.loads(path.read_text())[key] for key in ("origin", "files", "row")})
    )
    samples.save(out / "a.png", np.eye(32, dtype=np.uint8))
    done = unetkit.predict(model, images, out)
    assert done.skipped == ["a"] and any("contrast" in note for note in done.notes)
    with pytest.raises(UnetkitError, match="was edited"):
        unetkit.predict(model, images, out, threshold=0.3)


def test_the_result_carries_the_notes_of_every_case_also_on_a_rerun(model, tmp_path):
    for number in range(7):
        samples.save(tmp_path / "in" / f"{number}.png", np.full((32, 32), number, np.uint8))
    for _ in range(2):
        found = unetkit.predict(model, tmp_path / "in", tmp_path / "out").notes
        assert {note.files[0] for note in found if note.kind == "unlike_training_images"} == set("0123456")


def test_both_functions_give_one_mask_and_the_same_notes(model, tmp_path):
    model = unetkit.Model(model.card.model_copy(update={"field_of_view": True}), model.members)
    samples.save(path := tmp_path / "in" / "a.png", models.blobs((32, 40)) // 4)
    inside = np.tri(32, 40, dtype=bool)
    samples.save(view := tmp_path / "views" / "a.png", inside.astype(np.uint8) * 255)
    for number, roi in enumerate([None, view, view.parent]):
        done = unetkit.predict(model, path, tmp_path / str(number), roi=roi)
        with notes.collected() as told:
            mask = model.predict(path, roi=roi).array
        np.testing.assert_array_equal(mask, unetkit.read(done.masks["a"]).array)
        assert {note.kind for note in told} == kinds(done) >= {"unlike_training_images"}
        assert ("no_field_of_view" in kinds(done)) == (roi is None) == mask[~inside].any()
    for roi in (inside, Image(inside.T.astype(np.uint8), "xy")):
        np.testing.assert_array_equal(model.predict(path, roi=roi), mask)
    with pytest.raises(UnetkitError, match="field of view is 40×32"):
        model.predict(path, roi=inside.T)


def test_a_small_case_is_read_and_planned_once_and_needs_no_blocks(model, tmp_path, monkeypatch):
    calls = []

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or original(*given))

    for owner, name in ((io, "read_header_only"), (MemoryLimit, "plan"), (io, "read_channels")):
        count(owner, name)
    monkeypatch.setattr(pipeline, "Labelling", None)
    unetkit.predict(model, pictures(tmp_path / "in", "a") / "a.png", tmp_path / "out")
    assert calls == ["read_header_only", "plan", "read_channels"]
