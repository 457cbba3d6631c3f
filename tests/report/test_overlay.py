import io

import numpy as np
import PIL.Image
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

from unetkit.io import Image
from unetkit.labels.scheme import IGNORE, Annotation
from unetkit.report import palette
from unetkit.report.overlay import _flattened, preview


def decoded(content):
    return np.array(PIL.Image.open(io.BytesIO(content)))


def test_each_outcome_has_its_colour():
    predicted, truth = np.array([[[0, 1, 0, 1, 2, 1]], [[0, 1, 1, 0, 1, IGNORE]]], np.uint8)
    shown = preview("a", None, Annotation(predicted), Annotation(truth), Image(truth, "yx"))
    expected = [0, palette.HIT, palette.MISS, palette.FALSE_ALARM, palette.WRONG_CLASS, palette.UNSCORED]
    assert decoded(shown.overlay)[0, 32::64].tolist() == expected


def test_the_overlay_lies_on_its_pixels():
    mask = np.zeros((7, 11), np.uint8)
    mask[0, -1] = 1
    lit = np.array(_flattened(preview("a", Image(mask * 0, "yx"), Annotation(mask), None))).any(axis=-1)
    assert lit[0, -1] and lit.mean() == pytest.approx(1 / 77, rel=0.1)


def test_a_volume_looks_the_same_in_any_axis_order_with_the_right_side_on_the_left():
    volume, affine = np.zeros((20, 30, 10), np.uint8), np.diag([1.5, 1, 3, 1])
    volume[16:, 25:, 8:] = 1  # right, anterior, superior
    turn = np.array([[2, -1], [0, 1], [1, -1]])
    turned = Image(apply_orientation(volume, turn), "xyz", affine @ inv_ornt_aff(turn, volume.shape))
    first, second = (
        preview("a", image, None, Annotation(image.array)) for image in (Image(volume, "xyz", affine), turned)
    )
    assert first == second
    assert first.size == (3 * 384 + 12, 384)
    assert decoded(first.overlay)[0, [0, 390, 780]].all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 5.0])
def test_an_image_without_contrast_is_shown_flat(value):
    picture = decoded(preview("a", Image(np.full((5, 7, 2), value), "yxc"), None, None).picture)
    assert np.ptp(picture) == 0


def test_the_slices_shown_cut_a_small_missed_class():
    predicted = np.zeros((30, 30, 30), np.uint8)
    predicted[2:28, 2:28, 2:28] = 1
    truth = predicted.copy()
    truth[2:5], truth[20, 9, 25] = 0, 2
    truth[2:5, 4:26, 4:26] = 1
    shown = preview("a", None, Annotation(predicted), Annotation(truth), Image(truth, "zyx"))
    assert all(palette.WRONG_CLASS in panel for panel in np.array_split(decoded(shown.overlay), 3, axis=1))


@pytest.mark.parametrize(
    "vision",  # linear approximations of protanopia and deuteranopia, on linear RGB
    [[[0.11, 0.89, 0], [0.11, 0.89, 0], [0, 0, 1]], [[0.29, 0.71, 0], [0.29, 0.71, 0], [-0.02, 0.02, 1]]],
)
def test_outcomes_stay_apart_without_red_or_green_cones(vision):
    rgb = np.frombuffer(palette.RGBA, np.uint8).reshape(-1, 4)[palette.HIT : palette.WRONG_CLASS + 1, :3]
    seen = np.clip((rgb / 255) ** 2.2 @ np.transpose(vision), 0, 1) ** (1 / 2.2)
    assert pdist(rgb2lab(seen)).min() > 30


def test_a_class_inside_a_later_one_stays_visible():
    planes = np.zeros((8, 8, 2), np.uint8)
    planes[3:5, 3:5, 0] = planes[1:7, 1:7, 1] = 1
    codes = palette.codes(None, Annotation(planes), (8, 8))
    assert codes[3, [0, 1, 3]].tolist() == [0, palette.FIRST_CLASS + 1, palette.FIRST_CLASS]
