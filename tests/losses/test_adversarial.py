import numpy as np
import pytest
import torch

from unetkit.losses import adversarial


@pytest.fixture(params=[False, True], ids=["all", "left half"])
def region(request):
    """A valid mask or None, and the same region as a crop of a map of any size."""
    if not request.param:
        return None, lambda x: x.detach().numpy()
    valid = torch.zeros(2, 1, 8, 8)
    valid[..., :4] = 1
    return valid, lambda x: x.detach().numpy()[..., : x.shape[-1] // 2]


def test_hinge_and_reconstruction(region):
    valid, crop = region
    real, fake = 2 * torch.randn(2, 2, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    hinge = np.maximum(0, 1 - crop(real)).mean() + np.maximum(0, 1 + crop(fake)).mean()
    assert adversarial.hinge_discriminator(real, fake, valid) == pytest.approx(hinge, abs=1e-5)
    assert adversarial.hinge_generator(fake, valid) == pytest.approx(-crop(fake).mean(), abs=1e-5)
    assert adversarial.reconstruction(fake, real, valid) == pytest.approx(
        (crop(fake - real) ** 2).mean(), abs=1e-5
    )


def test_feature_matching_weighs_the_halves_and_leaves_the_real_side_alone(region):
    valid, crop = region
    torch.manual_seed(0)
    fake, real = ([torch.randn(2, 3, n, n, requires_grad=True) for n in (4, 2, 2, 2, 4, 8)] for _ in range(2))
    distances = [np.abs(crop(a - b)).mean() for a, b in zip(fake, real, strict=True)]
    loss = adversarial.feature_matching(fake, real, valid, encoder_weight=0.4, decoder_weight=0.6)
    assert loss.item() == pytest.approx(0.4 * sum(distances[:3]) + 0.6 * sum(distances[3:]), abs=1e-5)
    loss.backward()
    assert all(x.grad.any() for x in fake) and all(x.grad is None for x in real)
