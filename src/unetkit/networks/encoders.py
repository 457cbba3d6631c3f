"""Encoders. Each maps an image to one feature map per level, finest first."""

import logging
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, Self

import torch
from safetensors import safe_open
from torch import Tensor, nn

from unetkit.errors import UnetkitError
from unetkit.networks import blocks
from unetkit.networks.download import check_registered, weights_file
from unetkit.networks.methods import VGG16, VGG16_WIDTHS
from unetkit.networks.spec import NetworkSpec


class Stages(nn.ModuleList):
    """Runs one module a level, with max pooling by `strides` between them, and keeps every result."""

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

    def own_layers(self) -> list[nn.Module]:
        return [self]

    def load_pretrained(self) -> None:
        raise NotImplementedError


def staged_encoder(spec: NetworkSpec, stages: Sequence[nn.Sequential], pool: bool = True) -> Encoder:
    """An encoder of one stage a level, trained from scratch."""
    if spec.dropout and spec.dropout_in == "deepest":
        for stage in stages[-2:]:
            stage.add_module("dropout", blocks.dropout(spec))
    return Encoder(spec, Stages(stages, spec.strides if pool else ()), spec.widths)


def unet_encoder(spec: NetworkSpec) -> Encoder:
    if spec.encoder:
        return TimmEncoder(spec, spec.encoder)
    return staged_encoder(
        spec, [blocks.block(spec, *io) for io in pairwise([spec.in_channels, *spec.widths])]
    )


class VggEncoder(Encoder):
    """VGG-16's convolutions for all levels but the deepest: as on ImageNet, or else at the spec's widths."""

    def __init__(self, spec: NetworkSpec) -> None:
        widths = (VGG16_WIDTHS if spec.encoder else spec.widths)[: spec.levels - 1]
        style = spec.replace(norm="none", padding="zeros", dropout=0) if spec.encoder else spec
        stages = []
        for level, (inputs, width) in enumerate(pairwise([spec.in_channels, *widths])):
            sizes = [inputs, *[width] * (2 if level < 2 else 3)]
            stages.append(nn.Sequential(*(blocks.conv_unit(style, *pair) for pair in pairwise(sizes))))
        super().__init__(spec, Stages(stages, spec.strides), widths)

    @torch.no_grad()
    def load_pretrained(self) -> None:
        layers = [layer for layer in self.backbone.modules() if isinstance(layer, nn.Conv2d)]
        # Reads only the convolutions, a tenth of the file.
        with safe_open(weights_file(VGG16), "pt") as file:
            for layer, index in zip(layers, (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28), strict=False):
                weight, bias = (file.get_tensor(f"features.{index}.{key}") for key in ("weight", "bias"))
                if weight.shape != layer.weight.shape:  # equal channels then respond as a grey picture does
                    weight = (weight.sum(1, keepdim=True) / layer.in_channels).expand_as(layer.weight)
                layer.load_state_dict({"weight": weight, "bias": bias})


class TimmEncoder(Encoder):
    """A timm model, cut after the deepest level that the spec uses."""

    def __init__(self, spec: NetworkSpec, name: str) -> None:
        reductions = _reductions(name)
        wanted = [2**level for level in range(spec.levels) if 2**level >= min(reductions)]
        if not wanted or not set(wanted) <= set(reductions):
            raise UnetkitError(
                f"{name} has maps at reductions {reductions}, which do not fit {spec.levels} levels that "
                "each halve the size. Change the number of widths, or choose a ResNet or an EfficientNet."
            )
        indices = [reductions.index(reduction) for reduction in wanted]
        backbone = _timm_features(name, spec.in_channels, out_indices=indices)
        if any(buffer.is_meta for buffer in _unsaved_buffers(backbone)):  # no weights file would fill these
            with torch.device("cpu"):
                backbone = _timm_features(name, spec.in_channels, out_indices=indices)
        super().__init__(spec, backbone, backbone.feature_info.channels(), spec.levels - len(wanted))
        self.name, self.indices = name, indices

    def own_layers(self) -> list[nn.Module]:
        return [self.stem]

    def load_pretrained(self) -> None:
        # timm warns that the classifier's weights go unused, which is the intent.
        logging.getLogger("timm.models._builder").addFilter(_is_not_about_unused_weights)
        # Given the file, timm makes no request of its own.
        source = {"file": str(weights_file(self.name))}
        self.backbone = _timm_features(
            self.name,
            self.spec.in_channels,
            out_indices=self.indices,
            pretrained=True,
            pretrained_cfg_overlay=source,
        )
        self.backbone.requires_grad_(not self.spec.freeze_encoder)
        self.train(self.training)


def _is_not_about_unused_weights(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Unexpected keys")


def _unsaved_buffers(module: nn.Module) -> list[Tensor]:
    saved = module.state_dict()
    return [buffer for key, buffer in module.named_buffers() if key not in saved]


@cache
def _reductions(name: str) -> list[int]:
    """How many times smaller than the image each of the model's feature maps is."""
    check_registered(name)
    with torch.device("meta"):
        return _timm_features(name, 3).feature_info.reduction()


def _timm_features(name: str, in_channels: int, **options: Any) -> Any:
    import timm

    try:
        model: Any = timm.create_model(name, features_only=True, in_chans=in_channels, **options)
    except (RuntimeError, TypeError, AssertionError, AttributeError) as error:
        raise UnetkitError(
            f"timm cannot use {name} as an encoder ({error}). Try resnet18.a1_in1k."
        ) from error
    if getattr(model, "output_fmt", "NCHW") != "NCHW":
        raise UnetkitError(f"{name} is a transformer for one input size. Choose a convolutional encoder.")
    if type(model).__name__ in ("EfficientNetFeatures", "MobileNetV3Features"):  # these keep unused stages
        model.blocks = model.blocks[: model.feature_info.get("stage")[-1]]
    return model
