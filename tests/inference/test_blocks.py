"""However an image is cut into blocks, the result is that of labelling it whole."""

import models
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from unetkit import Image, UnetkitError
from unetkit.geometry.boxes import blocks, whole
from unetkit.geometry.resample import Resizing, resize
from unetkit.inference.blockwise.components import BlockMask, ConnectedComponents, Packed
from unetkit.inference.case_image import CaseImage
from unetkit.inference.ensemble import Ensemble
from unetkit.inference.memory.estimate import MemoryPlan
from unetkit.inference.memory.files import RequestedOutputs
from unetkit.inference.pipeline import Pipeline
from unetkit.inference.predictor import Predictor
from unetkit.preprocessing import preprocess
from unetkit.runtime.torch_runtime import TorchRuntime
from unetkit.util.hardware import Machine

INSTANCES = {"kind": "instances"}
MODELS = {
    "binary": {"labels": {"values": (255,)}},
    "coarse": {"classes": 5, "grid": {"scale": (0.6, 0.45)}, "prediction": {"clean_up": {"min_voxels": 9}}},
    "fine": {"grid": {"scale": (1.3, 0.8)}, "prediction": {"clean_up": {"largest_component": True}}},
    "windows": {"classes": 2, "prediction": {"window_step": 11}},
    "overlapping": {"classes": 3, "labels": {"kind": "overlapping"}, "grid": {"size": (40, 48)}},
    "gaps": {"labels": INSTANCES, "separation": "gap", "grid": {"scale": (0.7, 0.7)}},
    "cores": {"labels": INSTANCES, "separation": "core", "prediction": {"clean_up": {"min_voxels": 4}}},
    "typed": {
        "classes": 3,
        "labels": {"kind": "typed_instances"},
        "separation": "gap",
        "prediction": {"clean_up": {"min_voxels": 4}},
    },
    "3d": {"dims": 3, "classes": 3, "prediction": {"clean_up": {"largest_component": True}}},
    "biplane": {
        "dims": 3,
        "network_dims": 2,
        "classes": 2,
        "grid": {"scale": (0.9, 0.7, 0.7), "neighbour_slices": 1},
        "prediction": {"planes": {"axial": 0.6, "sagittal": 0.4}},
    },
}


def in_float32(*members, tta=False):
    machine = Machine(torch.device("cpu"), torch.float32)
    predictors = [Predictor(m.card, [TorchRuntime(m.card, m.network, machine, 2**30)], tta) for m in members]
    return Pipeline(lambda: Ensemble(predictors))


def image_for(dims):
    if dims == 2:
        return Image(models.blobs((131, 420)), "yx")
    return Image(models.blobs((31, 44, 37)), "xyz", np.diag([-1, 1, -2, 1])[:, [1, 2, 0, 3]])


@pytest.mark.parametrize("holds_scores", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_blocks_give_the_whole_images_result(name, holds_scores, monkeypatch):
    pipeline = in_float32(models.untrained(**MODELS[name]), tta=name in ("coarse", "biplane"))
    image, outputs = image_for(pipeline.card.preprocessing.image_dims), RequestedOutputs(True, True)
    inside = models.blobs(image.spatial_shape, seed=1) > 80
    expected = pipeline.predict(CaseImage(image, inside), outputs)
    block = (50, 77) if image.spatial_dims == 2 else (17, 20, 25)
    monkeypatch.setattr(pipeline.memory, "plan", lambda *_: MemoryPlan(block, holds_scores, 0.003, 0, 0, 0))
    monkeypatch.setattr(preprocess, "PIECE_VOXELS", 9000)
    found = pipeline.predict(CaseImage(image, inside), outputs)
    assert 0.005 < np.mean(expected.labels > 0) < 0.99
    assert not expected.labels[~inside].any()
    assert np.mean(found.mask.array != expected.mask.array) < 2e-4
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=2e-3)
    assert found.review.uncertainty == pytest.approx(expected.review.uncertainty, abs=1e-4)


def test_objects_wider_than_the_margin_are_reported(monkeypatch):
    pipeline = in_float32(models.untrained(labels=INSTANCES, separation="core"))
    monkeypatch.setattr(Predictor, "part", lambda self, channels, grid, box, share: np.ones((2, *grid), "f"))
    monkeypatch.setattr(pipeline.memory, "plan", lambda *_: MemoryPlan((50, 77), True, 1, 0, 0, 0))
    found = pipeline.predict(CaseImage(image_for(2)))
    assert (found.labels == 1).all()
    assert any("labelled in blocks" in note for note in found.notes)


@given(st.lists(st.tuples(st.integers(1, 14), st.integers(2, 9)), min_size=2, max_size=3), st.booleans())
def test_parts_of_a_mosaic_are_scipys_of_the_whole(sides, corners):
    shape, size = zip(*sides, strict=True)
    mask = np.random.default_rng(0).random(shape) < 0.3
    parts = ConnectedComponents(
        BlockMask(shape, [(box, Packed.of(mask[box])) for box in blocks(whole(shape), size)]), corners
    )
    numbers = ndimage.label(mask, np.ones([3] * mask.ndim) if corners else None)[0]
    sizes = np.bincount(numbers.ravel())
    assert sorted(parts.sizes()) == sorted(sizes[1:])
    np.testing.assert_array_equal(parts.where(parts.sizes() > 2)[whole(shape)], mask & (sizes[numbers] > 2))


@given(*[st.tuples(st.integers(1, 90), st.integers(1, 90))] * 2, st.integers(40, 999))
def test_pieces_of_a_resizing_are_parts_of_the_whole(old, new, most):
    array = np.random.default_rng(0).random(old, np.float32)
    for piece in Resizing.whole(old, new).pieces(most):
        np.testing.assert_allclose(piece(array[piece.source]), resize(array, new)[piece.box], atol=1e-5)


def test_tta_is_the_mean_over_flipped_images():
    model, array = models.untrained(), models.blobs((37, 45))

    def probabilities(values, tta=False):
        case = CaseImage(Image(values, "yx"))
        return in_float32(model, tta=tta).predict(case, RequestedOutputs(True)).probabilities.array

    plain = [np.flip(probabilities(np.flip(array, axes)), axes) for axes in ((), (0,), (1,), (0, 1))]
    assert np.abs(plain[0] - plain[3]).max() > 0.1
    np.testing.assert_allclose(probabilities(array, tta=True), np.mean(plain, axis=0), atol=1e-4)


def test_an_ensemble_is_the_mean_of_models_with_other_grids_in_any_order():
    fine, coarse = models.untrained(classes=2), models.untrained(classes=2, grid={"size": (20, 24)}, seed=1)
    array = models.blobs((60, 70))
    expected = (fine.probabilities(array).array + coarse.probabilities(array).array) / 2
    np.testing.assert_allclose(fine.probabilities(array, ensemble=[coarse]), expected, atol=1e-4)
    np.testing.assert_allclose(coarse.probabilities(array, ensemble=[fine]), expected, atol=1e-4)
    with pytest.raises(UnetkitError, match=r"Model 2 .* classes"):
        fine.predict(array, ensemble=[models.untrained(classes=2, labels={"values": (2, 1)})])
