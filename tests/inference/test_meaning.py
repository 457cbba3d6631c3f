"""Channels meet the model by name, and what is written says what it means."""

from dataclasses import replace
from itertools import permutations

import models
import nibabel
import numpy as np
import pytest
import samples
import tifffile

import unetkit
from unetkit import Image, UnetkitError, io, notes
from unetkit.inference.predictor import Predictor
from unetkit.preprocessing.normalisation import ZScore

NAMES = ("DAPI", "GFP", "Cy5")
STACK = {name: models.blobs((40, 48), seed) // (seed + 1) for seed, name in enumerate((*NAMES, "DIC"))}


def with_card(model, **changes):
    return unetkit.Model(model.card.model_copy(update=changes), model.members)


def image(*names, stated=True):
    return Image(np.dstack([STACK[name] for name in names]), "yxc", channel_names=names if stated else None)


def named_model(*names, seed=0):
    model = models.untrained(grid={"normalisation": (ZScore(),) * len(names)}, seed=seed)
    domain = models.TrainingRanges.of(image(*names), len(names))
    return with_card(model, channel_names=names, domain=domain)


def with_notes(function, *arguments, **options):
    with notes.collected() as told:
        return np.asarray(function(*arguments, **options)), {note.kind: note for note in told}


@pytest.fixture(scope="module")
def model():
    return named_model(*NAMES)


def test_stated_channels_are_matched_in_any_order_and_others_are_left_out(model):
    expected = model.predict(image(*NAMES)).array
    assert (expected != model.predict(image(*NAMES[::-1], stated=False)).array).mean() > 0.05
    for names in [*permutations(NAMES), ("DIC", "Cy5", "DAPI", "GFP")]:
        mask, told = with_notes(model.predict, image(*names))
        assert np.array_equal(mask, expected) and not told
        np.testing.assert_array_equal(model.predict(image(*names, stated=False), channels=names), expected)


def test_other_names_are_refused_until_the_option_maps_them(model):
    renamed = replace(image("GFP", "Cy5", "DAPI"), channel_names=("actin", "tubulin", "nuclei"))
    with pytest.raises(UnetkitError, match="actin, tubulin, nuclei, but the model takes DAPI"):
        model.predict(renamed)
    mask = model.predict(renamed, channels="nuclei, actin,tubulin")
    np.testing.assert_array_equal(mask, model.predict(image(*NAMES)))
    with pytest.raises(UnetkitError, match=r"gives 2 channel.* takes 3"):
        model.predict(renamed, channels="nuclei,actin")


def test_an_assumed_order_is_told(model):
    older = with_card(model, channel_names=())
    assert "GFP, DAPI" in with_notes(older.predict, image("GFP", "DAPI", "Cy5"))[1]["channel_order_assumed"]
    unnamed = image("DAPI", "GFP", stated=False)
    assert "DAPI, GFP" in with_notes(named_model("DAPI", "GFP").predict, unnamed)[1]["channel_order_assumed"]
    told = with_notes(older.predict, image(*NAMES[::-1]), ensemble=model)[1]
    assert "DAPI, GFP, Cy5" in told["channel_order_assumed"]


@pytest.mark.parametrize("format", [None, "ome-zarr"])
def test_the_channels_of_a_file_are_matched_whole_and_in_parts(format, model, tmp_path):
    names = ["DIC", "GFP", "Cy5", "DAPI"]
    metadata = {"axes": "CYX", "Channel": {"Name": names}}
    stack = np.stack([STACK[name] for name in names])
    tifffile.imwrite(
        tmp_path / "a.ome.tif", stack, metadata=metadata, tile=(16, 16), photometric="minisblack"
    )
    done = unetkit.predict(model, tmp_path / "a.ome.tif", tmp_path / "out", format=format)
    np.testing.assert_array_equal(unetkit.read(done.masks["a"]), model.predict(image(*NAMES)))
    assert not done.notes


def test_each_model_of_an_ensemble_gets_its_own_order(model):
    for names in (("Cy5", "DAPI", "GFP"), ("GFP", "DAPI")):
        other = named_model(*names, seed=1)
        expected = (model.probabilities(image(*NAMES)).array + other.probabilities(image(*names)).array) / 2
        for first, second in permutations((model, other)):
            found, told = with_notes(first.probabilities, image("GFP", "Cy5", "DAPI"), ensemble=second)
            np.testing.assert_allclose(found, expected, atol=1e-5)
            assert not told
    with pytest.raises(UnetkitError, match="takes the channels DAPI, GFP, DIC"):
        model.predict(image(*NAMES), ensemble=named_model("DAPI", "GFP", "DIC"))


def test_channel_files_are_matched_by_both_functions(tmp_path):
    model = with_card(named_model("GFP", "DAPI"), files_per_case=2)
    paths = [tmp_path / "in" / f"well1_{name}.png" for name in ("dapi", "gfp")]
    for path, name in zip(paths, ("DAPI", "GFP"), strict=True):
        samples.save(path, STACK[name])
    expected = model.predict(image("GFP", "DAPI"))
    for source in (paths, tmp_path / "in"):
        np.testing.assert_array_equal(model.predict(source), expected)
    (written,) = unetkit.predict(model, tmp_path / "in", tmp_path / "out").masks.values()
    np.testing.assert_array_equal(unetkit.read(written), expected)


@pytest.mark.parametrize(
    ("trained", "given", "differs"),
    [("CT", "MR", True), ("MRI", "MR", False), ("CR", "DX", False), ("CT", None, False), (None, "MR", False)],
)
def test_another_modality_is_pointed_out(trained, given, differs):
    model = with_card(models.untrained(), modality=trained)
    told = with_notes(model.predict, Image(models.blobs((32, 32)), "yx", modality=given))[1]
    assert ("other_modality" in told) == differs


@pytest.mark.parametrize("format", [None, "nifti", "ome-zarr"])
@pytest.mark.parametrize("labels", [{"values": (7, 300)}, {"kind": "overlapping"}, {"kind": "instances"}])
def test_written_files_state_their_classes_and_kind(labels, format, tmp_path):
    model = models.untrained(classes=1 if labels.get("kind") == "instances" else 2, labels=labels)
    scheme = model.card.labels
    tifffile.imwrite(tmp_path / "a.tif", STACK["DAPI"], tile=(16, 16))
    done = unetkit.predict(model, tmp_path / "a.tif", tmp_path / "out", format=format, probabilities=True)
    mask = io.read_mask(done.masks["a"])
    assert (mask.stated_labels.kind, mask.stated_labels.by_model) == (scheme.kind, True)
    assert dict(mask.stated_labels.names) == ({} if scheme.kind == "instances" else scheme.class_names)
    assert mask.channel_names == (scheme.names if scheme.kind == "overlapping" else None)
    (probabilities,) = (tmp_path / "out" / "probabilities").iterdir()
    assert unetkit.read(probabilities).channel_names == scheme.names


def test_more_objects_than_a_png_holds_get_another_format_and_stay_up_to_date(tmp_path, monkeypatch):
    dots = np.kron(np.ones((260, 260), np.float32), np.float32([[1, 0], [0, 0]]))
    monkeypatch.setattr(Predictor, "part", lambda *_: dots[None].copy())
    samples.save(tmp_path / "a.png", dots.astype(np.uint8))
    model = models.untrained(labels={"kind": "instances"}, separation="gap")
    for skipped in ([], ["a"]):
        done = unetkit.predict(model, tmp_path / "a.png", tmp_path / "out")
        assert (tifffile.imread(done.masks["a"]).max(), done.skipped) == (260**2, skipped)


def test_a_missing_slice_is_pointed_out(tmp_path):
    volume = nibabel.Nifti1Image(models.blobs((16, 16, 8)), np.eye(4))
    nibabel.save(volume, tmp_path / "a.nii")
    scan = unetkit.read(tmp_path / "a.nii")
    origins = np.outer([0, 1, 2, 3, 5, 6, 7, 8], [0, 0, 7 / 8])
    scan = replace(scan, source=replace(scan.source, slice_origins=origins))
    assert "1 missing slice" in with_notes(models.untrained(dims=3).predict, scan)[1]["missing_slices"]


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (1, 2, 0), (2, 0, 1)])
def test_an_ensemble_matches_classes_by_name(order):
    def named(names, values, seed):
        model = models.untrained(classes=3, seed=seed)
        return with_card(model, labels=models.LabelScheme(names=tuple(names), values=values))

    names, picture = ["liver", "spleen", "kidney"], STACK["DAPI"]
    first, other = named(names, (1, 2, 3), 0), named([names[at].title() for at in order], (4, 5, 6), 1)
    expected = first.probabilities(picture).array + other.probabilities(picture).array[..., np.argsort(order)]
    np.testing.assert_allclose(first.probabilities(picture, ensemble=other), expected / 2, atol=1e-5)
    with pytest.raises(UnetkitError, match=r"Model 2 .* classes"):
        first.predict(picture, ensemble=named(["liver", "spleen", "heart"], (1, 2, 3), 1))


def test_the_summary_shows_classes_channels_and_modality(model):
    shown = dict(with_card(model, modality="SM").summary())
    assert (shown["Channels"], shown["Modality"]) == ("DAPI, GFP, Cy5", "SM")
    assert shown["Classes"] == "class 0 = 1, background = 0"
