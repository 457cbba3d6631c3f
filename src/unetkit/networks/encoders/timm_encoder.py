"""Any timm model with feature maps as an encoder: convolutional networks and transformers."""

import logging
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.networks import blocks
from unetkit.networks.download import weights_file
from unetkit.networks.encoders.base import Encoder, Stages, staged_encoder
from unetkit.networks.encoders.record import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    EncoderRecord,
    encoder_record,
    timm_features,
    unusable_encoder,
)
from unetkit.networks.spec import NetworkSpec

TOKEN_LEVELS = (3, 4)
"""A ViT gets one token for every 8 pixels in a network of four levels, and for every 16 in a deeper one."""


def unet_encoder(spec: NetworkSpec) -> Encoder:
    """Return the spec's timm encoder, or else U-Net's own blocks."""
    if spec.encoder:
        return TimmEncoder(spec, spec.encoder)
    return staged_encoder(
        spec, [blocks.block(spec, *io) for io in pairwise([spec.in_channels, *spec.widths])]
    )


def map_levels(record: EncoderRecord) -> list[int]:
    """Return the level of each of the encoder's maps. A map at level n is 2ⁿ times smaller than the image."""
    return [round(math.log2(stride)) for stride in record.strides]


class TimmEncoder(Encoder):
    """A timm model, cut after the deepest level in use. Fresh layers supply the levels that it lacks.

    With `spec.encoder_size`, the model always sees that size, and a larger input is cut into such windows.
    """

    input_gain: Tensor | None
    input_offset: Tensor | None

    def __init__(self, spec: NetworkSpec, name: str) -> None:
        record = encoder_record(name)
        first, indices = _first_level_and_maps(spec, record)
        self._record, self._first, self._seen_size = record, first, _seen_size(spec, record)
        self._options: dict[str, Any] = {"out_indices": indices}
        if self._seen_size and record.has_fixed_size and record.family.resizable:
            height, width = self._seen_size
            self._options["img_size"] = height if height == width else (height, width)
        backbone: Any = _backbone(name, spec, **self._options) if indices else nn.ModuleList()
        widths = backbone.feature_info.channels() if indices else []
        neck = TokenNeck(spec, widths, spec.widths[first]) if indices and record.has_one_scale else None
        widths = [spec.widths[first]] if neck else widths
        deeper = spec.widths[first + len(widths) :]
        super().__init__(spec, backbone, [*widths, *deeper], min(first, spec.levels))
        self.neck = neck
        self.deeper = Stages([blocks.conv_unit(spec, *io) for io in pairwise([*widths[-1:], *deeper])], ())
        for key, values in zip(("input_gain", "input_offset"), _input_scaling(spec), strict=True):
            self.register_buffer(key, values, persistent=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.stem(x)
        if not self._options["out_indices"]:
            return maps
        if self.input_gain is not None and self.input_offset is not None:
            x = x * self.input_gain + self.input_offset
        size = self.spec.encoder_size
        maps += self._window_by_window(x, size) if size else self._maps(x)
        for unit in self.deeper:
            maps.append(unit(blocks.max_pool(maps[-1], (2, 2))))
        return maps

    def _maps(self, x: Tensor) -> list[Tensor]:
        maps = self.backbone(x)
        if getattr(self.backbone, "output_fmt", "NCHW") == "NHWC":
            maps = [each.permute(0, 3, 1, 2) for each in maps]
        return [self.neck(maps)] if self.neck else maps

    def _window_by_window(self, x: Tensor, size: tuple[int, int]) -> list[Tensor]:
        (height, width), channels = size, self.spec.in_channels
        rows, columns = x.shape[2] // height, x.shape[3] // width
        windows = x.reshape(-1, channels, rows, height, columns, width).permute(0, 2, 4, 1, 3, 5)
        windows = _resized(windows.reshape(-1, channels, height, width), self._seen_size or size)
        whole = []
        for level, found in enumerate(self._maps(windows), start=self._first):
            shape = (self.widths[level], height >> level, width >> level)
            parts = _resized(found, shape[1:]).reshape(-1, rows, columns, *shape).permute(0, 3, 1, 4, 2, 5)
            whole.append(parts.reshape(-1, shape[0], rows * shape[1], columns * shape[2]))
        return whole

    @property
    def needs_float32(self) -> bool:
        """With its layer norms and long sums in bf16, a ConvNeXt changes more than 0.1% of a mask."""
        return self._record.has_layer_norm and not self.spec.encoder_size

    def added_layers(self) -> list[nn.Module]:
        return [self.stem, self.deeper, *([self.neck] if self.neck else [])]

    def initialise(self) -> None:
        blocks.initialise(*self.added_layers())
        if _has_meta_tensors_beside_its_weights(self.backbone):  # no weights file would fill these
            with torch.device("cpu"):
                self._rebuild()

    def load_pretrained(self) -> None:
        # Given the file, timm makes no request of its own.
        source = {"file": str(weights_file(self._record.name))}
        log = logging.getLogger("timm")
        level = log.level
        log.setLevel(logging.ERROR)  # it warns that the classifier's weights go unused, which is the intent
        try:
            self._rebuild(pretrained=True, pretrained_cfg_overlay=source)
        finally:
            log.setLevel(level)

    def _rebuild(self, **options: Any) -> None:
        self.backbone = _backbone(self._record.name, self.spec, **self._options, **options)
        self.backbone.requires_grad_(not self.spec.freeze_encoder)
        self.train(self.training)


class TokenNeck(nn.Module):
    """Turns the tokens of a ViT's middle, late and last block into one map of the decoder's width."""

    def __init__(self, spec: NetworkSpec, token_widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.token_widths = token_widths
        self.mix = blocks.conv_unit(spec, sum(token_widths), width, kernel=1)
        self.smooth = blocks.conv_unit(spec, width, width)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        # Tokens grow from block to block, and a few of them are huge. So each is scaled by itself.
        pairs = zip(maps, self.token_widths, strict=True)
        tokens = torch.cat([F.layer_norm(x.permute(0, 2, 3, 1), [width]) for x, width in pairs], dim=3)
        mixed = self.mix(tokens.permute(0, 3, 1, 2))
        return mixed + self.smooth(mixed)


def _first_level_and_maps(spec: NetworkSpec, record: EncoderRecord) -> tuple[int, list[int]]:
    """Return the finest level that the encoder supplies, and the indices of the maps to take from it."""
    if record.has_one_scale:
        first, count = min(spec.depth, TOKEN_LEVELS[1]), len(record.strides)
        blocks_to_read = sorted({max(count * quarters // 4 - 1, 0) for quarters in (2, 3, 4)})
        return first, blocks_to_read if first < spec.levels else []
    levels = map_levels(record)
    first = min(levels)
    if first > spec.depth:
        raise UnetkitError(
            Finding(
                "too_few_levels",
                f"The finest map of {record.name} is {min(record.strides)} times smaller than the image, "
                f"so a network of {spec.levels} levels would not use it.",
                f"Give the network at least {first + 1} widths.",
            )
        )
    wanted = range(first, min(spec.levels, max(levels) + 1))
    if not set(wanted) <= set(levels):
        raise unusable_encoder(record.name, f"its maps, at the strides {record.strides}, skip a level")
    return first, [levels.index(level) for level in wanted]


def _seen_size(spec: NetworkSpec, record: EncoderRecord) -> tuple[int, int] | None:
    """Return the size to which each window is resized for the timm model."""
    if not spec.encoder_size:
        return None
    if record.has_fixed_size and not record.family.resizable:
        return record.native_size
    if not record.has_one_scale:
        return spec.encoder_size
    pixels_per_token = 2 ** min(max(spec.depth, TOKEN_LEVELS[0]), TOKEN_LEVELS[1])
    height, width = (math.ceil(side / pixels_per_token) * record.strides[0] for side in spec.encoder_size)
    return height, width


def _resized(x: Tensor, size: Sequence[int]) -> Tensor:
    return x if tuple(x.shape[2:]) == tuple(size) else F.interpolate(x, list(size), mode="bilinear")


def _input_scaling(spec: NetworkSpec) -> tuple[Tensor | None, Tensor | None]:
    """Return the gain and the offset that turn ImageNet's normalisation into the encoder's own."""
    mean, std = spec.encoder_mean, spec.encoder_std
    if not mean or not std or (mean, std) == (IMAGENET_MEAN, IMAGENET_STD):
        return None, None
    values = torch.tensor([IMAGENET_MEAN, IMAGENET_STD, mean, std], device="cpu")
    if spec.in_channels != 3:
        values = values.mean(1, keepdim=True)
    given_mean, given_std, own_mean, own_std = values[..., None, None]
    return given_std / own_std, (given_mean - own_mean) / own_std


def _backbone(name: str, spec: NetworkSpec, **options: Any) -> Any:
    from timm.models.efficientnet import EfficientNetFeatures
    from timm.models.mobilenetv3 import MobileNetV3Features

    model = timm_features(name, spec.in_channels, **options)
    if isinstance(model, EfficientNetFeatures | MobileNetV3Features):  # timm leaves their unused stages in
        model.blocks = model.blocks[: model.feature_info.get("stage")[-1]]
    return model


def _has_meta_tensors_beside_its_weights(backbone: nn.Module) -> bool:
    saved = backbone.state_dict()
    buffers = [buffer for key, buffer in backbone.named_buffers() if key not in saved]
    attributes = [value for module in backbone.modules() for value in vars(module).values()]
    return any(isinstance(value, Tensor) and value.is_meta for value in (*buffers, *attributes))
