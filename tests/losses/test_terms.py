"""Each loss term against an implementation that shares no code with it."""

import numpy as np
import pytest
import torch
from oracles import monai
from scipy import ndimage, signal
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from unetkit.errors import UnetkitError
from unetkit.losses import TERMS, WeightedLoss, ms_ssim, presence_loss

KINDS = {"binary": (1, False), "classes": (3, False), "overlapping": (3, True)}


@pytest.fixture(params=[(kind, size) for kind in KINDS for size in [(24, 26), (5, 12, 13)]], ids=str)
def batch(request):
    """Logits, a hard target, and whether each channel has its own sigmoid."""
    kind, size = request.param
    classes, _ = KINDS[kind]
    torch.manual_seed(0)
    logits = 3 * torch.randn(2, classes, *size)
    noisy = logits + 3 * torch.randn_like(logits)
    target = noisy == noisy.amax(1, keepdim=True) if kind == "classes" else noisy > 1
    return logits.requires_grad_(), target.float(), kind != "classes"


def assert_same(ours, theirs, logits):
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(loss, logits)[0] * logits.numel() for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("term", "settings"),
    [
        ("dice", {"batch": True, "smooth_nr": 1, "smooth_dr": 1}),
        ("squared_dice", {"batch": True, "squared_pred": True}),
        ("iou", {"jaccard": True, "smooth_nr": 2, "smooth_dr": 2}),  # MONAI doubles both sides
    ],
)
def test_overlap_terms_equal_monai_s(batch, term, settings):
    logits, target, sigmoid = batch
    oracle = monai("losses").DiceLoss(
        include_background=sigmoid, sigmoid=sigmoid, softmax=not sigmoid, **settings
    )
    assert_same(WeightedLoss({term: 1}, sigmoid)(logits, target), oracle(logits, target), logits)


def test_cross_entropy_equals_torch_s_with_soft_targets_and_weights(batch):
    logits, target, sigmoid = batch
    target, weights = 0.7 * target + 0.1, torch.rand_like(target[:, :1]) * 10
    if sigmoid:
        losses = F.binary_cross_entropy(logits.double().sigmoid(), target.double(), reduction="none").float()
    else:
        losses = F.cross_entropy(logits, target, reduction="none")[:, None]
    loss = WeightedLoss({"ce": 1}, sigmoid)
    torch.testing.assert_close(loss(logits, target), losses.mean())
    expected = (losses.mean(1, keepdim=True) * weights).sum() / weights.sum()
    assert_same(loss(logits, target, pixel_weights=weights), expected, logits)


def test_focal_equals_torchvision_s_and_monai_s(batch):
    logits, target, sigmoid = batch
    if sigmoid:
        expected = sigmoid_focal_loss(logits, target, alpha=-1, reduction="mean")
    else:  # MONAI averages over the classes too
        expected = monai("losses").FocalLoss(use_softmax=True)(logits, target) * logits.shape[1]
    assert_same(WeightedLoss({"focal": 1}, sigmoid)(logits, target), expected, logits)


def blobs(*size):
    rng = np.random.default_rng(0)
    truth = (ndimage.gaussian_filter(rng.normal(size=size), 3) > 0).astype(float)
    return ndimage.gaussian_filter(truth, 1.5) * 0.7 + rng.uniform(0, 0.2, size), truth


def as_batch(array):
    return torch.tensor(array, dtype=torch.float32)[None, None]


def test_ms_ssim_equals_monai_s():
    compute_ms_ssim = monai("metrics.regression").compute_ms_ssim
    p, y = map(as_batch, blobs(176, 190))
    torch.testing.assert_close(ms_ssim(p, y), compute_ms_ssim(p, y, spatial_dims=2).mean(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("size", "scales"), [((175, 180), 4), ((45, 64), 3), ((22, 23, 25), 2), ((4, 30, 30), 1)]
)
def test_ms_ssim_drops_the_scales_that_do_not_fit(size, scales):
    p, y = blobs(*size)
    found = ms_ssim(as_batch(p), as_batch(y))
    exponents = np.array([0.0448, 0.2856, 0.3001, 0.2363][:scales])
    window = np.prod(np.meshgrid(*(signal.windows.gaussian(min(n, 11), 1.5) for n in size), indexing="ij"), 0)
    factors = []
    for scale in range(scales):
        mp, my, pp, yy, py = (
            signal.convolve(x, window / window.sum(), "valid") for x in (p, y, p * p, y * y, p * y)
        )
        similarity = (2 * (py - mp * my) + 9e-4) / (pp - mp**2 + yy - my**2 + 9e-4)
        if scale == scales - 1:
            similarity *= (2 * mp * my + 1e-4) / (mp**2 + my**2 + 1e-4)
        factors.append(similarity.mean())
        box = np.full([2] * p.ndim, 0.5**p.ndim)
        p, y = (signal.convolve(x, box, "valid")[(slice(None, None, 2),) * x.ndim] for x in (p, y))
    assert found == pytest.approx(np.prod(np.power(factors, exponents / exponents.sum())), abs=1e-4)


@pytest.mark.parametrize("term", TERMS)
def test_invalid_voxels_are_ignored(batch, term):
    logits, target, sigmoid = batch
    valid = (torch.rand_like(target if sigmoid else target[:, :1]) > 0.3).float()
    loss = WeightedLoss({term: 1}, sigmoid)
    value = loss(logits, target, valid)
    torch.testing.assert_close(value, loss(logits * (2 * valid - 1), target.where(valid > 0, 255), valid))
    (gradient,) = torch.autograd.grad(value, logits)
    assert gradient.any() and not (gradient * (1 - valid)).any()
    assert loss(logits, target, 0 * valid).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("term", sorted(set(TERMS) - {"ms_ssim"}))
def test_masking_equals_cropping(batch, term):
    logits, target, sigmoid = batch
    valid = torch.zeros_like(target[:, :1])
    valid[..., :7] = 1
    loss = WeightedLoss({term: 1}, sigmoid)
    assert_same(loss(logits, target, valid), loss(logits[..., :7], target[..., :7]), logits)


@pytest.mark.parametrize("sign", [1, -1])
def test_certainty_costs_nothing_when_right_and_stays_finite_when_wrong(batch, sign):
    _, target, sigmoid = batch
    logits = (sign * 1e4 * (2 * target - 1)).requires_grad_()
    loss = WeightedLoss(dict.fromkeys(TERMS, 1), sigmoid)(logits, target)
    assert loss < 1e-4 if sign == 1 else 1e3 < loss < 1e6
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_terms_add_up_in_float32_whatever_the_layout_and_precision(batch):
    logits, target, sigmoid = batch
    logits, weights = logits.bfloat16(), dict(zip(TERMS, (1, 2, 0.5, 3, 0.1, 4), strict=True))
    expected = sum(
        w * WeightedLoss({term: 1}, sigmoid)(logits.float(), target) for term, w in weights.items()
    )
    with torch.autocast("cpu", torch.bfloat16):
        found = WeightedLoss(weights, sigmoid)(logits.movedim(1, -1).contiguous().movedim(-1, 1), target)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("terms", [{}, {"ce": 0}, {"ce": -1}, {"ce": float("nan")}, {"dise": 1}])
def test_bad_terms_are_refused(terms):
    with pytest.raises(UnetkitError):
        WeightedLoss(terms)


def test_shapes_that_would_broadcast_are_refused():
    loss, logits = WeightedLoss({"ce": 1}), torch.zeros(2, 2, 4, 4)
    with pytest.raises(UnetkitError, match="one-hot"):
        loss(logits, torch.zeros(2, 1, 4, 4))
    with pytest.raises(UnetkitError, match=r"shaped \(2, 1, 4, 4\)"):
        loss(logits, logits, valid=torch.ones(2, 4, 4))


def test_presence_comes_from_the_valid_foreground():
    presence = torch.tensor([[2.0, -1.0], [0.5, 3.0]])
    mask = torch.zeros(2, 1, 4, 4)
    mask[1, 0, 0, 0] = 1

    def expected(*present):
        return F.binary_cross_entropy(presence.sigmoid(), F.one_hot(torch.tensor(present), 2).float())

    both = torch.cat([1 - mask, mask], 1)
    torch.testing.assert_close(presence_loss(presence, mask), expected(0, 1))
    torch.testing.assert_close(presence_loss(presence, both), expected(0, 1))
    torch.testing.assert_close(presence_loss(presence, both, overlapping=True), expected(1, 1))
    torch.testing.assert_close(presence_loss(presence, mask, valid=1 - mask), expected(0, 0))
