"""The plan: everything that a training run is told, as frozen settings."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from unetkit.config.augmentation import Augmentation, Fraction
from unetkit.config.migrations import FORMAT
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.networks.spec import NetworkSpec
from unetkit.preprocessing.preprocess import Plane, Preprocessing
from unetkit.preprocessing.targets import Separation, WeightMap
from unetkit.settings import Settings

Part = Literal["encoder", "decoder", "heads"]
LossTerm = Literal["ce", "dice", "squared_dice", "focal", "iou", "ms_ssim", "classification"]


class Optimiser(Settings):
    """How the weights are updated. `muon` trains hidden kernels at `muon_rate`, and the rest by AdamW."""

    kind: Literal["muon", "adam", "sgd"] = "muon"
    rate: PositiveFloat = 0.008
    muon_rate: PositiveFloat = 0.03
    encoder_rate: PositiveFloat | None = None  # of a pretrained encoder, which Muon leaves alone
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 0.0  # on kernels; an L2 penalty for adam and sgd, decoupled for muon
    warm_up: Fraction = 0.03


class TrainingPhase(Settings):
    """A part of the training in which only some parts of the network learn."""

    until: Fraction  # of the training time
    parts: tuple[Part, ...] = Field(min_length=1)


class Adversarial(Settings):
    """The weights of U3+GAN's loss terms, which are added to `losses`, and its discriminators."""

    adversarial: NonNegativeFloat = 10.0
    reconstruction: NonNegativeFloat = 10.0
    feature_matching: NonNegativeFloat = 10.0
    encoder_features: NonNegativeFloat = 0.5
    decoder_features: NonNegativeFloat = 0.5
    discriminator_width: PositiveInt = 64
    discriminator_rate: PositiveFloat = 2e-4

    @property
    def needs_discriminators(self) -> bool:
        return self.adversarial > 0 or self.feature_matching > 0


class Training(Settings):
    """How patches are drawn and how the network learns from them."""

    patch: tuple[PositiveInt, ...]
    batch: PositiveInt
    pretrained: bool = False
    planes: tuple[Plane, ...] = Field(("axial",), min_length=1)
    foreground_share: Fraction = 0.33
    weigh_rare_classes: bool = False  # in the cross-entropy, for as long as they are missed
    replicas: PositiveInt = 1  # copies of the network that share a batch, each on its own CPU thread
    origin_step: PositiveInt = 1
    augmentation: Augmentation = Augmentation()
    separation: Separation | None = None
    weight_map: WeightMap | None = None
    losses: dict[LossTerm, NonNegativeFloat]
    head_weights: tuple[NonNegativeFloat, ...] | None = None  # main head last; equal if absent
    adversarial: Adversarial | None = None
    optimiser: Optimiser = Optimiser()
    stages: tuple[TrainingPhase, ...] = ()
    frozen: tuple[str, ...] = ()  # patterns for the names of the encoder's parameters that never learn
    keep: Literal["last", "best"] = "last"
    validation_share: Annotated[float, Field(ge=0, lt=1)]

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        ends = [0.0, *(stage.until for stage in self.stages)]
        if self.stages and (ends[-1] != 1 or any(a >= b for a, b in pairwise(ends))):
            raise ValueError("each stage must end after the one before it, and the last at 1")
        if not self.adversarial and not any(w for term, w in self.losses.items() if term != "classification"):
            raise ValueError("losses needs a segmentation term with a weight above 0")
        return self


class PostProcessing(Settings):
    """Which components of the foreground, or of objects' cores, stay. Sizes are on the working grid."""

    largest_component: bool = False
    min_voxels: NonNegativeInt = 0
    protected_voxels: NonNegativeInt = 0  # a part with so many confident voxels always stays; 0 protects none
    ignore_flows: bool = False  # separate objects by their cores, although the model also gives flows


class PredictionSettings(Settings):
    """How the trained network is run to make a mask."""

    planes: dict[Plane, NonNegativeFloat] = Field({"axial": 1.0})
    fit_planes: bool = False  # choose the weights of `planes` on the validation cases
    clean_up: PostProcessing = PostProcessing()
    fit_clean_up: bool = False
    window_step: PositiveInt | None = None  # average windows of the training size at this step
    level: PositiveInt | None = None  # run only this sub-network of UNet++
    mean_of_levels: bool = False  # and average its heads, in place of using the last

    @property
    def is_clean_up_open(self) -> bool:
        """Whether training is to choose the clean-up."""
        return self.fit_clean_up and self.clean_up == PostProcessing()

    @model_validator(mode="after")
    def _has_a_plane(self) -> Self:
        if not any(self.planes.values()):
            raise ValueError("planes needs a weight above 0")
        return self


class Plan(Settings):
    """All settings of a run, with the planner's reason for each."""

    format: int = FORMAT
    model: str
    preset: Literal["paper"] | None = None
    preprocessing: Preprocessing
    network: NetworkSpec
    training: Training
    prediction: PredictionSettings
    reasons: dict[str, str] = Field(default_factory=dict)  # by dotted name, such as "training.patch"

    @property
    def slice_wise(self) -> bool:
        return self.network.spatial_dims < self.preprocessing.image_dims

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        dims, training = self.network.spatial_dims, self.training
        planes = {*training.planes, *self.prediction.planes}
        faults = {
            "a 3D network needs volumes, and these are 2D pictures": dims > self.preprocessing.image_dims,
            f"training.patch needs {dims} values, one an axis": len(training.patch) != dims,
            f"flip_axes must lie below {dims}": any(a >= dims for a in training.augmentation.flip_axes),
            "planes other than axial need a 2D network and volumes": planes != {"axial"}
            and not self.slice_wise,
            "training.pretrained needs a network.encoder": training.pretrained and not self.network.encoder,
            "a stage trains only the encoder, which is frozen": self.network.freeze_encoder
            and any(set(stage.parts) == {"encoder"} for stage in training.stages),
            "flows need a 3D network for volumes": training.separation == "flow" and self.slice_wise,
            "neighbour_slices needs a 2D network": self.preprocessing.neighbour_slices
            and not self.slice_wise,
            "adversarial training needs a 2D network with network.coarse_head": training.adversarial
            and (dims != 2 or not self.network.coarse_head),
            f"network.in_channels must be {self.preprocessing.network_channels} for these channels": (
                self.network.in_channels != self.preprocessing.network_channels
            ),
        }
        if self.prediction.level:
            check_level(self.network, self.prediction.level)
        if found := [fault for fault, applies in faults.items() if applies]:
            raise ValueError("; ".join(found))
        return self


def levels(network: NetworkSpec) -> range:
    """Return the levels of the sub-networks that can run alone."""
    return range(1, network.levels if network.can_be_pruned else 1)


def check_level(network: NetworkSpec, level: int) -> None:
    """Raise `UnetkitError` unless the network has a sub-network at this level."""
    if not levels(network):
        finding = "A level needs unet++ with deep supervision, which trains a head for each level."
        raise UnetkitError(Finding("bad_option", finding, f"Leave out {option('level')}."))
    if level not in levels(network):
        finding = f"This network has the levels 1 to {levels(network)[-1]}, not {level}."
        raise UnetkitError(Finding("bad_option", finding, f"Give {option('level')} one of them."))
