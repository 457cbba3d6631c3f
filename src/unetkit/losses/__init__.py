"""Losses on logits, in plain PyTorch."""

from unetkit.losses import adversarial
from unetkit.losses.ssim import ms_ssim
from unetkit.losses.weighted import TERMS, WeightedLoss, presence_loss

__all__ = ["TERMS", "WeightedLoss", "adversarial", "ms_ssim", "presence_loss"]
