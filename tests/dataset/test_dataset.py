import tracemalloc

import numpy as np
import pytest
from data_files import PICTURE, blob, faults_of, lay_out, noise, save, surveyed, with_masks

from unetkit.dataset.loading import load_dataset
from unetkit.dataset.source import as_source


def test_grey_copies_in_a_colour_set(tmp_path):
    lay_out(tmp_path, ["images/{}.png"], ["masks/{}.png"])
    save(tmp_path / "images/2.png", noise(2, (*PICTURE, 4)))
    assert surveyed(tmp_path).channels == 3


def test_shape_and_spacing_are_canonical_and_the_mask_is_on_the_images_grid(tmp_path):
    affine, mask = np.diag([1.0, 2.0, 3.0, 1.0]), blob((8, 10, 12), 1, 1, 3)
    turned = affine[:, [2, 1, 0, 3]]
    save(tmp_path / "images/1.nii", noise(1, mask.shape), affine)
    save(tmp_path / "masks/1.nii", mask.T, turned)
    found = surveyed(tmp_path)
    [case] = found.cases
    assert (case.shape, case.spacing, case.oriented) == ((12, 10, 8), (3, 2, 1), True)
    np.testing.assert_array_equal(found.load(case)[1].classes, mask)


def test_stacks_without_axes_name_the_option(tmp_path):
    for folder, array in (("images", noise(1, (3, 64, 64))), ("masks", blob((3, 64, 64), at=1))):
        save(tmp_path / folder / "1.tif", array, photometric="minisblack", metadata=None)
    assert "--axes" in faults_of(tmp_path)[0]
    assert surveyed(tmp_path, axes="zyx").cases[0].shape == (3, 64, 64)


def test_images_beyond_the_bound_are_let_go_and_read_again(tmp_path):
    side, count = 256, 60
    with_masks(tmp_path, [blob((side, side))] * count)
    load_dataset(as_source(tmp_path))  # loads the libraries
    tracemalloc.start()
    found = load_dataset(as_source(tmp_path), max_kept_bytes=2 * side**2)
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held_bytes < count * side**2 / 4
    np.testing.assert_array_equal(found.load(found.cases[-1])[0], noise(count - 1, (side, side)))


@pytest.mark.parametrize(
    ("name", "counts", "kind", "values"),
    [
        ("chase", (20, 8), "classes", (255,)),
        ("em", (24, 6), "classes", (255,)),
        ("isic", (160, 40), "classes", (255,)),
        ("kvasir", (160, 40), "classes", (255,)),
        ("nuclei", (159, 39), "instances", (1,)),
        ("hippocampus", (64, 16), "classes", (1, 2)),
        ("liver", (11, 4), "classes", (1, 2)),
    ],
)
def test_real_sets_as_they_lie(shared_data, name, counts, kind, values):
    for folder, count in zip(("", "test"), counts, strict=True):
        found = surveyed(shared_data / name / folder)
        assert (len(found.cases), found.scheme.kind, found.scheme.file_values) == (count, kind, values)
        assert len({case.group for case in found.cases}) == count // (2 if name == "chase" else 1)
        assert found.no_flip_axes == ()


def test_real_kaggle_layout(shared_data):
    root = shared_data / "nuclei/kaggle_layout"
    found = surveyed(root)
    counts = {case.name: found.load(case)[1].instances.max() for case in found.cases}
    assert counts == {folder.name: len(list(folder.glob("masks/*.png"))) for folder in root.iterdir()}
