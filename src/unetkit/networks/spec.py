"""Everything that decides a network's shape. It is stored in plans and model files, and needs no torch."""

import math
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, Literal, Self

from pydantic import Field, FiniteFloat, PositiveFloat, ValidationError, field_validator, model_validator

from unetkit.errors import UnetkitError, raise_faults
from unetkit.networks.methods import ARCHITECTURES, VGG16
from unetkit.settings import Settings, describe_errors

Channels = Annotated[int, Field(ge=1, le=8192)]
Stride = Annotated[int, Field(ge=1, le=4)]
Side = Annotated[int, Field(ge=1, le=2048)]

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# No colon or slash: timm would read "hf-hub:x/y" or "local-dir:x" as a place to load from.
_TIMM_NAME = re.compile(r"\w+(\.[\w-]+)?", re.ASCII)


class NetworkSpec(Settings):
    """The settings of a network. docs/methods/README.md explains each setting."""

    architecture: str = "unet"
    spatial_dims: Literal[2, 3] = 2
    in_channels: Channels
    out_channels: Channels
    overlapping: bool = False  # one sigmoid per output, where several outputs would share a softmax
    widths: tuple[Channels, ...] = Field(min_length=2, max_length=9)  # one a level, finest first
    strides: tuple[tuple[Stride, ...], ...]  # one per step down, each per axis
    norm: Literal["batch", "instance", "none"] = "batch"
    up: Literal["transposed", "bilinear"] = "transposed"
    padding: Literal["zeros", "reflect", "valid"] = "zeros"
    dropout: float = Field(0.0, ge=0, lt=1)
    dropout_kind: Literal["element", "channel"] = "element"
    dropout_in: Literal["all", "deepest"] = "all"
    encoder: str | None = None
    freeze_encoder: bool = False
    encoder_size: tuple[Side, Side] | None = None  # the one size that a transformer sees, window by window
    # The normalisation that the pretrained weights expect, for red, green and blue from 0 to 1.
    encoder_mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    encoder_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    encoder_licence: str | None = None  # of the pretrained weights, which the trained model still holds
    deep_supervision: bool = False
    output_level: int = Field(0, ge=0)  # where lean-unet's decoder stops; its logits are enlarged from there
    mean_of_heads: bool = False  # UNet++'s accurate mode
    # A pruned UNet++ pads as the whole one did, so that its head agrees up to the image's far edges.
    pruned_strides: tuple[tuple[Stride, ...], ...] = Field((), max_length=7)
    classifier: bool = False
    coarse_head: bool = False  # U3+GAN's generator; its heads end in tanh, so logits are doubled

    @property
    def levels(self) -> int:
        return len(self.widths)

    def scale(self, level: int, relative_to: int = 0) -> tuple[int, ...]:
        """Return how many times coarser `level` is than a finer one, per axis."""
        steps = (self.strides + self.pruned_strides)[relative_to:level]
        return tuple(math.prod(step[axis] for step in steps) for axis in range(self.spatial_dims))

    @property
    def stride(self) -> tuple[int, ...]:
        """Tiles agree with a single pass only if their origins are multiples of this."""
        return self.encoder_size if self.encoder and self.encoder_size else self.scale(self.depth)

    @property
    def depth(self) -> int:
        """The number of steps down, counting those that were pruned."""
        return len(self.strides) + len(self.pruned_strides)

    @property
    def margin(self) -> tuple[int, ...]:
        """Pixels per side that unpadded convolutions lose: two per block, at that block's scale."""
        if self.padding != "valid":
            return (0,) * self.spatial_dims
        return tuple(4 * total - 2 * step for total, step in zip(self._scale_sums, self.stride, strict=True))

    @property
    def _scale_sums(self) -> tuple[int, ...]:
        return tuple(map(sum, zip(*map(self.scale, range(self.levels)), strict=True)))

    def valid_input(self, size: Sequence[int]) -> tuple[int, ...]:
        """Return the smallest input of at least `size` that every level divides evenly."""
        if self.padding == "valid":
            offsets = [4 * total for total in self._scale_sums]
            least = [2 * margin + 1 for margin in self.margin]
        else:
            offsets = [0] * self.spatial_dims
            least = [self._least_deepest_size * step for step in self.scale(self.depth)]
        # This is arithmetic with no branch, so that a traced graph can do it for any size.
        sizes = [n + (n < at_least) * (at_least - n) for n, at_least in zip(size, least, strict=True)]
        return tuple(n + (at - n) % step for n, at, step in zip(sizes, offsets, self.stride, strict=True))

    def missing(self, size: Sequence[int]) -> list[int]:
        """Return how often the last pixel of each axis is repeated to make an input of `size` valid.

        Only the far end is padded, so that the pooling grid does not depend on the size of the input.
        """
        return [valid - n for valid, n in zip(self.valid_input(size), size, strict=True)]

    def output_size(self, size: Sequence[int]) -> list[int]:
        """Return the size of the logits for an input of `size`."""
        return [n - 2 * margin for n, margin in zip(size, self.margin, strict=True)]

    @property
    def _least_deepest_size(self) -> int:
        if self.padding == "reflect":  # a mirror needs more pixels than it adds
            return ARCHITECTURES[self.architecture].kernel // 2 + 1
        return 2 if self.norm == "instance" else 1

    @property
    def can_be_pruned(self) -> bool:
        """Whether the network's shallower heads can run without its deeper levels."""
        return self.deep_supervision and "pruned_strides" in ARCHITECTURES[self.architecture].options

    def network_class(self) -> Any:
        """Return the class that builds this network. This imports PyTorch."""
        module, name = ARCHITECTURES[self.architecture].network_class.split(".")
        return getattr(import_module(f"unetkit.networks.architectures.{module}"), name)

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some settings changed."""
        return self.checked(**{**dict(self), **changes})

    @classmethod
    def checked(cls, **settings: Any) -> Self:
        """Make a spec, and raise `UnetkitError` for a setting with a wrong name or type."""
        try:
            return cls(**settings)
        except ValidationError as error:
            raise UnetkitError(f"Bad network setting. {describe_errors(error)}.") from None

    @field_validator("architecture")
    @classmethod
    def _is_in_the_table(cls, name: str) -> str:
        if name not in ARCHITECTURES:
            raise ValueError(f"{name!r} is not one of {', '.join(ARCHITECTURES)}")
        return name

    @model_validator(mode="after")
    def _refuse_the_impossible(self) -> Self:
        lengths = set(map(len, self.strides + self.pruned_strides))
        if len(self.strides) != self.levels - 1 or lengths != {self.spatial_dims}:
            raise UnetkitError(
                f"A {self.spatial_dims}D network with {self.levels} widths needs {self.levels - 1} strides "
                f"of {self.spatial_dims} numbers each, found {self.strides}."
            )
        rules = self._method_rules() + self._encoder_rules()
        raise_faults([reason for broken, reason in rules if broken])
        return self

    def _method_rules(self) -> list[tuple[bool, str]]:
        name, architecture = self.architecture, ARCHITECTURES[self.architecture]
        options, least, most = architecture.options, architecture.least_levels, architecture.most_levels
        plain = self.up == "transposed" and not (self.encoder or self.deep_supervision)
        return [
            (
                architecture.encoders == "vgg16" and self.spatial_dims == 3,
                f"{name} is built on VGG-16, which is 2D only. Run it slice by slice, or choose unet.",
            ),
            (self.levels < least, f"{name} needs at least {_NUMBERS[least]} widths."),
            (self.levels > most, f"{name} takes at most {_NUMBERS[most]} widths."),
            (
                architecture.enlarges_bilinearly and self.up != "bilinear",
                f"{name} enlarges bilinearly by definition. Set up to bilinear.",
            ),
            (
                self.padding == "valid" and not (plain and "valid_padding" in options),
                "Valid padding is for a plain unet: transposed up, no encoder, no deep supervision.",
            ),
            (self.output_level > self.levels - 2, "output_level must lie above the deepest level. Lower it."),
            (
                self.mean_of_heads and not (self.deep_supervision and "mean_of_heads" in options),
                f"mean_of_heads (accurate mode) needs {_owners('mean_of_heads')} with deep_supervision.",
            ),
            *(
                (
                    bool(getattr(self, key)) and key not in options,
                    f"{key} belongs to {_owners(key)}, not to {name}.",
                )
                for key in ("output_level", "pruned_strides", "deep_supervision", "classifier", "coarse_head")
            ),
        ]

    def _encoder_rules(self) -> list[tuple[bool, str]]:
        name, encoders = self.architecture, ARCHITECTURES[self.architecture].encoders
        if self.encoder is None:
            return [
                (self.freeze_encoder, "freeze_encoder needs a pretrained encoder, but encoder is not set.")
            ]
        return [
            (
                not _TIMM_NAME.fullmatch(self.encoder),
                f"The encoder must be a registered timm name such as resnet18.a1_in1k, not {self.encoder!r}.",
            ),
            (encoders == "none", f"{name} has its own encoder and takes no pretrained one."),
            (encoders == "vgg16" and self.encoder != VGG16, f"{name} takes only the encoder {VGG16}."),
            (
                encoders == "timm" and self.spatial_dims == 3,
                "Pretrained encoders are 2D only. Run the network slice by slice, or drop the encoder.",
            ),
            (
                self.spatial_dims == 2 and (self.levels > 6 or set(self.strides) != {(2, 2)}),
                f"A pretrained encoder halves both axes at most five times, found strides {self.strides}.",
            ),
            (
                any(side % 2**self.depth for side in self.encoder_size or ()),
                f"With {self.levels} widths, encoder_size must hold multiples of {2**self.depth}.",
            ),
            (bool(self.encoder_mean) != bool(self.encoder_std), "Give both encoder_mean and encoder_std."),
        ]


def _owners(option: str) -> str:
    return ", ".join(name for name, architecture in ARCHITECTURES.items() if option in architecture.options)
