"""What all encoders share, and the encoders that are trained from scratch."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

from torch import Tensor, nn

from unetkit.networks import blocks
from unetkit.networks.spec import NetworkSpec


class Stages(nn.ModuleList):
    """One module for each level, with max pooling by `strides` between them. It returns every result."""

    def __init__(self, stages: Sequence[nn.Module], strides: Sequence[Sequence[int]]) -> None:
        super().__init__(stages)
        self.strides = strides

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for level, stage in enumerate(self):
            x = stage(blocks.max_pool(x, self.strides[level - 1]) if level and self.strides else x)
            features.append(x)
        return features


class Encoder(nn.Module):
    """`backbone` gives maps of `widths`; `stem` adds the finest `stem_levels` that a pretrained one lacks."""

    def __init__(
        self, spec: NetworkSpec, backbone: nn.Module, widths: Sequence[int], stem_levels: int = 0
    ) -> None:
        super().__init__()
        stem_widths = spec.widths[:stem_levels]
        units = [blocks.conv_unit(spec, *pair) for pair in pairwise([spec.in_channels, *stem_widths])]
        self.spec = spec
        self.widths = (*stem_widths, *widths)
        self.stem = Stages(units if spec.output_level < stem_levels else [], spec.strides)
        self.backbone = backbone.requires_grad_(not spec.freeze_encoder)
        self.train()

    def forward(self, x: Tensor) -> list[Tensor]:
        return [*self.stem(x), *self.backbone(x)]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.spec.freeze_encoder:  # its batch-norm statistics stay fixed too
            self.backbone.eval()
        return self

    @property
    def needs_float32(self) -> bool:
        """Whether prediction in bf16 would change too many pixels."""
        return False

    def added_layers(self) -> list[nn.Module]:
        """Return the fresh layers beside the backbone. They learn as a part of the decoder."""
        return [self.stem]

    def initialise(self) -> None:
        blocks.initialise(self)

    def load_pretrained(self) -> None:
        raise NotImplementedError


def staged_encoder(spec: NetworkSpec, stages: Sequence[nn.Sequential], pool: bool = True) -> Encoder:
    """Return an encoder with one stage for each level, which is trained from scratch."""
    if spec.dropout and spec.dropout_in == "deepest":
        for stage in stages[-2:]:
            stage.add_module("dropout", blocks.dropout(spec))
    return Encoder(spec, Stages(stages, spec.strides if pool else ()), spec.widths)
