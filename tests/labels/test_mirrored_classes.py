import json

import numpy as np
import pytest
from data_files import noise, save, surveyed, with_masks


def ball(centre, radius, side=40):
    return (
        sum((axis - at) ** 2 for axis, at in zip(np.ogrid[(slice(side),) * len(centre)], centre, strict=True))
        < radius**2
    )


def scene(first, second, radii=(5, 5)):
    return np.maximum(ball(first, radii[0]), 2 * ball(second, radii[1])).astype(np.uint8)


def shifted(mask):
    return [np.roll(mask, shift, axis=(0, 1)) for shift in (0, 1, -2)]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (scene((10, 20, 22), (30, 19, 18)), (2,)),
        (scene((15, 20, 20), (24, 20, 20)), (2,)),
        (scene((20, 15, 20), (20, 24, 20)), ()),
        (scene((10, 20, 20), (30, 20, 20), radii=(8, 4)), ()),
        (scene((20, 20, 20), (20, 20, 20), radii=(7, 5)), ()),
        (scene((20, 10), (21, 30)), (1,)),
        (scene((8, 20), (32, 20)), (0,)),
    ],
    ids=["kidneys", "hemispheres", "front and back", "liver and spleen", "nested", "lungs", "turned picture"],
)
def test_twins_by_geometry(tmp_path, mask, expected):
    suffix = ".nii" if mask.ndim == 3 else ".png"
    assert surveyed(with_masks(tmp_path, shifted(mask), suffix)).no_flip_axes == expected


def test_the_axis_is_canonical_whatever_the_storage_order(tmp_path):
    swapped = np.eye(4)[:, [2, 1, 0, 3]]
    save(tmp_path / "images/1.nii", noise(1, (40, 40, 40)), swapped)
    save(tmp_path / "masks/1.nii", scene((20, 20, 15), (20, 20, 24)), swapped)
    assert surveyed(tmp_path).no_flip_axes == (2,)


def test_classes_that_change_sides_are_no_twins(tmp_path):
    mask = scene((20, 10), (21, 30))
    assert surveyed(with_masks(tmp_path, [mask, mask[:, ::-1]] * 2)).no_flip_axes == ()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("Lung_L", "Lung_R"), (2,)),
        (("right kidney", "left kidney"), (2,)),
        (("left atrium", "right lung"), ()),
    ],
)
def test_twins_by_name(tmp_path, names, expected):
    with_masks(tmp_path, [scene((10, 20, 20), (30, 20, 20), radii=(8, 4))], ".nii")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(("background", *names)))}))
    assert surveyed(tmp_path).no_flip_axes == expected
