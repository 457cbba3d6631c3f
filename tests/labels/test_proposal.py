"""The order of evidence, the guesses, and what an edit of one mask may change."""

from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from data_files import blob, save
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from unetkit.errors import UnetkitError
from unetkit.io import StatedLabels
from unetkit.io.options import AS_STATED
from unetkit.labels.annotation import IGNORE
from unetkit.labels.dataset_json import DatasetJson
from unetkit.labels.decode import MaskDecoder
from unetkit.labels.mask_files import MaskFiles
from unetkit.labels.options import LabelOptions
from unetkit.labels.proposal import interpret_masks
from unetkit.labels.reading.raw_mask import read_raw_mask
from unetkit.labels.record import LabelRecord
from unetkit.labels.scheme import LabelScheme

THREE = blob((32, 32), 1, 2, 5) + blob((32, 32), 2, 9, 8) + blob((32, 32), 3, 19, 11)
WHITE = blob((32, 32), 255, 6, 12)


def interpreted(masks, description=None, stored=None, model=None, **options):
    options = LabelOptions.parse(**options)
    return interpret_masks(masks, options, description or DatasetJson(), stored=stored, model=model)


def refusal(masks, **options):
    with pytest.raises(UnetkitError) as caught:
        interpreted(masks, **options)
    return caught.value.faults[0]


def cells(count, seed, dtype=np.uint16):
    """Squares of nearly one size at random places, numbered from 1."""
    random, labels = np.random.default_rng(seed), np.zeros((64, 64), dtype)
    for number, place in enumerate(random.permutation(64)[:count], start=1):
        y, x = 8 * np.array(divmod(place, 8))
        labels[y + 1 : y + random.integers(6, 8), x + 1 : x + 7] = number
    return labels


def test_the_record_is_short_and_a_class_can_be_renamed(read_masks):
    masks = read_masks([THREE])
    stored = interpreted(masks, merge="organ=1,2").record.model_dump(mode="json", exclude_defaults=True)
    assert set(stored.pop("evidence")) >= {"label_kind", "background", "classes"}
    assert stored == {"label_kind": "classes", "background": 0, "classes": {"organ": [1, 2], "3": 3}}
    decoder = MaskDecoder(LabelRecord.model_validate(stored | {"classes": {"cyst": 3, "organ": [1, "2"]}}))
    assert decoder.scheme.class_names == {3: "cyst", 1: "organ"}
    np.testing.assert_array_equal(decoder.decode(masks[0]).classes, np.array([0, 2, 2, 1])[THREE])


@pytest.mark.parametrize(
    "entries",
    [
        {"classes": {"a": 1, "b": 1}},
        {"classes": {"a": 0}},
        {"classes": {"a": 1, "A": 2}},
        {"classes": {"a": None}},
        {"classes": {"a": 1.5}},
        {"classes": {"a": -2}},
        {"ignore": 1},
        {"background": None},
    ],
)
def test_a_record_that_contradicts_itself_is_refused(entries):
    with pytest.raises(ValidationError):
        LabelRecord.model_validate({"label_kind": "classes", "background": 0, "classes": {"a": 1}} | entries)


def test_a_stored_record_reports_each_value_that_it_lacks(read_masks):
    stored = interpreted(read_masks([WHITE])).record
    masks = read_masks([WHITE, WHITE + blob((32, 32), 1, 24, 4), WHITE // 255])
    fault = refusal(masks, stored=stored)
    assert (fault.kind, fault.files) == ("unknown_label", (masks[1].name,))
    decoder = interpreted(masks[::2], stored=stored)
    assert [note.files for note in decoder.notes] == [(masks[2].name,)]
    np.testing.assert_array_equal(decoder.decode(masks[2]).classes, WHITE > 0)


@pytest.mark.parametrize(
    ("options", "indices", "names"),
    [
        ({"classes": "3,1"}, [0, 2, 0, 1], ("3", "1")),
        ({"merge": "ends=1,3"}, [0, 1, 2, 1], ("ends", "2")),
        ({"merge": {"ends": [1, 3]}, "classes": "Ends"}, [0, 1, 0, 1], ("ends",)),
        ({"classes": "rim, core, cyst"}, [0, 1, 2, 3], ("rim", "core", "cyst")),
        ({"ignore": "1,3"}, [0, IGNORE, 1, IGNORE], None),
        ({"background": 2}, [1, 2, 0, 3], ("0", "1", "3")),
        ({"background": "None"}, [1, 2, 3, 4], ("0", "1", "2", "3")),
        ({"ignore": 0, "label_kind": "classes"}, [IGNORE, 1, 2, 3], ("1", "2", "3")),
        ({"ignore": 0}, [IGNORE, 0, 1, 2], ("2", "3")),
    ],
)
def test_options_mean_the_same_with_a_stored_record_and_when_repeated(read_masks, options, indices, names):
    masks = read_masks([THREE])
    first = interpreted(masks, **options)
    for stored in (None, interpreted(masks).record, first.record):
        decoder = interpreted(masks, stored=stored, **options)
        np.testing.assert_array_equal(decoder.decode(masks[0]).classes, np.array(indices)[THREE])
        assert names in (None, decoder.scheme.names)
        assert decoder.scheme.has_background == (0 in indices)


def test_a_label_in_two_merges_makes_the_classes_overlap(read_masks):
    masks = read_masks([THREE])
    decoder = interpreted(masks, merge=["whole=1,2,3", "core=2,3"])
    assert (decoder.scheme.kind, decoder.scheme.names) == ("overlapping", ("whole", "core"))
    np.testing.assert_array_equal(decoder.decode(masks[0]).classes, np.dstack([THREE > 0, THREE > 1]))


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"merge": each}
            for each in (["liver"], ["x=7"], ["x=1,tumor"], ["x=0,1"], ["tumour=1"], ["x=1", "x=2"])
        ),
        {"classes": "liver,kidney"},
        {"ignore": "kidney"},
        {"ignore": 1.5},
        {"background": "#ff0000"},
        {"background": 1, "ignore": 1},
        {"label_kind": "objects"},
    ],
    ids=str,
)
def test_bad_options_are_refused(read_masks, options):
    names = DatasetJson({1: "liver", 2: "tumour", 3: "vessel"})
    fault = refusal(read_masks([THREE]), description=names, **options)
    assert next(iter(options)) in fault.options or "#ff0000" in fault


def test_colours_as_options(read_masks):
    colours = np.array([(9, 9, 90), (255, 0, 0), (255, 255, 255), (0, 0, 0)], np.uint8)
    masks = read_masks([colours[THREE]])
    decoder = interpreted(masks, ignore="#FFFFFF", background="#09095a")
    assert decoder.record.classes == {"#000000": ("#000000",), "#ff0000": ("#ff0000",)}
    np.testing.assert_array_equal(decoder.decode(masks[0]).classes, np.array([0, 2, IGNORE, 1])[THREE])


def test_regions_of_a_dataset_json(read_masks):
    masks, regions = read_masks([THREE]), {"whole": (1, 2, 3), "core": (3,)}
    decoder = interpreted(masks, DatasetJson({0: "background", 3: "core"}, regions=regions))
    assert decoder.scheme.names == ("whole", "core")
    np.testing.assert_array_equal(decoder.decode(masks[0]).classes, np.dstack([THREE > 0, THREE == 3]))


def test_the_model_comes_after_the_files_and_before_the_pixels(read_masks):
    masks = read_masks([np.array([0, 1, 255, 3], np.uint8)[THREE]])
    model = LabelScheme(names=("vein", "artery"), values=(1, 255))
    assert refusal(masks).kind == "unclear_white"
    assert interpreted(masks, model=LabelScheme(names=("a", "b"), values=(1, 3))).record.ignore == (255,)
    decoder = interpreted(masks, model=model)
    assert decoder.scheme.class_names == {1: "vein", 3: "3", 255: "artery"}
    assert {note.kind for note in decoder.notes} == {"matched_by_value", "new_classes"}
    assert interpreted(masks, DatasetJson({1: "a", 3: "b", 255: "c"}), model=model).scheme.names == (*"abc",)


@pytest.mark.parametrize(
    ("values", "background"), [((255, 128, 0, 128), 255), ((255, 0, 0, 0), 255), ((0, 255, 128, 255), 0)]
)
def test_the_background_surrounds_the_classes(read_masks, values, background):
    masks = read_masks([np.array(values, np.uint8)[THREE]] * 2)
    decoder = interpreted(masks)
    assert decoder.record.background == background
    np.testing.assert_array_equal(decoder.decode(masks[0]).classes > 0, THREE > 0)


def spine(count):
    labels = np.zeros((12, 12, 40), np.uint8)
    for number in range(count):
        labels[2:8, 2:8, 4 * number : 4 * number + 3] = number + 1
    return labels


def slices(places, side):
    labels = np.zeros((40, 40, 24), np.uint8)
    for z, at in places.items():
        labels[at : at + side, at : at + side, z] = 1
    return labels


def ringed(side):
    return np.pad(
        np.pad(np.pad(np.full((side, side), 255, np.uint8), 1, constant_values=150), 1, constant_values=70),
        20 - side // 2,
    )


@pytest.mark.parametrize(
    ("arrays", "kind", "options"),
    [
        ([spine(count) for count in range(3, 9)], "classes_or_instances", {"label_kind"}),
        ([cells(1 + n % 4, n, np.uint8) for n in range(8)], "classes_or_instances", {"label_kind"}),
        ([np.array([4, 0, 1, 2], np.uint8)[THREE]], "unclear_background", {"background", "ignore"}),
        (
            [np.repeat(np.arange(1, 4, dtype=np.uint8), 300).reshape(30, 30)],
            "unclear_background",
            {"background"},
        ),
        ([WHITE, WHITE + blob((32, 32), 1, 24, 4)], "unclear_white", {"label_kind", "merge", "ignore"}),
        ([slices({3: 9, 15: 9}, 3)], "sparse_or_complete", {"sparse", "label_kind"}),
        ([ringed(side) for side in (8, 12, 20)], "thin_classes_or_edges", {"label_kind", "classes"}),
    ],
    ids=["vertebrae", "few cells", "scribbles", "tissues", "white", "thin lesions", "rings"],
)
def test_two_readings_stop_and_name_both(read_masks, arrays, kind, options):
    fault = refusal(read_masks(arrays, ".nii" if arrays[0].ndim == 3 else ".png"))
    assert (fault.kind, set(fault.options)) == (kind, options)


def test_a_first_mask_with_a_zero_does_not_change_the_background_of_the_others(read_masks):
    masks = read_masks([THREE + 1] * 3 + [THREE])
    assert interpreted(masks[:3]).record.background == 1
    assert refusal(masks).kind == "unclear_background"


def test_each_answer_about_thin_rings_works(read_masks):
    masks = read_masks([ringed(side) for side in (8, 12, 20)])
    assert interpreted(masks, label_kind="classes").scheme.file_values == (70, 150, 255)
    np.testing.assert_array_equal(interpreted(masks, classes=255).decode(masks[0]).classes, ringed(8) > 127)


@pytest.mark.parametrize(("side", "sparse"), [(2, False), (3, False), (14, True)])
def test_small_lesions_in_single_slices_are_not_sparse_annotation(read_masks, side, sparse):
    assert interpreted(read_masks([slices({3: 1, 9: 20, 15: 10}, side)], ".nii")).record.sparse == sparse


def test_noise_is_judged_in_each_file_alone(read_masks):
    smooth = np.array(PIL.Image.fromarray(np.kron(WHITE, np.ones((3, 3), np.uint8))).resize((41, 41)))
    masks = read_masks([WHITE // 255, WHITE // 255, WHITE, smooth], [".png", ".png", ".jpg", ".png"])
    decoder = interpreted(masks)
    for mask, expected in zip(masks, [WHITE, WHITE, WHITE, smooth], strict=True):
        np.testing.assert_array_equal(decoder.decode(mask).classes, expected > 127)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_thin_lines_that_never_reach_their_value_are_kept(read_masks, is_inverted):
    lines = np.zeros((96, 96), np.uint8)
    lines[np.arange(10, 80), np.arange(10, 80) // 2 + 9] = 255
    faint = np.array(PIL.Image.fromarray(lines).resize((50, 50), PIL.Image.Resampling.BILINEAR))
    masks = read_masks([255 - each if is_inverted else each for each in (WHITE, faint)])
    decoded = interpreted(masks).decode(masks[1]).classes
    np.testing.assert_array_equal(
        decoded[faint * 2.0 != faint.max()], (faint > faint.max() / 2)[faint * 2.0 != faint.max()]
    )


def test_one_predicted_mask_does_not_decide_the_kind_of_the_others(read_masks):
    objects, binary = read_masks(SETS["objects"]), read_masks([(cells(5, 0) > 0).astype(np.uint8)])[0]
    predicted = replace(binary, stated=StatedLabels("classes", ((1, "foreground"),), 0, True))
    assert interpreted([predicted, *objects]).decode(predicted).instances.max() == 5
    numbered = replace(objects[0], stated=StatedLabels("instances", (), 0, True))
    assert refusal([numbered, *read_masks(SETS["classes"])]).kind == "classes_or_instances"


def test_files_of_a_class_called_zero(tmp_path):
    files = MaskFiles(tuple(save(tmp_path / f"{at}.png", blob(at=at)) for at in (2, 11)), ("0", "1"))
    assert interpreted([read_raw_mask(files, None, AS_STATED)[0]]).scheme.names == ("0", "1")


def test_tiny_objects_are_not_noise(read_masks):
    labels = np.zeros((64, 64), np.uint16)
    labels[2::8, 2::8] = labels[2::8, 3::8] = np.where(np.arange(1, 65) % 9, np.arange(1, 65), 0).reshape(
        8, 8
    )
    masks = read_masks([labels])
    np.testing.assert_array_equal(interpreted(masks).decode(masks[0], own_numbers=True).instances, labels)


@pytest.mark.parametrize(
    ("cases", "annotated"),
    [([("lesion",), ("Mass",)], [True, True]), ([("lesion", "mass"), ("lesion",)], [True, False])],
    ids=["other names", "parts"],
)
def test_merged_files_are_other_names_for_one_class_or_its_parts(tmp_path, cases, annotated):
    paths = [save(tmp_path / f"{at}.png", blob(at=at)) for at in (2, 11)]
    files = [MaskFiles(tuple(paths[: len(names)]), names) for names in cases]
    masks = [read_raw_mask(each, None, AS_STATED)[0] for each in files]
    decoder = interpreted(masks, merge="tumour=lesion,mass")
    assert [bool((decoder.decode(mask).classes == 0).any()) for mask in masks] == annotated


SETS = {
    "binary": [np.roll(WHITE, n, 0) for n in range(5)],
    "mixed whites": [np.roll(WHITE, n, 0) // (255 if n % 2 else 1) for n in range(6)],
    "classes": [np.roll(THREE, n % 2, 1) for n in range(5)],
    "void": [np.where(np.arange(32) > 29, np.uint8(255), THREE)] * 5,
    "white background": [np.array([255, 128, 0, 128], np.uint8)[THREE]] * 5,
    "objects": [cells(9 + 2 * n, n) for n in range(6)],
}


def meaning(decoder, mask):
    """Return the background, what is not annotated, and the voxels of each class or object, without names."""
    annotation = decoder.annotate(mask)
    labels = annotation.classes if annotation.instances is None else annotation.instances
    parts = {(labels == label).tobytes() for label in np.unique(labels)}
    return decoder.scheme.kind, (labels == 0).tobytes(), (annotation.classes == IGNORE).tobytes(), parts


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(SETS)),
    st.sampled_from(["paint", "erase", "fill", "remove", "compress"]),
    st.sampled_from([0, 1, 2, 3, 7, 128, 255]),
    st.booleans(),
)
def test_changing_one_mask_leaves_the_others_alone(read_masks, name, change, value, is_added):
    masks = read_masks(SETS[name])
    before, edited = interpreted(masks), SETS[name][0].copy()
    if change == "paint":
        edited[1:5, 22:28] = value
    elif change == "erase":
        edited[edited == value] = edited[0, 0]
    elif change == "fill":
        edited[...] = value
    elif change == "compress":
        edited = ((edited != edited[0, 0]) != (edited[0, 0] == 255)) * np.uint8(255)
    others = masks if is_added else masks[1:]
    changed = read_masks([edited], ".jpg" if change == "compress" else ".png") * (change != "remove")
    try:
        after = interpreted([*changed, *others])
    except UnetkitError as error:
        assert name == "mixed whites" and error.faults[0].options  # 1 and 255 may now be two classes
        return
    assert [meaning(after, mask) for mask in others] == [meaning(before, mask) for mask in others]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.permutations(range(1, 7)), st.integers(2, 6))
def test_permuting_class_numbers_gives_the_same_classes_or_a_refusal(read_masks, numbers, count):
    organs = np.zeros((6, 48, 48), np.uint8)
    for case, k in np.ndindex(6, count):
        if k <= case + 1:
            organs[case, 7 * k + 1 : 7 * k + 6, case + 2 : case + 6 + 5 * k] = k + 1
    meanings = []
    for table in (range(7), [0, *numbers]):
        masks = read_masks(list(np.array(table, np.uint8)[organs]))
        try:
            decoder = interpreted(masks)
        except UnetkitError as error:
            assert error.faults[0].kind == "classes_or_instances"
            decoder = interpreted(masks, label_kind="classes")
        meanings.append([meaning(decoder, mask) for mask in masks])
    assert meanings[0] == meanings[1]
    assert meanings[0][0][0] == "classes"
