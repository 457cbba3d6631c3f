import numpy as np
import PIL.Image
import pytest
from data_files import PICTURE, blob, classes_of, faults_of, noise, save, save_palette, surveyed, with_masks
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from unetkit.labels.run_length import RunLengths
from unetkit.labels.scheme import IGNORE, Annotation, LabelScheme

BLACK, RED, GREEN, WHITE = (0, 0, 0), (200, 0, 0), (0, 200, 30), (255, 255, 255)


def two_classes(shape=PICTURE, size=6):
    return blob(shape, 1, 1, size) + blob(shape, 2, size + 3, size + 3)


def disc(side=96, radius=30):
    y, x = np.ogrid[:side, :side]
    return (y - side / 2) ** 2 + (x - side / 2 + 3) ** 2 < radius**2


def objects(count, side=80):
    """Squares of 3×3 on a grid, numbered from 1."""
    cells = np.arange(1, (side // 4) ** 2 + 1).reshape(side // 4, -1)
    return np.kron(np.where(cells <= count, cells, 0), np.pad(np.ones((3, 3), int), (0, 1))).astype(np.uint16)


@given(
    arrays.arrays(
        st.sampled_from(["u1", "i2", "u2"]),
        arrays.array_shapes(min_dims=2, max_dims=3),
        elements=st.integers(0, 3),
    ),
    st.booleans(),
)
def test_runs_lose_nothing(array, turned):
    array = array.T[::-1] if turned else array
    runs = RunLengths.of(array)
    np.testing.assert_array_equal(runs.expand(runs.values), array)
    np.testing.assert_array_equal([runs.values, runs.counts], np.unique(array, return_counts=True))


@pytest.mark.parametrize(
    ("values", "dtype", "suffix"),
    [
        ((0, 1, 1), "u1", ".png"),
        ((0, 255, 255), "u1", ".bmp"),
        ((0, 65535, 65535), "u2", ".png"),
        ((0, 85, 170), "u1", ".png"),
        ((0, 128, 255), "u1", ".png"),
        ((0, 1, 4), "f4", ".tif"),
        ((0, 205, 420), "i4", ".tif"),
        ((1, 2, 3), "u1", ".png"),
    ],
)
def test_predictions_get_the_masks_own_values(tmp_path, values, dtype, suffix):
    mask = np.array(values, dtype)[two_classes()]
    found = surveyed(with_masks(tmp_path, [mask, np.full_like(mask, values[0])], suffix))
    assert found.scheme.file_values == tuple(sorted(set(values[1:])))
    scheme = LabelScheme.model_validate_json(found.scheme.model_dump_json())
    np.testing.assert_array_equal(scheme.encode(found.load(found.cases[0])[1]), mask)
    assert found.cases[1].class_voxels[0] == mask.size


def test_one_bit_zero_one_and_white_files_are_one_class(tmp_path):
    grey_as_rgb = np.stack([blob()] * 3, axis=-1)
    found = surveyed(with_masks(tmp_path, [blob() > 0, blob(value=1), blob(), grey_as_rgb]))
    assert found.scheme.file_values == (255,)
    np.testing.assert_array_equal(classes_of(found), [blob(value=1)] * 4)


def test_classes_are_found_across_files(tmp_path):
    found = surveyed(with_masks(tmp_path, [blob(value=2), blob(value=1)]))
    np.testing.assert_array_equal(classes_of(found), [blob(value=2), blob(value=1)])


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize("as_png", [False, True])
def test_jpeg_masks_are_thresholded_with_one_line(tmp_path, quality, as_png):
    masks = [disc(radius=radius) * np.uint8(255) for radius in (10, 30, 0)]
    with_masks(tmp_path, masks, ".jpg", quality=quality)
    stored = [np.array(PIL.Image.open(tmp_path / f"masks/{number}.jpg")) for number in range(3)]
    for number in range(3 * as_png):
        (tmp_path / f"masks/{number}.jpg").unlink()
        save(tmp_path / f"masks/{number}.png", stored[number])
    found = surveyed(tmp_path)
    assert found.scheme.file_values == (255,)
    np.testing.assert_array_equal(classes_of(found), np.array(stored) > 127)
    assert len(found.notes) == 1 and "thresholded" in found.notes[0]


@pytest.mark.parametrize("method", ["BILINEAR", "BICUBIC", "LANCZOS", "BOX"])
@pytest.mark.parametrize("side", [48, 61, 200])
@pytest.mark.parametrize("shape", ["disc", "square", "lines"])
def test_smoothly_resized_masks_are_thresholded(tmp_path, method, side, shape):
    lines = np.abs(np.sin(np.add.outer(np.arange(96) / 9, np.arange(96) / 23))) < 0.12
    drawn = {"disc": disc(), "square": blob((96, 96), 1, 21, 40) > 0, "lines": lines}[shape]
    resized = np.array(
        PIL.Image.fromarray(drawn * np.uint8(255)).resize((side, side), PIL.Image.Resampling[method])
    )
    found = surveyed(with_masks(tmp_path, [resized, resized.T]))
    assert len(found.scheme.names) == 1
    is_clear = np.abs(resized - resized.max() / 2) > 8
    np.testing.assert_array_equal(classes_of(found)[0][is_clear], (resized > resized.max() / 2)[is_clear])


def test_fractions_are_thresholded_or_refused(tmp_path):
    soft = (blob(value=1) * 0.4 + blob(value=1, at=4) * 0.4).astype("f4")
    found = surveyed(with_masks(tmp_path / "soft", [soft], ".tif"))
    np.testing.assert_array_equal(classes_of(found)[0], soft > 0.5)
    assert "thresholded" in found.notes[0]
    assert "nearest-neighbour" in faults_of(with_masks(tmp_path / "mixed", [soft * 4], ".tif"))[0]


@pytest.mark.parametrize("palette", [(0, 128, 255), (BLACK, RED, GREEN)], ids=["grey", "colour"])
def test_jpeg_masks_with_several_classes(tmp_path, palette):
    truth = disc(radius=40).astype(np.uint8) + disc(radius=20)
    found = surveyed(with_masks(tmp_path, [np.array(palette, np.uint8)[truth]], ".jpg", quality=90))
    [classes] = classes_of(found)
    assert len(found.scheme.names) == 2
    expected = truth if palette[0] == 0 else np.array([0, 2, 1])[truth]  # green sorts before red
    assert (classes == expected).mean() > 0.9
    assert ((classes != expected) & (classes != IGNORE)).mean() < 0.005


@pytest.mark.parametrize("values", [(0, 1, 2, 3), (0, 85, 170, 255), (0, 10, 20, 200)])
def test_strays_are_no_classes_but_a_rare_class_is(tmp_path, values):
    truths = [two_classes((64, 64), 20) for _ in range(6)]
    truths[4][60:62, 2:4] = 3
    masks = [np.array(values, np.uint8)[truth] for truth in truths]
    for number, stray in enumerate((7, 84, 86, 131, 254)):
        masks[number][50 + number, [5, 9]] = stray
        truths[number][50 + number, [5, 9]] = IGNORE
    found = surveyed(with_masks(tmp_path, masks))
    assert found.scheme.file_values == values[1:]
    np.testing.assert_array_equal(classes_of(found), truths)
    assert "Stray" in found.notes[0]


def test_a_thin_class_is_kept(tmp_path):
    mask = blob((64, 64), 100, 30, 20)
    mask[np.arange(28), np.arange(28)] = 200
    assert surveyed(with_masks(tmp_path, [mask])).scheme.file_values == (100, 200)


@pytest.mark.parametrize("suffix", [".png", ".gif"])
def test_palettes_that_differ_between_files(tmp_path, suffix):
    truth = two_classes()
    for number, order in enumerate([(0, 1, 2), (2, 0, 1), (0, 2, 1)]):
        save(tmp_path / f"images/{number}.png", noise(number))
        colours = [(BLACK, GREEN, RED)[index] for index in order]
        save_palette(tmp_path / f"masks/{number}{suffix}", np.argsort(order)[truth], colours)
    found = surveyed(tmp_path)
    np.testing.assert_array_equal(classes_of(found), [truth] * 3)
    np.testing.assert_array_equal(
        found.scheme.encode(Annotation(truth)), np.array([BLACK, GREEN, RED])[truth]
    )


def test_one_palette_keeps_its_indices_and_its_void(tmp_path):
    truth = two_classes()
    truth[22:] = 255
    for number in range(2):
        save(tmp_path / f"images/{number}.png", noise(number))
        save_palette(tmp_path / f"masks/{number}.png", truth, [BLACK, RED, GREEN, *[(224, 224, 192)] * 253])
    found = surveyed(tmp_path)
    assert (found.scheme.file_values, found.scheme.colours) == ((1, 2), False)
    np.testing.assert_array_equal(classes_of(found), [truth] * 2)


@pytest.mark.parametrize("background", [BLACK, WHITE])
def test_colour_coded_masks(tmp_path, background):
    colours = np.array([background, GREEN, RED], np.uint8)
    truths = [two_classes(), blob(value=2), blob(value=0)]
    found = surveyed(with_masks(tmp_path, [colours[truth] for truth in truths]))
    np.testing.assert_array_equal(classes_of(found), truths)
    np.testing.assert_array_equal(found.scheme.encode(Annotation(truths[0])), colours[truths[0]])


@pytest.mark.parametrize(
    ("counts", "dtype"), [((375, 20), "u2"), ((6, 9, 12), "u1"), ((255, 30, 80), "u1"), ((27,), "u2")]
)
def test_numbered_objects_are_instances(tmp_path, counts, dtype):
    masks = [objects(count).astype(dtype) for count in counts]
    found = surveyed(with_masks(tmp_path, masks))
    assert found.scheme.kind == "instances"
    for case, mask in zip(found.cases, masks, strict=True):
        annotation = found.load(case)[1]
        np.testing.assert_array_equal(annotation.classes, mask > 0)
        np.testing.assert_array_equal(found.scheme.encode(annotation), mask)
        assert found.scheme.encode(annotation).dtype == np.uint16


def test_organs_that_recur_are_classes(tmp_path):
    organs = np.repeat(np.arange(14, dtype=np.uint8), np.arange(14) ** 2 + 2)[None].repeat(4, axis=0)
    found = surveyed(with_masks(tmp_path, [organs, organs, np.where(organs == 4, 0, organs)]))
    assert (found.scheme.kind, len(found.scheme.names)) == ("classes", 13)


def test_unclear_labels_name_the_option(tmp_path):
    with_masks(tmp_path, [objects(40).astype("u1")] * 3)
    assert "--label-kind" in faults_of(tmp_path)[0]
    assert len(surveyed(tmp_path, label_kind="classes").scheme.names) == 40
    assert surveyed(tmp_path, label_kind="instances").scheme.kind == "instances"


def test_the_limit_on_classes(tmp_path):
    [fault] = faults_of(with_masks(tmp_path, [objects(300)]), label_kind="classes")
    assert "0.png" in fault and "limit is 254" in fault


def test_binary_masks_as_instances(tmp_path):
    found = surveyed(with_masks(tmp_path, [objects(7) > 0]), label_kind="instances")
    np.testing.assert_array_equal(found.load(found.cases[0])[1].instances, objects(7))


@pytest.mark.parametrize(
    "pattern", ["masks/{name}/{case}.png", "masks/{case}_{name}.png", "masks/{case}/{name}.png"]
)
def test_one_file_per_class_overlapping_and_sometimes_missing(tmp_path, pattern):
    planes = {"cup": blob(at=5, size=4), "disc": blob(at=2, size=12)}
    for case in range(1, 4):
        save(tmp_path / f"images/{case}.png", noise(case))
        for name in list(planes)[case == 3 :]:
            save(tmp_path / pattern.format(name=name, case=case), planes[name])
    found = surveyed(tmp_path)
    assert (found.scheme.kind, found.scheme.names) == ("overlapping", ("cup", "disc"))
    whole, _, partial = classes_of(found)
    np.testing.assert_array_equal(whole, np.stack([*planes.values()], axis=-1) // 255)
    assert (partial[..., 0] == IGNORE).all()
    np.testing.assert_array_equal(partial[..., 1], whole[..., 1])
    assert [case.class_voxels[1:] for case in found.cases] == [(16, 144), (16, 144), (0, 144)]


def test_files_of_classes_that_never_overlap_make_one_map(tmp_path):
    shape = (12, 12, 12)
    for case in ("s1", "s2"):
        save(tmp_path / case / "ct.nii.gz", noise(case, shape))
        save(tmp_path / case / "segmentations/liver.nii.gz", blob(shape, 1, 0, 6))
        save(tmp_path / case / "segmentations/spleen.nii.gz", blob(shape, 1, 7, 3))
    found = surveyed(tmp_path)
    assert (found.scheme.kind, found.scheme.names) == ("classes", ("liver", "spleen"))
    np.testing.assert_array_equal(classes_of(found)[0], blob(shape, 1, 0, 6) + blob(shape, 2, 7, 3))


def test_two_annotations_of_one_thing_are_not_two_classes(tmp_path):
    save(tmp_path / "images/1.png", noise(1))
    save(tmp_path / "masks/alice/1.png", blob(size=10))
    save(tmp_path / "masks/bob/1.png", blob(size=11))
    assert "two annotations of one thing" in faults_of(tmp_path)[0]
    assert surveyed(tmp_path, label_kind="overlapping").scheme.names == ("alice", "bob")


@pytest.mark.parametrize(
    ("value", "dtype", "options"),
    [(255, "u1", {}), (-1, "i2", {}), (np.nan, "f4", {}), (9, "u1", {"ignore": 9})],
)
def test_ignore_values(tmp_path, value, dtype, options):
    truth = two_classes()
    mask = truth.astype(dtype)
    mask[:, 24:], truth[:, 24:] = value, IGNORE
    found = surveyed(with_masks(tmp_path, [mask], ".tif"), **options)
    np.testing.assert_array_equal(classes_of(found), [truth])
    assert sum(found.cases[0].class_voxels) == 24 * 24


def test_scribbles(tmp_path):
    found = surveyed(with_masks(tmp_path, [two_classes()]), ignore=0)
    np.testing.assert_array_equal(classes_of(found), [np.array([IGNORE, 0, 1])[two_classes()]])
    assert "--ignore" in faults_of(tmp_path, sparse=True)[0]


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("slices", "options"), [([2, 5, 8], {}), ([3, 4], {"sparse": True})])
def test_labelled_slices_in_a_volume(tmp_path, axis, slices, options):
    solid = blob((12, 12, 12), 1, 1, 9)
    expected = np.full_like(solid, IGNORE)
    np.moveaxis(expected, axis, 0)[slices] = np.moveaxis(solid, axis, 0)[slices]
    found = surveyed(with_masks(tmp_path, [(expected == 1).astype("u1")], ".nii.gz"), **options)
    np.testing.assert_array_equal(classes_of(found), [expected])


def test_flat_lesions_are_not_sparse_annotation(tmp_path):
    flat = np.zeros((12, 12, 12), np.uint8)
    flat[3:8, 3:8, 5] = 1
    np.testing.assert_array_equal(classes_of(surveyed(with_masks(tmp_path, [flat] * 2, ".nii"))), [flat] * 2)


@pytest.mark.parametrize(("value", "expected"), [(0, "is empty"), (255, "no background")])
def test_masks_with_nothing_to_learn(tmp_path, value, expected):
    assert expected in faults_of(with_masks(tmp_path, [np.full(PICTURE, value, np.uint8)] * 2))[0]


def test_one_hot_channels_have_a_background(tmp_path):
    truth = two_classes((12, 12, 12), 3)
    found = surveyed(with_masks(tmp_path, [np.eye(3, dtype=np.uint8)[truth]], ".nii"))
    np.testing.assert_array_equal(classes_of(found), [truth])
