import numpy as np
import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from unetkit import Image
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.preprocessing.preprocess import WorkingView
from unetkit.preprocessing.targets import Targets, WeightMap, border_term, cores, with_gaps


def crowded(seed):
    return samples.discs(np.random.default_rng(seed), (70, 90), count=14, radius=7)[1]


def test_border_term_in_a_one_pixel_gap_is_the_published_value():
    objects = np.tile([1, 1, 1, 0, 2, 2, 2], (5, 1))
    assert 10 * border_term(objects, 5)[2, 3] == pytest.approx(9.2312, abs=1e-4)
    assert not border_term(objects * (objects == 1), 5).any()


@given(st.integers(0, 100))
def test_border_term_equals_one_distance_map_for_each_object(seed):
    objects = crowded(seed)
    distances = np.sort(
        [ndimage.distance_transform_edt(objects != n) for n in np.unique(objects)[1:]], axis=0
    )
    expected = np.exp(-((distances[0] + distances[1]) ** 2) / 50) * (objects == 0)
    np.testing.assert_allclose(border_term(objects, 5), expected, atol=1e-5)


@given(st.integers(0, 100))
def test_gaps_part_all_neighbours(seed):
    parted = with_gaps(crowded(seed))
    parts, count = ndimage.label(parted > 0)
    assert all(len(np.unique(parted[parts == n])) == 1 for n in range(1, count + 1))


@given(st.integers(0, 100))
def test_every_object_keeps_a_core_inside_it(seed):
    objects = crowded(seed)
    assert set(objects[cores(objects)]) == set(objects.ravel()) - {0}


def test_touching_objects_have_separate_cores():
    objects = np.pad(np.repeat([[1, 2]], 9, axis=1).repeat(9, axis=0), 2)
    assert ndimage.label(cores(objects))[1] == 2


def test_class_weights_balance_the_classes():
    classes = np.zeros((10, 10), np.uint8)
    classes[:2] = 1
    targets = Targets(LabelScheme(), None, WeightMap(), class_shares=(0.8, 0.2))
    *_, weights = targets.make(Annotation(classes), WorkingView(Image(classes, "yx"), "axial", (10, 10)))
    assert weights[classes == 1].sum() == pytest.approx(50)
    assert weights[classes == 0].sum() == pytest.approx(50)
