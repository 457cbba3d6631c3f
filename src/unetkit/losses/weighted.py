"""The loss that a plan describes: a weighted sum of named terms."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unetkit.errors import UnetkitError
from unetkit.losses import terms

TERMS: dict[str, Callable[[terms.Logits], Tensor]] = {
    "ce": terms.cross_entropy,
    "dice": terms.dice,
    "squared_dice": terms.squared_dice,
    "focal": terms.focal,
    "iou": terms.iou,
    "ms_ssim": terms.structure,
}


class WeightedLoss(nn.Module):
    """A weighted sum of loss terms, such as `WeightedLoss({"ce": 1, "dice": 1})(logits, target)`.

    One output has a sigmoid. Several share a softmax, background first, unless they are `overlapping`.
    """

    def __init__(self, terms: Mapping[str, float], overlapping: bool = False) -> None:
        super().__init__()
        if unknown := sorted(set(terms) - set(TERMS)):
            raise UnetkitError(f"There is no loss term {unknown[0]!r}. Choose from {', '.join(TERMS)}.")
        if not any(terms.values()) or not all(0 <= weight < math.inf for weight in terms.values()):
            raise UnetkitError(f"Loss weights must be zero or more, and not all zero, found {dict(terms)}.")
        self.terms = {name: weight for name, weight in terms.items() if weight}
        self.overlapping = overlapping

    def forward(
        self, logits: Tensor, target: Tensor, valid: Tensor | None = None, pixel_weights: Tensor | None = None
    ) -> Tensor:
        """Return the loss. `target` is one-hot or soft, shaped like `logits`: (N, K, ...).

        `valid` is 0 where a pixel must not count, (N, 1 or K, ...).
        `pixel_weights`, (N, 1, ...), weigh "ce" and "focal".
        """
        _check_shapes(logits, target, valid, pixel_weights)
        with torch.autocast(logits.device.type, enabled=False):
            prediction = terms.Logits(logits, target, valid, pixel_weights, self.overlapping)
            return torch.stack(
                [weight * TERMS[name](prediction) for name, weight in self.terms.items()]
            ).sum()


def _check_shapes(logits: Tensor, target: Tensor, *masks: Tensor | None) -> None:
    """Broadcasting would turn a missing axis into a wrong loss, with no error."""
    if target.shape != logits.shape:
        raise UnetkitError(
            f"The target must be one-hot and shaped like the logits, {tuple(logits.shape)}, "
            f"found {tuple(target.shape)}."
        )
    single = (logits.shape[0], 1, *logits.shape[2:])
    for mask in masks:
        if mask is not None and mask.shape not in (single, logits.shape):
            raise UnetkitError(f"valid and pixel_weights must be shaped {single}, found {tuple(mask.shape)}.")


def presence_loss(
    presence: Tensor, target: Tensor, valid: Tensor | None = None, overlapping: bool = False
) -> Tensor:
    """Return the loss of UNet 3+'s classifier, whose logits (N, 2) say whether `target` has foreground.

    Example: `presence_loss(net.outputs(image).presence, mask)`.
    """
    if valid is not None:
        target = target * valid
    foreground = target if overlapping or target.shape[1] == 1 else target[:, 1:]
    present = foreground.flatten(1).amax(1) >= 0.5
    return F.binary_cross_entropy_with_logits(presence.float(), torch.stack([~present, present], 1).float())
