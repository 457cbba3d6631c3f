"""The training step of U3+GAN."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unetkit.config.plan import Training
from unetkit.losses import adversarial
from unetkit.networks.architectures.discriminator import Discriminator
from unetkit.networks.base import Network, Outputs
from unetkit.training.distributed import Ranks
from unetkit.training.sampling import Batch
from unetkit.training.step.supervised import SupervisedStep
from unetkit.util.hardware import Machine


class AdversarialStep(SupervisedStep):
    """Takes one step of the fine and the coarse discriminator for each step of the generator."""

    def __init__(
        self, network: Network, settings: Training, machine: Machine, ranks: Ranks, planes: int
    ) -> None:
        super().__init__(network, settings, machine, ranks)
        assert settings.adversarial
        self._terms = terms = settings.adversarial
        self._discriminators = nn.ModuleList()
        if terms.needs_discriminators:
            channels = network.spec.in_channels + planes
            self._discriminators.extend(Discriminator(channels, terms.discriminator_width) for _ in range(2))
            self._discriminators.to(machine.device, memory_format=self._format)  # type: ignore[call-overload]
            self.modules["discriminators"] = self._discriminators
            parameters = self._discriminators.parameters()
            self.optimisers.append(
                torch.optim.Adam(parameters, terms.discriminator_rate, (0.5, 0.999), fused=True)
            )
            self._discriminator_loss = ranks.averaging(self._discriminators, self._hinge_loss)

    def _total_loss(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.coarse is not None
        fine = (batch.images, 2 * batch.targets - 1, batch.valid)
        scales = [fine, tuple(F.avg_pool2d(tensor, 2) for tensor in fine)]
        masks = [2 * self._probabilities(logits, batch) - 1 for logits in (outputs.heads[-1], outputs.coarse)]
        total = super()._total_loss(outputs, batch)
        for mask, (_, real, valid) in zip(masks, scales, strict=True):
            total = total + self._terms.reconstruction * adversarial.reconstruction(mask, real, valid)
        if not self._discriminators:
            return total
        # Where nothing is annotated, both pairs show the same mask, so they cannot be told apart by it.
        pairs = [
            (torch.cat([images, real], 1), torch.cat([images, torch.lerp(real, mask, valid)], 1), valid)
            for mask, (images, real, valid) in zip(masks, scales, strict=True)
        ]
        self._discriminators.requires_grad_(True)
        self._descend(self._discriminator_loss(pairs), self.optimisers[-1:])
        self._discriminators.requires_grad_(False)
        pairs_by_scale = zip(self._discriminators, pairs, strict=True)
        return (
            total
            + torch.stack(
                [self._generator_loss(discriminator, *pair) for discriminator, pair in pairs_by_scale]
            ).sum()
        )

    def _discriminate(self, discriminator: nn.Module, pair: Tensor) -> tuple[Tensor, list[Tensor]]:
        with self.machine.autocast():
            return discriminator(pair.contiguous(memory_format=self._format))

    def _hinge_loss(self, pairs: Sequence[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
        terms = [
            adversarial.hinge_discriminator(
                self._discriminate(discriminator, real)[0],
                self._discriminate(discriminator, fake.detach())[0],
                valid,
            )
            for discriminator, (real, fake, valid) in zip(self._discriminators, pairs, strict=True)
        ]
        return torch.stack(terms).sum()

    def _generator_loss(self, discriminator: nn.Module, real: Tensor, fake: Tensor, valid: Tensor) -> Tensor:
        terms = self._terms
        scores, features = self._discriminate(discriminator, fake)
        matching = adversarial.feature_matching(
            features,
            self._discriminate(discriminator, real)[1],
            valid,
            terms.encoder_features,
            terms.decoder_features,
        )
        return (
            terms.adversarial * adversarial.hinge_generator(scores, valid) + terms.feature_matching * matching
        )
