import models
import numpy as np
import pytest
from skimage.metrics import adapted_rand_error

from unetkit.config.plan import PostProcessing
from unetkit.geometry.image import Image
from unetkit.inference.decode import Decoder
from unetkit.inference.whole_image import annotate
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.preprocessing.preprocess import WorkingView
from unetkit.preprocessing.targets import Targets


def long_cells(dims):
    """Two bars that touch along their length, and a small cell apart from them."""
    objects = np.zeros((40, 90), np.int32)
    objects[4:12, 5:80], objects[12:20, 10:85], objects[28:34, 10:16] = 1, 2, 3
    return objects if dims == 2 else np.pad(np.stack([objects] * 8), [(2, 2), (0, 0), (0, 0)])


def perfect_scores(objects):
    targets = Targets(LabelScheme(kind="instances"), "flow", dims=objects.ndim)
    image = Image(objects, "zyx"[-objects.ndim :])
    planes = targets.make(
        Annotation((objects > 0).view(np.uint8), objects), WorkingView(image, "axial", objects.shape)
    )
    scores = np.array(planes[:-1], np.float32)
    scores[2:] = (1 + scores[2:]) / 2
    return scores, image, targets


@pytest.mark.parametrize("dims", [2, 3])
def test_flows_keep_a_long_cell_whole_where_its_core_breaks(dims):
    objects = long_cells(dims)
    scores, image, targets = perfect_scores(objects)
    scores[1, ..., 25:28] = 0.3
    by_flows = annotate(scores, image, Decoder(targets)).instances
    assert by_flows.max() == 3
    assert adapted_rand_error(objects, by_flows)[0] < 0.01
    assert annotate(scores, image, Decoder(targets, PostProcessing(ignore_flows=True))).instances.max() == 5


def test_a_fragment_joins_its_cell_and_a_small_true_cell_stays():
    objects = long_cells(2)
    broken = objects.copy()
    broken[4:12, 5:7], broken[36:38, 50:53] = 4, 5
    scores, image, targets = perfect_scores(broken)
    found = annotate(scores, image, Decoder(targets, PostProcessing(min_voxels=20))).instances
    assert found.max() == 3
    assert not found[objects == 0].any()
    assert adapted_rand_error(objects, found)[0] < 0.01


def test_flips_at_test_time_reverse_the_flows():
    model = models.untrained(labels={"kind": "instances"}, separation="flow")
    predictor, pixels = model.predictor(tta=True, device="cpu", compiled=False), models.blobs((24, 24))
    scores, mirrored = (predictor.scores(Image(each, "yx")) for each in (pixels, pixels[:, ::-1]))
    np.testing.assert_allclose(mirrored[:3, :, ::-1], scores[:3], atol=0.02)
    np.testing.assert_allclose(mirrored[3, :, ::-1], 1 - scores[3], atol=0.02)
    assert np.abs(scores[3] - 0.5).max() > 0.1
