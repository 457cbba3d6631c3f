"""Choosing the kind of network: its encoder and, for `auto`, its architecture. `sizing` then sizes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from unetkit import networks, notes
from unetkit.findings import Finding
from unetkit.networks.download import DownloadError, licence
from unetkit.networks.encoders.fitting import with_encoder_settings
from unetkit.networks.encoders.record import IMAGENET_MEAN, IMAGENET_STD, encoder_record
from unetkit.networks.encoders.timm_encoder import TOKEN_LEVELS, map_levels
from unetkit.networks.methods import RESNET18, Method
from unetkit.networks.spec import NetworkSpec
from unetkit.planning import grid, sizing
from unetkit.planning.compute import ComputeBudget
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.overrides import Choices
from unetkit.preprocessing.normalisation import Normalisation, Window

_CONVNEXT = "convnext_tiny.in12k_ft_in1k"
_PERMISSIVE_LICENCES = ("apache-2.0", "mit", "bsd-3-clause", "bsd-2-clause")
_MOST_TOKENS = 40**2  # a fine grid of tokens draws much better outlines, but its time grows with their square


@dataclass
class NetworkChoice:
    method: Method
    data: Fingerprint
    network: Choices
    training: Choices
    _fine_tuning: bool = field(default=False, init=False)
    _pretrained: bool = field(default=False, init=False)

    def encoder(
        self, published: bool, fine_tuning: bool, weights_available: Callable[[str], bool]
    ) -> tuple[str | None, bool]:
        """Return the encoder, and whether it starts from pretrained weights.

        `weights_available` fetches an encoder's weights. It can raise `DownloadError` to give the cause.
        """
        self._fine_tuning = fine_tuning
        paper = self.method.paper.network if published and self.method.paper else {}
        needed = (self.method.settings | paper).get("encoder")
        wanted = [needed] if needed else self._helpful_encoders()
        reason = "A small network learns this from scratch in less time than a large encoder takes to run."
        if wanted:
            reason = "Large objects are recognised by their appearance, which pretrained weights know well."
        for candidate in wanted or [None]:
            encoder = self.network.choose("encoder", candidate, reason)
            if not encoder or fine_tuning or self.training.given_value("pretrained") is False:
                return encoder, False
            if not (fault := _download_fault(encoder, weights_available)):
                self._pretrained = self.training.choose("pretrained", True, _told_licence(encoder))
                return encoder, self._pretrained
            if needed or "encoder" in self.network.given:
                raise DownloadError(fault)
            notes.tell(Finding(fault.kind, f"{fault.finding} The plan does without them.", fault.remedy))
        return self.network.choose("encoder", None, "The pretrained weights cannot be downloaded."), False

    def encoder_strides(self, encoder: str, patch: Sequence[int]) -> sizing.Strides:
        """Return the strides of a network on this encoder, deep enough to span the patch."""
        most = 4 if self.method.is_automatic and max(patch) < 384 else 5
        depth = int(np.clip(np.log2(min(patch) / 8), 2, most))
        if self.method.architecture.encoders == "timm":
            record, (fine, coarse) = encoder_record(encoder), TOKEN_LEVELS
            if record.has_one_scale:
                depth = fine if np.prod(patch) / 4**fine <= _MOST_TOKENS else coarse
            else:
                depth = min(max(depth, min(map_levels(record))), 5)
        return networks.halvings(depth, len(patch))

    def fitted_to(
        self, patch: Sequence[int], make: Callable[[int], NetworkSpec]
    ) -> Callable[[int], NetworkSpec]:
        """Return `make`, with the settings that the encoder needs for this patch."""
        if self._fine_tuning:  # the weights fit only the settings that they were trained with
            return make
        return lambda width: with_encoder_settings(make(width), patch, self._pretrained)

    def normalisation(
        self, pretrained_encoder: str | None, planned: tuple[Normalisation, ...], reason: str
    ) -> tuple[tuple[Normalisation, ...], str]:
        """Return the normalisation for this network and the reason, given the one that suits the data."""
        channels = self.data.intensities
        is_8_bit = all(each.low >= 0 and 1 < each.high <= 255 for each in channels)
        # The encoder that `auto` chooses did no better this way, so it keeps the planned scaling.
        is_named = pretrained_encoder and "encoder" in self.network.given
        if not (is_named and self.data.dims == 2 and len(channels) == 3 and is_8_bit):
            return planned, reason
        pairs = zip(IMAGENET_MEAN, IMAGENET_STD, strict=True)
        windows = (Window(low=0, high=255, mean=round(255 * m, 3), std=round(255 * s, 3)) for m, s in pairs)
        return tuple(
            windows
        ), "These are 8-bit colour pictures, so the encoder sees them as in its pretraining."

    def is_light(self, encoder: str | None) -> bool:
        """Return whether the decoder may stop at a quarter of the resolution, to afford larger pictures."""
        given = {"encoder", "architecture", "widths", "strides"} & self.network.given.keys()
        if not (encoder and self.method.is_automatic and grid.has_only_large_objects(self.data)):
            return False
        return not given or (given == {"encoder"} and encoder_record(encoder).has_one_scale)

    def preset_name(self, dims: int, encoder: str | None, compute: ComputeBudget) -> str:
        """Return the name of the method whose network is built. For `auto`, this chooses the architecture."""
        if not self.method.is_automatic:
            return self.method.name
        architecture, reason = "lean-unet", "It does half of a U-Net's work, so it learns from more patches."
        if self.network.given.get("padding") == "valid":
            architecture, reason = "unet", "Valid padding needs the plain U-Net."
        elif dims == 3 and not self.network.given.get("output_level"):
            architecture, reason = "unet", "In 3D, a leaner network finds small structures less well."
        elif compute.is_ample and not encoder:
            architecture, reason = "unet", "There is time enough for a full U-Net."
        return "unet" if self.network.choose("architecture", architecture, reason) == "unet" else "auto"

    def _helpful_encoders(self) -> Sequence[str | None]:
        """Return the encoders to try, the best first. An offline machine may have only the ResNet."""
        if not self.method.is_automatic or not grid.has_large_objects(self.data):
            return []
        widths, strides = self.network.given_value("widths"), self.network.given_value("strides")
        # A ConvNeXt's first map is at the third level.
        too_shallow = (widths and len(widths) < 3) or (strides and len(strides) < 2)
        return [RESNET18] if too_shallow else [_CONVNEXT, RESNET18]


def _download_fault(encoder: str, weights_available: Callable[[str], bool]) -> Finding | None:
    try:
        if weights_available(encoder):
            return None
    except DownloadError as error:
        return error.faults[0]
    finding = f"The weights of {encoder} are not cached and cannot be downloaded."
    return Finding(
        "hub_unreachable", finding, "Go online once, or choose a model with no pretrained encoder."
    )


def _told_licence(encoder: str) -> str:
    """Return the plan's sentence about the weights' licence, and tell the user if it may limit their use."""
    sentence = (
        f"The encoder starts from the pretrained weights of {encoder}, whose licence is {licence(encoder)}."
    )
    if licence(encoder) not in _PERMISSIVE_LICENCES:
        remedy = "Your model will hold them, so read their terms before you share it or use it commercially."
        notes.tell(Finding("restricted_licence", sentence, remedy))
    return sentence
