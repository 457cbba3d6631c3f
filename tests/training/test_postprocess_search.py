import numpy as np
import pytest

import unetkit
from unetkit.config.plan import PostProcessing
from unetkit.labels.scheme import LabelScheme
from unetkit.preprocessing.targets import Targets
from unetkit.training.postprocess_search import safe_clean_ups

TARGETS = Targets(LabelScheme(kind="overlapping", names=("foreground",)), None)


def offered(*boxes):
    mask = np.zeros((1, 100, 100), np.float32)
    for top, bottom, left, right in boxes:
        mask[0, top:bottom, left:right] = 1
    return safe_clean_ups([mask] * 5, TARGETS)


def test_one_solid_object_may_keep_its_largest_part_and_several_lose_only_specks():
    assert offered((10, 50, 10, 50)) == [PostProcessing(largest_component=True)]
    assert offered((10, 30, 10, 30), (60, 80, 60, 80)) == [PostProcessing(min_voxels=100)]


@pytest.mark.parametrize("width", [2, 8])
def test_branches_that_hang_on_a_thin_trunk_get_no_clean_up(width):
    branches = [(row, row + width, 10, 90) for row in (10, 40, 70)]
    assert offered((10, 80, 48, 51), *branches) == []


def test_thin_branches_on_a_thick_trunk_get_no_clean_up():
    assert offered((10, 80, 44, 54), *((row, row + 2, 10, 90) for row in (10, 40, 70))) == []


@pytest.mark.parametrize(
    ("name", "pattern", "expected"),
    [("chase", "*1stHO.png", []), ("isic", "GroundTruth/*.png", [PostProcessing(largest_component=True)])],
)
def test_real_vessels_get_none_and_real_lesions_do(shared_data, name, pattern, expected):
    files = sorted((shared_data / name / "train").glob(pattern))[:8]
    assert (
        safe_clean_ups((np.float32(unetkit.read(file).array > 0)[None] for file in files), TARGETS)
        == expected
    )
