"""What every network offers to the trainer and the predictor."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unetkit.errors import UnetkitError
from unetkit.networks import blocks
from unetkit.networks.encoders.base import Encoder
from unetkit.networks.halo import halo
from unetkit.networks.spec import NetworkSpec


class Outputs(NamedTuple):
    """The logits that the losses need."""

    heads: list[Tensor]  # all at the output's size, the main one last
    presence: Tensor | None = None  # (N, 2): absent, present
    coarse: Tensor | None = None  # half size


class Network(nn.Module):
    """Encoder, decoder and heads. Subclasses see only input sizes that every level divides."""

    decoder: nn.Module
    heads: nn.Module

    def __init__(self, spec: NetworkSpec, encoder: Encoder) -> None:
        super().__init__()
        self.spec = spec
        self.encoder = encoder

    def _outputs(self, x: Tensor, side_heads: bool) -> Outputs:
        raise NotImplementedError

    def logits(self, x: Tensor) -> Tensor:
        """Return the logits of an input whose size needs no padding."""
        return self._outputs(x, side_heads=False).heads[-1]

    def forward(self, x: Tensor) -> Tensor:
        """Return logits of the input's size, less `margin` per side."""
        return _crop(self.logits(self._pad(x)), self.spec.output_size(x.shape[2:]))

    def outputs(self, x: Tensor, side_heads: bool = True) -> Outputs:
        """Return the logits of every head, for training. Without `side_heads`, only the main one runs."""
        found = self._outputs(self._pad(x), side_heads)
        size = self.spec.output_size(x.shape[2:])
        coarse = None if found.coarse is None else _crop(found.coarse, [n // 2 for n in size])
        return Outputs([_crop(head, size) for head in found.heads], found.presence, coarse)

    def _pad(self, x: Tensor) -> Tensor:
        tracing = torch.jit.is_tracing()  # a traced graph must pad and crop, whatever the example's size is
        if not tracing:
            self._check(x)
        extra = self.spec.missing(x.shape[2:])
        if not tracing and not any(extra):
            return x
        return F.pad(x, [amount for n in reversed(extra) for amount in (0, n)], mode="replicate")

    def _check(self, x: Tensor) -> None:
        spec = self.spec
        if x.ndim != spec.spatial_dims + 2 or x.shape[1] != spec.in_channels:
            axes = ", ".join("DHW"[-spec.spatial_dims :])
            raise UnetkitError(f"This network takes (N, {spec.in_channels}, {axes}), found {tuple(x.shape)}.")
        if min(self.spec.output_size(x.shape[2:])) < 1:
            raise UnetkitError(
                f"This network loses {self.margin} pixels per side, which leaves nothing of "
                f"{tuple(x.shape[2:])}. Mirror the image outwards first."
            )

    @property
    def stride(self) -> tuple[int, ...]:
        return self.spec.stride

    @property
    def margin(self) -> tuple[int, ...]:
        return self.spec.margin

    @property
    def halo(self) -> tuple[int, ...] | None:
        """The context on each side, beyond `margin`, with which a tile equals the single pass.

        It is a multiple of `stride`. It is None if the network pools globally, so that no halo is enough.
        """
        return halo(self.spec)

    def valid_input(self, size: Sequence[int]) -> tuple[int, ...]:
        return self.spec.valid_input(size)

    def parts(self) -> dict[str, list[nn.Module]]:
        """Return the modules of each part. Fresh layers beside a pretrained encoder count as decoder."""
        return {
            "encoder": [self.encoder.backbone],
            "decoder": [*self.encoder.added_layers(), self.decoder],
            "heads": [self.heads],
        }

    def at_level(self, level: int, mean: bool = False) -> "Network":
        raise UnetkitError(f"Only unet++ can be pruned to a level, and this is {self.spec.architecture}.")

    def initialise(self) -> None:
        """Draw He-normal weights. A timm encoder keeps those that timm drew."""
        self.encoder.initialise()
        blocks.initialise(self.decoder, self.heads)


def probabilities(logits: Tensor, softmax: bool) -> Tensor:
    """Return the foreground classes' probabilities. With `softmax`, the first logit is the background's."""
    return logits.softmax(1)[:, 1:] if softmax else logits.sigmoid()


def _crop(x: Tensor, size: Sequence[int]) -> Tensor:
    box = (slice(None), slice(None), *(slice(n) for n in size))
    return x if not torch.jit.is_tracing() and list(x.shape[2:]) == list(size) else x[box]
