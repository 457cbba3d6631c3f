import json
from pathlib import Path

import numpy as np
import pytest
from data_files import blob, lay_out, noise, save
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from unetkit import notes
from unetkit.dataset.discovery.channel_files import group_by_names
from unetkit.dataset.discovery.channels import channel_order
from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.discovery.for_evaluation import find_masks
from unetkit.dataset.discovery.for_prediction import find_inputs
from unetkit.dataset.discovery.for_training import find_cases
from unetkit.dataset.source import DataSource
from unetkit.errors import UnetkitError

NAMES = ["t1", "t1ce", "t2", "flair", "adc", "tubulin", "w1", "w2"]


def predicted(root, names, count=None, **options):
    inputs = find_inputs([root], count or len(names), channel_names=names, **options)
    return {each.name: each.fault.kind if each.fault else [s.stem for s in each.sources] for each in inputs}


@given(
    st.lists(st.sampled_from(NAMES), min_size=2, unique=True),
    st.lists(st.sampled_from(NAMES), unique=True),
    st.randoms(use_true_random=False),
)
def test_permuted_channels_give_the_same_order_or_a_refusal(model, more, random):
    found = list(dict.fromkeys(model + more))
    random.shuffle(found)
    assert [found[at] for at in channel_order(found, len(found), model)] == model
    found.remove(model[0])
    if len(found) > 1 and {*found, *model} - {"w1", "w2"} == {*found, *model}:
        with pytest.raises(UnetkitError):
            channel_order(found, len(found), model)


@given(
    st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True),
    st.sampled_from(
        ["p{case}_{name}", "{name}_p{case}", "{name}/p{case}", "p{case}/{name}", "t{case}x_{name}"]
    ),
    st.randoms(use_true_random=False),
)
def test_the_order_of_the_files_does_not_change_their_cases(names, pattern, random):
    cases = [{name: Path(pattern.format(case=case, name=name)) for name in names} for case in (11, 12, 13)]
    entries = [ListedFile(path, path.parts[:-1], path.name) for case in cases for path in case.values()]
    random.shuffle(entries)
    grouped, rest = group_by_names(entries, names)
    assert rest == []
    assert sorted([e.source for e in case.values()] for case in grouped) == [[*c.values()] for c in cases]


@pytest.mark.parametrize(
    ("model", "files", "chosen"),
    [
        (["T2", "ADC"], ["T2", "ADC"], []),
        (["T2", "ADC"], ["0000", "0001"], []),
        (["flair", "t1", "t2"], ["t2flair", "T1w", "t2"], []),
        (["t1ce", "t2"], ["t1_ce", "t2"], []),
        (["t2", "adc"], ["tse", "diffusion"], ["tse", "diffusion"]),
        (["t2", "adc"], ["0001", "0000"], ["adc", "t2"]),
        ([], ["t2", "adc"], ["t2", "adc"]),
    ],
)
def test_files_reach_the_model_in_its_order(tmp_path, model, files, chosen):
    lay_out(tmp_path, [f"q{{}}_{name}.png" for name in files], [], "12")
    expected = {f"q{case}": [f"q{case}_{name}" for name in files] for case in "12"}
    assert predicted(tmp_path, model, len(files), channels=chosen) == expected


def test_conflicting_names_are_refused(tmp_path):
    lay_out(tmp_path, ["q{}_t1.png", "q{}_adc.png"], [], "12")
    assert set(predicted(tmp_path, ["flair", "t1"]).values()) == {"channel_conflict"}


def test_a_model_without_names_says_which_order_it_assumes(tmp_path):
    lay_out(tmp_path, ["q{}_t2.png", "q{}_adc.png"], [], "1")
    with notes.collected() as told:
        assert predicted(tmp_path, [], 2) == {"q1": ["q1_adc", "q1_t2"]}
    assert ["adc, t2" in note for note in told] == [True]


@pytest.mark.parametrize(
    "pattern", ["c{}_t1.png", "t1_c{}.png", "c{}/t1.png", "patient{}.png", "{}.png", "t1_{}.png"]
)
@pytest.mark.parametrize("names", [[], ["flair", "t1"]])
def test_two_patients_are_never_the_channels_of_one_case(tmp_path, pattern, names):
    lay_out(tmp_path, [pattern], [], "12")
    assert [len(each.sources) for each in find_inputs([tmp_path], 2, channel_names=names)] == [1, 1]


def test_dataset_json_names_numbered_files(tmp_path):
    lay_out(tmp_path, ["imagesTr/p{}_0000.png", "imagesTr/p{}_0001.png"], ["labelsTr/p{}.png"], "12")
    (tmp_path / "dataset.json").write_text(
        json.dumps({"channel_names": {"0": "T2", "1": "ADC"}, "labels": {}})
    )
    assert find_cases(DataSource(path=tmp_path)).channel_names == ("T2", "ADC")
    for folder in (tmp_path, tmp_path / "imagesTr"):
        assert predicted(folder, ["adc", "t2"])["p1"] == ["p1_0001", "p1_0000"]
        assert predicted(folder, ["ADC"])["p1"] == ["p1_0001"]


def test_the_option_chooses_channels_for_training_and_prediction(tmp_path):
    lay_out(tmp_path / "data", ["p{}_flair.png", "p{}_t1.png", "p{}_t2.png"], ["p{}_seg.png"], "123")
    (tmp_path / "data/p2_flair.png").unlink()
    found = find_cases(DataSource(path=tmp_path / "data", channels=("T2", "t1")))
    assert (found.faults, found.channel_names) == ([], ("t2", "t1"))
    assert [source.stem for source in found.cases[1].images] == ["p2_t2", "p2_t1"]
    assert [len(each.files) for each in found.left_out] == [2]
    with pytest.raises(UnetkitError, match="flair, t1, t2"):
        find_cases(DataSource(path=tmp_path / "data", channels=("adc",)))
    lay_out(tmp_path / "new", ["q{}_flair.png", "q{}_t1.png", "q{}_t2.png"], [], "1")
    assert predicted(tmp_path / "new", ["t2", "t1"]) == {"q1": ["q1_t2", "q1_t1"]}
    assert list(predicted(tmp_path / "new", ["t2"]).values()) == [["q1_t2"]]


def test_manifest_titles_decide_and_not_file_names(tmp_path):
    lay_out(tmp_path, ["s7.png", "s3.png"], [], "1")
    (tmp_path / "new.csv").write_text("case,image flair,image t1\nnew,s7.png,s3.png\n")
    assert predicted(tmp_path / "new.csv", ["flair", "t1"]) == {"new": ["s7", "s3"]}


@pytest.mark.parametrize(
    "compute",
    [
        lambda mask, _: ndimage.distance_transform_edt(mask) + (mask > 0) * noise(0) / 99,
        lambda mask, image: image * (mask > 0),
        lambda mask, _: ndimage.distance_transform_edt(mask == 0) - ndimage.distance_transform_edt(mask),
    ],
    ids=["distance map", "masked image", "signed distance"],
)
def test_a_file_computed_from_the_labels_is_no_channel_whatever_its_name(tmp_path, compute):
    for case in "123":
        mask, image = blob(size=12), noise(case)
        for end, array in (("dapi", image), ("seg", mask), ("x", compute(mask, image).astype(np.float32))):
            save(tmp_path / f"a{case}_{end}.tif", array)
    found = find_cases(DataSource(path=tmp_path))
    assert [[source.stem for source in case.images] for case in found.cases] == [
        [f"a{n}_dapi"] for n in "123"
    ]
    assert [each.kind for each in found.left_out] == ["computed_file"]


def test_a_second_file_of_unknown_meaning_is_asked_about(tmp_path):
    lay_out(tmp_path, ["a{}.png", "a{}_x.png"], ["a{}_mask.png"])
    with pytest.raises(UnetkitError, match="--channels image,x"):
        find_cases(DataSource(path=tmp_path))
    found = find_cases(DataSource(path=tmp_path, channels=("image", "x")))
    assert predicted(tmp_path, found.channel_names)["a1"] == ["a1", "a1_x"]


def test_measuring_gets_every_channel_file(tmp_path):
    lay_out(tmp_path, ["images/well{}_w1.png", "images/well{}_w2.png"], ["masks/well{}.png"], "12")
    for masks in (find_masks([tmp_path]), find_masks([tmp_path / "masks"], tmp_path / "images")):
        assert [source.stem for source in masks[1].images] == ["well2_w1", "well2_w2"]
        assert masks[1].channel_names == ("w1", "w2")
