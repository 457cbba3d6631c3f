import numpy as np
import pytest

from unetkit.geometry.image import Image
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.preprocessing.preprocess import WorkingView
from unetkit.preprocessing.targets import Targets


def flows_of(objects):
    view = WorkingView(Image(objects, "zyx"[-objects.ndim :]), "axial", objects.shape)
    targets = Targets(LabelScheme(kind="instances"), "flow", dims=objects.ndim)
    return np.array(targets.make(Annotation((objects > 0).view(np.uint8), objects), view)[2:-1])


@pytest.mark.parametrize("dims", [2, 3])
def test_the_flows_of_a_ball_point_to_its_centre(dims):
    offsets = np.indices((25,) * dims) - 12
    distances = np.linalg.norm(offsets, axis=0)
    found = flows_of((distances < 10).astype(np.int32))
    ring = (distances > 3) & (distances < 10)
    assert ((found * -offsets).sum(axis=0)[ring] / distances[ring]).mean() > 0.85
    assert not found[:, distances >= 10].any()


def test_flows_stay_inside_a_bent_object_and_part_two_that_touch():
    objects = np.zeros((40, 60), np.int32)
    objects[2:38, 2:9] = objects[2:38, 21:28] = objects[31:38, 2:28] = 1  # the letter U
    objects[2:20, 28:46] = 2
    down, right = flows_of(objects)
    assert (down[4:20, 5] > 0.9).all() and (down[4:20, 24] > 0.9).all()
    assert (right[5:17, 27] < 0).all() and (right[5:17, 28] > 0).all()
