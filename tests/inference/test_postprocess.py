import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from unetkit import Image
from unetkit.config.plan import PostProcessing
from unetkit.geometry.resample import Resizing
from unetkit.inference import postprocess
from unetkit.inference.decode import Decoder, decide
from unetkit.inference.predictor import fuse
from unetkit.inference.review_info import dice_terms, uncertainty
from unetkit.inference.whole_image import annotate
from unetkit.labels.scheme import LabelScheme
from unetkit.preprocessing.targets import Targets, cores

BINARY = Targets(LabelScheme())


def clean(scores, targets, settings):
    postprocess.clean(scores := scores.copy(), Decoder(targets, settings))
    return scores


@given(st.integers(2, 9), st.tuples(*[st.integers(6, 70)] * 3))
def test_slabs_give_the_argmax_of_the_enlarged_probabilities(outputs, shape):
    probabilities = (3 * torch.randn(outputs, 6, 5, 4, generator=torch.Generator().manual_seed(0))).softmax(0)
    enlarged = torch.nn.functional.interpolate(probabilities[None], shape, mode="trilinear")[0].numpy()
    chosen = decide(probabilities[1:].numpy(), Resizing.whole((6, 5, 4), shape))
    np.testing.assert_allclose(np.take_along_axis(enlarged, chosen[None], 0)[0], enlarged.max(0), atol=1e-5)


def test_clean_up_keeps_what_it_should():
    scores = np.array([[[1, 1, 1, 0, 1, 1, 0, 1]]], np.float32)
    assert clean(scores, BINARY, PostProcessing(largest_component=True)).sum() == 3
    assert clean(scores, BINARY, PostProcessing(min_voxels=2)).sum() == 5
    assert not clean(scores * 0, BINARY, PostProcessing(largest_component=True)).any()


def test_touching_objects_are_grown_apart_and_a_coreless_one_is_kept():
    objects = np.zeros((14, 30), int)
    objects[2:12, 2:12], objects[2:12, 12:22], objects[5:7, 26:28] = 1, 2, 3
    scores = np.stack([objects > 0, cores(objects) & (objects < 3)]).astype(np.float32)
    found = annotate(scores, Image(objects, "yx"), Decoder(Targets(LabelScheme(kind="instances"), "core")))
    np.testing.assert_array_equal(found.instances, objects)


def test_planes_are_fused_as_probabilities():
    scores = {"axial": np.float32([1.0, 0.0]), "coronal": np.float32([0.0, 1.0])}
    np.testing.assert_allclose(fuse(scores, {"axial": 0.52, "coronal": 0.48}), [0.52, 0.48])


def test_uncertainty_grows_with_doubt():
    sure, unsure = (uncertainty(dice_terms(np.float32([[[p, p, 1 - p, 0]]]))) for p in (1, 0.6))
    assert sure == 0
    assert unsure > 0.3
