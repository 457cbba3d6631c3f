"""U3+GAN's losses at one scale. `valid`, (N, 1, H, W), is 0 where a pixel must not count."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def _mean(x: Tensor, valid: Tensor | None) -> Tensor:
    if valid is None:
        return x.mean(dtype=torch.float32)
    valid = valid.float()
    if valid.shape[1] != x.shape[1]:
        x, valid = x.mean(1, keepdim=True), valid.amin(1, keepdim=True)
    if valid.shape[2:] != x.shape[2:]:  # a coarse feature counts by the valid fraction of its pixels
        valid = F.adaptive_avg_pool2d(valid, (x.shape[2], x.shape[3]))
    return (x * valid).mean() / valid.mean().clamp_min(1e-12)


def hinge_discriminator(real_scores: Tensor, fake_scores: Tensor, valid: Tensor | None = None) -> Tensor:
    return _mean(F.relu(1 - real_scores.float()), valid) + _mean(F.relu(1 + fake_scores.float()), valid)


def hinge_generator(fake_scores: Tensor, valid: Tensor | None = None) -> Tensor:
    return -_mean(fake_scores.float(), valid)


def reconstruction(generated: Tensor, target: Tensor, valid: Tensor | None = None) -> Tensor:
    """Return the mean squared error of masks in [−1, 1]. From logits, `generated` is tanh(logits / 2)."""
    return _mean((generated.float() - target).square(), valid)


def feature_matching(
    fake_features: Sequence[Tensor],
    real_features: Sequence[Tensor],
    valid: Tensor | None = None,
    encoder_weight: float = 0.5,
    decoder_weight: float = 0.5,
) -> Tensor:
    """Return the weighted mean absolute difference of the features, of which the encoder's come first."""
    pairs = zip(fake_features, real_features, strict=True)
    distances = torch.stack([_mean((fake - real.detach()).abs(), valid) for fake, real in pairs])
    encoder, decoder = distances.chunk(2)
    return encoder_weight * encoder.sum() + decoder_weight * decoder.sum()
