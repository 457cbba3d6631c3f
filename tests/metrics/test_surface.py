import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import monai
from scipy import ndimage

from unetkit.metrics import surface as module
from unetkit.metrics.surface import surface_scores


def blobs(seed, shape, level=0.0):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2) > level


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("voxels_per_search", [0, 10**9], ids=["tree", "transform"])
@pytest.mark.parametrize(("shape", "spacing"), [((41, 33), (0.7, 1.9)), ((17, 30, 25), (3.1, 0.8, 1.1))])
def test_equals_monai(shape, spacing, voxels_per_search, monkeypatch):
    metrics = monai("metrics")
    import torch

    monkeypatch.setattr(module, "VOXELS_PER_SEARCH", voxels_per_search)
    predicted, truth = blobs(0, shape, 0.05), blobs(1, shape)
    pair = [torch.from_numpy(mask)[None, None] for mask in (predicted, truth)]
    options = {"include_background": True, "spacing": list(spacing)}
    expected = [
        metrics.compute_hausdorff_distance(*pair, percentile=95, **options).item(),
        metrics.compute_average_surface_distance(*pair, symmetric=True, **options).item(),
        metrics.compute_surface_dice(*pair, [2.0], **options).item(),
    ]
    assert surface_scores(predicted, truth, spacing, 2.0) == pytest.approx(expected, rel=1e-5)


@given(st.integers(0, 1000), st.permutations(range(3)))
def test_neither_the_order_of_axes_nor_of_masks_matters(seed, order):
    a, b, spacing = blobs(seed, (9, 12, 14)), blobs(seed + 1, (9, 12, 14)), np.array([2.5, 1, 0.6])
    turned = surface_scores(b.transpose(order), a.transpose(order), spacing[order], 2)
    assert turned == pytest.approx(surface_scores(a, b, spacing, 2))


def test_the_faces_of_an_annotated_slice_are_no_surface():
    truth, predicted = np.zeros((2, 5, 40, 40), bool)
    truth[2, 10:30, 10:30], predicted[2, 13:27, 13:27] = True, True
    ignored = np.ones_like(truth)
    ignored[2] = False
    in_plane = surface_scores(predicted[2], truth[2], (1, 1), 2)
    assert in_plane.surface_dice == 0
    assert surface_scores(predicted, truth, (5, 1, 1), 2, ignored) == pytest.approx(in_plane)


def test_a_distance_at_the_tolerance_counts_despite_single_precision_spacing():
    truth, predicted = np.zeros((2, 9, 9), bool)
    truth[1, 1], predicted[1, 6] = True, True
    assert surface_scores(predicted, truth, (1, float(np.float32(0.4))), 2).surface_dice == 1
