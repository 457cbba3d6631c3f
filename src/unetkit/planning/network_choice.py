"""Choosing the kind of network: its encoder and, for `auto`, its architecture. `sizing` then sizes it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unetkit import networks
from unetkit.errors import UnetkitError
from unetkit.networks.methods import Method
from unetkit.planning import grid, sizing
from unetkit.planning.compute import ComputeBudget
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.overrides import Choices

log = logging.getLogger(__name__)

_CONVNEXT, _RESNET = "convnext_tiny.in12k_ft_in1k", "resnet18.a1_in1k"


@dataclass(frozen=True)
class NetworkChoice:
    method: Method
    data: Fingerprint
    network: Choices
    training: Choices

    def encoder(
        self, published: bool, fine_tuning: bool, weights_available: Callable[[str], bool]
    ) -> tuple[str | None, bool]:
        """The encoder, and whether it starts from ImageNet weights."""
        paper = self.method.paper.network if published and self.method.paper else {}
        needed = (self.method.settings | paper).get("encoder")
        wanted = [needed] if needed else self._helpful_encoders()
        reason = "A small network learns this from scratch in less time than a large encoder takes to run."
        if wanted:
            reason = "Large objects are told by their looks, which ImageNet weights already know."
        for candidate in wanted or [None]:
            encoder = self.network.choose("encoder", candidate, reason)
            if not encoder or fine_tuning or self.training.given_value("pretrained") is False:
                return encoder, False
            if weights_available(encoder):
                reason = "The encoder starts from ImageNet weights."
                return encoder, self.training.choose("pretrained", True, reason)
            missing = f"The ImageNet weights of {encoder} are not cached and cannot be downloaded"
            if needed or "encoder" in self.network.given:
                raise UnetkitError(
                    f"{missing}. Go online once, or choose a model with no pretrained encoder."
                )
            log.warning("%s, so the plan does without them.", missing)
        return self.network.choose("encoder", None, f"{missing}."), False

    def encoder_strides(self, encoder: str, patch: Sequence[int]) -> sizing.Strides:
        """Return the strides of a network on this encoder, deep enough to span the patch."""
        most = 4 if self.method.is_automatic and max(patch) < 384 else 5
        return networks.halvings(int(np.clip(np.log2(min(patch) / 8), 2, most)), len(patch))

    def fitted_to(
        self, patch: Sequence[int], make: Callable[[int], networks.NetworkSpec]
    ) -> Callable[[int], networks.NetworkSpec]:
        """Return `make`, with the settings that the encoder needs for this patch."""
        return make

    def normalisation(self, pretrained_encoder: str | None, planned: Any, reason: str) -> tuple[Any, str]:
        """Return the normalisation for this network and the reason, given the one that suits the data."""
        return planned, reason

    def is_light(self, encoder: str | None) -> bool:
        """Whether the decoder may stop at a quarter of the resolution, which pays for larger pictures."""
        given = {"encoder", "architecture", "widths", "strides"} & self.network.given.keys()
        return (
            self.method.is_automatic
            and bool(encoder)
            and not given
            and grid.has_only_large_objects(self.data)
        )

    def preset_name(self, dims: int, encoder: str | None, compute: ComputeBudget) -> str:
        """Of the network in `networks.presets`."""
        if not self.method.is_automatic:
            return self.method.name
        architecture, reason = "lean-unet", "Half of a U-Net's work, so twice the steps."
        if self.network.given.get("padding") == "valid":
            architecture, reason = "unet", "Valid padding needs the plain U-Net."
        elif dims == 3 and not self.network.given.get("output_level"):
            architecture, reason = "unet", "In 3D, a leaner network finds small structures less well."
        elif compute.is_ample and not encoder:
            architecture, reason = "unet", "There is time enough for a full U-Net."
        return "unet" if self.network.choose("architecture", architecture, reason) == "unet" else "auto"

    def _helpful_encoders(self) -> Sequence[str | None]:
        """The best first. The ResNet also serves a machine that is offline and has only that one."""
        if not self.method.is_automatic or not grid.has_large_objects(self.data):
            return []
        widths, strides = self.network.given_value("widths"), self.network.given_value("strides")
        # A ConvNeXt's first map is at the third level.
        too_shallow = (widths and len(widths) < 3) or (strides and len(strides) < 2)
        return [_RESNET] if too_shallow else [_CONVNEXT, _RESNET]
