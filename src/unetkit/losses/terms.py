"""The terms of a segmentation loss. They share their intermediate results through `Logits`."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from unetkit.losses.ssim import ms_ssim


class Logits:
    """Logits and their target, in float32. Each derived map is computed once, and only if a term asks."""

    def __init__(
        self, logits: Tensor, target: Tensor, valid: Tensor | None, weights: Tensor | None, overlapping: bool
    ) -> None:
        # Planar, because a CPU cannot vectorise over two or three interleaved classes.
        self.logits, self.target = _planar(logits), _planar(target)
        self.softmax = logits.shape[1] > 1 and not overlapping
        self.valid = None if valid is None else _planar(valid)
        self.weights = None if weights is None else _planar(weights)
        if self.valid is not None:
            if self.softmax and self.valid.shape[1] > 1:
                self.valid = self.valid.amin(1, keepdim=True)
            self.weights = self.valid if self.weights is None else self.weights * self.valid

    @cached_property
    def log_p(self) -> Tensor:
        return self.logits.log_softmax(1) if self.softmax else F.logsigmoid(self.logits)

    @cached_property
    def p(self) -> Tensor:
        return self.log_p.exp() if self.softmax else self.logits.sigmoid()

    @cached_property
    def foreground(self) -> tuple[Tensor, Tensor]:
        """The probabilities and the targets of the foreground classes, zero where not valid."""
        p, y = (self.p[:, 1:], self.target[:, 1:]) if self.softmax else (self.p, self.target)
        return (p, y) if self.valid is None else (p * self.valid, y * self.valid)

    @cached_property
    def overlap(self) -> tuple[Tensor, Tensor]:
        """The sums Σpy and Σp + Σy, per image and foreground class."""
        p, y = self.foreground
        return _per_image(p * y), _per_image(p) + _per_image(y)

    def mean(self, losses: Tensor) -> Tensor:
        """Return the weighted mean over pixels. Softmax classes add up, and others are averaged."""
        classes = losses.shape[1] if self.softmax else 1
        if self.weights is None:
            return losses.mean() * classes
        return (losses * self.weights).mean() * classes / self.weights.mean().clamp_min(1e-12)


def _planar(x: Tensor) -> Tensor:
    return x.to(torch.float32, memory_format=torch.contiguous_format).contiguous()


def _per_image(x: Tensor) -> Tensor:
    return x.sum(tuple(range(2, x.ndim)))


def cross_entropy(x: Logits) -> Tensor:
    if x.softmax:
        return -x.mean(x.log_p * x.target)
    return x.mean(F.binary_cross_entropy_with_logits(x.logits, x.target, reduction="none"))


def focal(x: Logits) -> Tensor:
    """Return the focal loss with γ = 2 and no class weights."""
    losses = x.target * (1 - x.p).square() * x.log_p
    if not x.softmax:
        losses = losses + (1 - x.target) * x.p.square() * (x.log_p - x.logits)
    return -x.mean(losses)


def dice(x: Logits) -> Tensor:
    """Return the Dice loss. It sums over the batch, so that a patch without a class does not score it."""
    both, total = x.overlap
    return 1 - ((2 * both.sum(0) + 1) / (total.sum(0) + 1)).mean()


def squared_dice(x: Logits) -> Tensor:
    """Return V-Net's Dice loss, which has squares in its denominator and sums over the batch."""
    p, y = x.foreground
    total = _per_image(p.square()) + _per_image(y.square())
    return 1 - ((2 * x.overlap[0].sum(0) + 1e-5) / (total.sum(0) + 1e-5)).mean()


def iou(x: Logits) -> Tensor:
    """Return the IoU loss, averaged over the images and the classes."""
    both, total = x.overlap
    return 1 - ((both + 1) / (total - both + 1)).mean()


def structure(x: Logits) -> Tensor:
    return 1 - ms_ssim(*x.foreground)
