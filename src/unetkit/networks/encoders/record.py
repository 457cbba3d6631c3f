"""What is known about each pretrained encoder: what timm states, and how its family is best trained."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import torch

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.networks.download import check_registered, licence
from unetkit.networks.methods import RESNET18, VGG16
from unetkit.networks.spec import NetworkSpec

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class EncoderFamily:
    """The learning rates and the frozen parts that suit some encoders."""

    names: tuple[str, ...] = ()  # patterns of timm names
    # With no batch norm to absorb them, larger steps would wipe out what the encoder knows.
    rate: float = 1e-4
    fine_tuning_rate: float = 5e-5
    warm_up: float | None = 0.1  # a fraction of the run, where the optimiser's own is too short
    frozen: tuple[str, ...] = ()  # patterns of the parameters that stay fixed
    frozen_reason: str = ""
    freezes_at_full_resolution: bool = True  # False if it freezes only under a decoder that stops early
    # Whether timm can build it for another input size and resize its weights. Stored models depend on this.
    resizable: bool = False

    def frozen_parts(self, network: NetworkSpec) -> tuple[str, ...]:
        """Return patterns of the encoder's parameters that should stay fixed in this network."""
        return self.frozen if self.freezes_at_full_resolution or network.output_level else ()


_WITH_BATCH_NORM = EncoderFamily(rate=1e-3, fine_tuning_rate=3e-4, warm_up=None)
_WITH_LAYER_NORM = EncoderFamily()
# The first match counts. Any other encoder gets one of the two above.
_FAMILIES = (
    EncoderFamily(
        ("convnext*",),
        frozen=("stem*", "stages_[01].*", "*.conv_dw.*"),
        frozen_reason="The early stages and depthwise kernels cost the most to train, and need it the least.",
        freezes_at_full_resolution=False,
    ),
    EncoderFamily(
        ("vit_*dino*",),
        rate=1e-5,
        fine_tuning_rate=1e-5,
        frozen=("*",),
        frozen_reason="Its features already tell objects apart, and frozen ones make each step quicker.",
        resizable=True,
    ),
    EncoderFamily(
        ("vit_*", "deit*", "eva*", "beit*", "test_vit*"), rate=5e-5, fine_tuning_rate=2e-5, resizable=True
    ),
    EncoderFamily(("swin_*", "swinv2_*", "maxvit*", "maxxvit*", "coatnet*"), resizable=True),
)


@dataclass(frozen=True)
class EncoderRecord:
    """One of timm's models, as an encoder."""

    name: str
    strides: tuple[int, ...]  # how many times smaller than the image each of its feature maps is
    mean: tuple[float, float, float]  # the normalisation of its training images, on a scale from 0 to 1
    std: tuple[float, float, float]
    native_size: tuple[int, int]  # of its training images
    has_fixed_size: bool  # whether timm builds it for one input size
    has_layer_norm: bool
    licence: str
    family: EncoderFamily

    @property
    def has_one_scale(self) -> bool:
        """Whether all its maps have one size, as those of a plain vision transformer (ViT) have."""
        return len(set(self.strides)) == 1


@cache
def encoder_record(name: str) -> EncoderRecord:
    """Return the record of a timm model, such as `encoder_record("resnet18").strides`."""
    check_registered(name)
    with torch.device("meta"):
        model = timm_features(name, 3)
    stated, maps = model.pretrained_cfg, model.feature_info
    has_layer_norm = any(isinstance(layer, torch.nn.LayerNorm) for layer in model.modules())
    named = (family for family in _FAMILIES if any(fnmatchcase(name, each) for each in family.names))
    return EncoderRecord(
        name,
        strides=tuple(maps.reduction(list(range(len(maps))))),
        mean=(tuple(stated["mean"]) * 3)[:3],
        std=(tuple(stated["std"]) * 3)[:3],
        native_size=tuple(stated["input_size"][1:]),
        has_fixed_size=bool(stated.get("fixed_input_size")),
        has_layer_norm=has_layer_norm,
        licence=licence(name),
        family=next(named, _WITH_LAYER_NORM if has_layer_norm else _WITH_BATCH_NORM),
    )


def encoder_family(name: str | None) -> EncoderFamily:
    """Return the family of the encoder `name`. None stands for a network's own encoder."""
    return _WITH_BATCH_NORM if name in (None, VGG16) else encoder_record(name).family


def timm_features(name: str, in_channels: int, **options: Any) -> Any:
    """Return the timm model `name` without its classifier, as a module that gives feature maps."""
    import timm

    try:
        return timm.create_model(name, features_only=True, in_chans=in_channels, **options)
    except Exception as error:  # each of timm's models has its own checks
        raise unusable_encoder(name, error) from error


def unusable_encoder(name: str, cause: object) -> UnetkitError:
    """Return the error that says why an encoder cannot be used."""
    reason = str(cause).strip().partition("\n")[0][:200].rstrip(".") or type(cause).__name__
    return UnetkitError(
        Finding(
            "unusable_encoder",
            f"{name} cannot be used as an encoder: {reason}.",
            f"Choose another one, such as {RESNET18} or vit_small_patch14_dinov2.lvd142m.",
        )
    )
