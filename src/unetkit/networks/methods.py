"""The table of methods. To add a network, write its class in `architectures/` and add one entry here.

This module holds plain data, so the command can list the methods without importing PyTorch.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from unetkit.errors import UnetkitError

VGG16 = "vgg16.tv_in1k"
VGG16_WIDTHS = (64, 128, 256, 512, 512)
RESNET18 = "resnet18.a1_in1k"

Values = dict[str, Any]
PlanValues = dict[str, Values]  # by section of the plan, then by key


@dataclass(frozen=True)
class Architecture:
    """A network class. Several methods can share one, with different settings."""

    name: str  # as stored in plans and model files
    network_class: str  # "module.Class" in `architectures/`
    encoders: Literal["timm", "vgg16", "none"] = "none"  # the pretrained encoders that it accepts
    options: tuple[str, ...] = ()  # settings of `NetworkSpec` that only some architectures have
    least_levels: int = 2
    most_levels: int = 9
    enlarges_bilinearly: bool = False  # True if it has no transposed convolutions
    kernel: int = 3  # the widest kernel that is padded as the spec says


@dataclass(frozen=True)
class Paper:
    """The published size and recipe, which the preset "paper" puts in a plan."""

    network: Values
    training: Values
    prediction: Values = field(default_factory=dict)
    # Further values for some kinds of data. The kinds are listed in `planning/papers.py`.
    only_for: dict[str, PlanValues] = field(default_factory=dict)
    scaling: Literal["planned", "minus_one_to_one", "imagenet"] = "planned"
    two_outputs: bool = False  # True if a two-class problem gets two outputs and a softmax


@dataclass(frozen=True)
class Method:
    """A name that users can choose as the model, and all that the planner needs to know about it."""

    name: str
    architecture: Architecture
    paper: Paper | None
    settings: Values = field(default_factory=dict)  # the settings that define it at any size
    width_factor: float = 1.0
    most_planned_levels: int = 9
    volumes: Literal["planned", "slice_wise", "whole"] = "planned"  # how it labels a 3D image
    planes: tuple[str, ...] = ("axial",)  # the planes whose slices it labels and fuses
    neighbour_slices: int = 0
    needs_whole_slices: bool = False  # True if its attention pools over the whole input

    @property
    def is_automatic(self) -> bool:
        """Whether the planner may also choose the architecture and the encoder."""
        return self.paper is None

    @property
    def is_unpadded(self) -> bool:
        return self.settings.get("padding") == "valid"

    @property
    def usual_encoder(self) -> str | None:
        """The pretrained encoder that suits this method in 2D, or None if it cannot take one."""
        return (
            None if self.is_unpadded else {"timm": RESNET18, "vgg16": VGG16}.get(self.architecture.encoders)
        )


def doubling(base: int, levels: int = 5) -> tuple[int, ...]:
    """Return widths that double from one level to the next."""
    return tuple(base * 2**level for level in range(levels))


def window(low: float, high: float, mean: float, std: float) -> Values:
    """Return the plan's form of a normalisation that clips to a range and then standardises."""
    return {"kind": "window", "low": low, "high": high, "mean": mean, "std": std}


def _adam(rate: float = 3e-4, **more: float) -> Values:
    return {"kind": "adam", "rate": rate, **more}


def _sgd(rate: float, **more: float) -> Values:
    return {"kind": "sgd", "rate": rate, **more}


_UNET = Architecture("unet", "unet.UNet", "timm", options=("deep_supervision", "valid_padding"))
_UNET3 = Architecture(
    "unet3+",
    "unet3p.UNet3Plus",
    "timm",
    options=("deep_supervision", "classifier", "coarse_head"),
    enlarges_bilinearly=True,
)
# The UNet++ paper trains all three of its networks so. The weight decay is the gradient of 1e-4·Σw².
_ZHOU_2018 = {"losses": {"ce": 0.5, "dice": 1}, "optimiser": _adam(weight_decay=2e-4), "keep": "best"}

_TABLE = (
    Method(
        "auto",
        Architecture("lean-unet", "lean.LeanUNet", "timm", options=("deep_supervision", "output_level")),
        paper=None,
    ),
    Method("unet", _UNET, Paper({"widths": doubling(32), "norm": "none"}, _ZHOU_2018)),
    Method(
        "unet-original",
        _UNET,
        Paper(
            {"widths": doubling(64), "norm": "none", "dropout": 0.5, "dropout_in": "deepest"},
            {
                "patch": (572, 572),
                "batch": 1,
                "losses": {"ce": 1},
                "weight_map": {},
                "optimiser": _sgd(1e-3, momentum=0.99),
                "augmentation": {"warp_share": 1, "elastic_px": 10},
            },
            only_for={"instances": {"training": {"separation": "gap"}}},
            two_outputs=True,
        ),
        settings={"padding": "valid"},
        volumes="slice_wise",
    ),
    Method(
        "wide-unet", _UNET, Paper({"widths": doubling(35), "norm": "none"}, _ZHOU_2018), width_factor=35 / 32
    ),
    Method(
        "vgg-unet",
        Architecture("vgg-unet", "vgg.VggUNet", "vgg16", options=("deep_supervision",), most_levels=6),
        Paper(
            {"widths": doubling(64), "norm": "none"},
            {"patch": (320, 320), "losses": {"ce": 1, "dice": 1}, "optimiser": _adam(1e-4)},
            scaling="imagenet",
            two_outputs=True,
        ),
        settings={"encoder": VGG16, "freeze_encoder": True},
        most_planned_levels=5,
        volumes="slice_wise",
    ),
    Method(
        "fcn8s",
        Architecture("fcn8s", "vgg.FCN8s", "vgg16", least_levels=6, most_levels=6, enlarges_bilinearly=True),
        Paper(
            {"widths": (*VGG16_WIDTHS, 4096), "norm": "none", "encoder": VGG16}
            | {"dropout": 0.5, "dropout_in": "deepest"},
            {"losses": {"ce": 1}, "optimiser": _sgd(1e-4, weight_decay=5e-4)},
            scaling="imagenet",
            two_outputs=True,
        ),
        settings={"up": "bilinear"},
        volumes="slice_wise",
    ),
    Method(
        "attention-unet",
        Architecture("attention-unet", "attention.AttentionUNet", "timm", options=("deep_supervision",)),
        Paper({"widths": doubling(32)}, {"losses": {"dice": 1}, "optimiser": _adam()}),
    ),
    Method(
        "vnet",
        Architecture("vnet", "vnet.VNet", options=("deep_supervision",), kernel=5),
        Paper(
            {"widths": doubling(16), "norm": "none"},
            {
                "batch": 2,
                "losses": {"squared_dice": 1},
                "optimiser": _sgd(1e-4, momentum=0.99, weight_decay=5e-4),
            },
            only_for={"volumes": {"training": {"patch": (64, 128, 128)}}},
            two_outputs=True,
        ),
        volumes="whole",
    ),
    Method(
        "unet++",
        Architecture(
            "unet++",
            "unetpp.UNetPlusPlus",
            "timm",
            options=("deep_supervision", "mean_of_heads", "pruned_strides"),
        ),
        Paper({"widths": doubling(32), "norm": "none", "dropout": 0.5}, _ZHOU_2018),
        settings={"deep_supervision": True, "mean_of_heads": True},
    ),
    Method(
        "unet3+",
        _UNET3,
        Paper(
            {"widths": doubling(64)},
            {"losses": {"focal": 1, "ms_ssim": 1, "iou": 1, "classification": 1}, "optimiser": _adam()},
            only_for={
                "ct_volumes": {"preprocessing": {"neighbour_slices": 1}, "training": {"patch": (320, 320)}}
            },
        ),
        settings={"up": "bilinear", "deep_supervision": True, "classifier": True},
    ),
    Method(
        "dra-unet",
        Architecture("dra-unet", "dra.DraUNet", options=("deep_supervision",)),
        Paper(
            {"widths": doubling(32, levels=6)},
            {"losses": {"ce": 1, "dice": 1}, "optimiser": _adam(1e-4), "planes": ("axial",)},
            only_for={
                "ct": {"preprocessing": {"normalisation": [window(-200, 200, 0, 200)]}},
                "volumes": {
                    "preprocessing": {"neighbour_slices": 0},
                    "prediction": {"planes": {"axial": 0.52, "coronal": 0.48}, "fit_planes": False},
                },
            },
        ),
        volumes="slice_wise",
        planes=("axial", "coronal"),
        neighbour_slices=1,
        needs_whole_slices=True,
    ),
    Method(
        "u3+gan",
        _UNET3,
        Paper(
            {"widths": doubling(64)},
            {
                "patch": (128, 128),
                "batch": 8,
                "origin_step": 32,
                "foreground_share": 0,
                "augmentation": {"warp_share": 0},
                "losses": {},
                "adversarial": {"adversarial": 10, "reconstruction": 10, "feature_matching": 10}
                | {"discriminator_width": 64, "discriminator_rate": 2e-4},
                "optimiser": _adam(2e-4, momentum=0.5),
                "keep": "best",
            },
            prediction={"window_step": 32},
            scaling="minus_one_to_one",
        ),
        settings={"up": "bilinear", "coarse_head": True},
        volumes="slice_wise",
    ),
)

METHODS = {method.name: method for method in _TABLE}
ARCHITECTURES = {method.architecture.name: method.architecture for method in _TABLE}
MODEL_NAMES = tuple(method.name for method in _TABLE if method.paper)  # the published methods


def method_named(name: str) -> Method:
    """Return the table's entry for a name, such as `method_named("unet++")`."""
    if name not in METHODS:
        raise UnetkitError(f"There is no network called {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]
