"""Multi-scale structural similarity (Wang 2003) of maps in [0, 1], in 2D and 3D."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_WINDOW, _SIGMA = 11, 1.5
_C1, _C2 = 0.01**2, 0.03**2


def ms_ssim(p: Tensor, y: Tensor) -> Tensor:
    """Return the MS-SSIM of two (N, K, ...) maps, averaged over images and channels.

    Scales that the window does not fit are dropped. Example: `1 - ms_ssim(logits.sigmoid(), mask)`.
    """
    shortest = min(p.shape[2:])
    exponents = [beta for scale, beta in enumerate(_EXPONENTS) if not scale or shortest >> scale >= _WINDOW]
    total = sum(exponents) if len(exponents) < len(_EXPONENTS) else 1
    halve = F.avg_pool2d if p.ndim == 4 else F.avg_pool3d
    factors = []
    with torch.autocast(p.device.type, enabled=False):  # variances cancel badly in 16 bits
        p, y = p.float(), y.float()
        for scale, beta in enumerate(exponents):
            if scale:
                p, y = halve(p, 2), halve(y, 2)
            similarity = _similarity(p, y, luminance=scale == len(exponents) - 1)
            factors.append(similarity.flatten(2).mean(2).clamp_min(1e-6) ** (beta / total))
        return torch.stack(factors).log().sum(0).exp().mean()  # prod() would sync with the host in backward


def _similarity(p: Tensor, y: Tensor, luminance: bool) -> Tensor:
    mean_p, mean_y = _blur(p), _blur(y)
    product, squares = mean_p * mean_y, mean_p.square() + mean_y.square()
    contrast = (2 * (_blur(p * y) - product) + _C2) / (_blur(p.square() + y.square()) - squares + _C2)
    return contrast * (2 * product + _C1) / (squares + _C1) if luminance else contrast


def _blur(x: Tensor) -> Tensor:
    """Blur without padding. At patch sizes, a matrix product for each axis is faster than a convolution."""
    for _ in range(x.ndim - 2):
        x = (x @ _gaussian_rows(x.shape[-1], x.device)).movedim(-1, 2)
    return x


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _gaussian_rows(size: int, device: torch.device) -> Tensor:
    window = min(size, _WINDOW)  # cut short along the thin axis of a small patch
    offsets = torch.arange(size)[:, None] - torch.arange(size - window + 1) - (window - 1) / 2
    weights = (-offsets.square() / (2 * _SIGMA**2)).exp() * (offsets.abs() < window / 2)
    return (weights / weights.sum(0)).to(device)
