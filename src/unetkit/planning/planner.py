"""Making a plan from the data's fingerprint, the budget and the machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from unetkit import networks, notes
from unetkit.config.plan import Plan, PredictionSettings, Training
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.networks.methods import method_named
from unetkit.networks.spec import NetworkSpec
from unetkit.planning import grid, intensity, sizing
from unetkit.planning.compute import ComputeBudget
from unetkit.planning.feasibility import refuse_the_impossible
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.hyperparameters import choose_recipe, choose_sampling
from unetkit.planning.network_choice import NetworkChoice
from unetkit.planning.overrides import Choices, Overrides, validated
from unetkit.planning.papers import paper_config
from unetkit.preprocessing.preprocess import Plane, Preprocessing
from unetkit.preprocessing.targets import Separation, Targets
from unetkit.util.hardware import Machine

_LONG_OBJECTS = 1.3  # times the surface that balls of the same sizes would have
_PAPER_MINUTES = 60.0  # papers work near full resolution, whatever the budget


@dataclass(frozen=True)
class Request:
    model: str = "auto"
    preset: str | None = None
    layers: Sequence[Overrides] = ()  # the last one wins
    fine_tuning: bool = False
    axes: str | None = None


@dataclass
class Planner:
    data: Fingerprint
    compute: ComputeBudget
    machine: Machine
    request: Request
    weights_available: Callable[[str], bool]
    reasons: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.method = method_named(self.request.model)
        layers = list(self.request.layers)
        if self.request.preset:
            layers.insert(0, Overrides(paper_config(self.method, self.data), "As in the paper."))
        self.preprocessing = Choices("preprocessing", Preprocessing, layers, self.reasons)
        self.network = Choices("network", NetworkSpec, layers, self.reasons)
        self.training = Choices("training", Training, layers, self.reasons)
        self.prediction = Choices("prediction", PredictionSettings, layers, self.reasons)
        self.kind = NetworkChoice(self.method, self.data, self.network, self.training)

    def plan(self) -> Plan:
        dims = self.network.choose("spatial_dims", *self._dims())
        planes = self._planes(dims)
        encoder, pretrained = self.kind.encoder(
            bool(self.request.preset), self.request.fine_tuning, self.weights_available
        )
        preprocessing = self._preprocessing(dims, planes, encoder, pretrained)
        network = self._network_and_step(preprocessing, dims, encoder)
        if not self.request.preset:
            choose_sampling(self.training, self.data)
        choose_recipe(
            self.training,
            self.data,
            network,
            pretrained,
            self.request.fine_tuning,
            self.compute.compute_minutes,
            published=bool(self.request.preset),
        )
        self.prediction.choose(
            "fit_clean_up",
            not self.data.scheme.label_kind.has_planes and "clean_up" not in self.prediction.given,
            "Stray components are removed only if that improves the validation cases.",
        )
        sections = {
            "preprocessing": preprocessing,
            "network": network,
            "training": self.training.settle(Training),
            "prediction": self.prediction.settle(PredictionSettings),
        }
        head = {"model": self.request.model, "preset": self.request.preset, "reasons": self.reasons}
        plan = validated(Plan, head | sections)
        refuse_the_impossible(plan, self.data, self.machine)
        grid.note_vanishing_objects(self.data, preprocessing)
        return plan

    def _dims(self) -> tuple[int, str]:
        if self.data.dims == 3 and (self.method.volumes == "slice_wise" or self.network.given.get("encoder")):
            return 2, "This is a 2D method, so it labels a volume slice by slice."
        if self.method.volumes == "whole":
            return self.data.dims, "This method works on whole volumes, and has a 2D form for pictures."
        return grid.choose_dims(self.data, self.compute.compute_minutes)

    def _planes(self, dims: int) -> dict[Plane, float]:
        if dims == self.data.dims:
            return {"axial": 1.0}
        planes: dict[Plane, float] = {"axial": 1.0}
        reason = "Volumes are cut into axial slices."
        if self.data.spacing_mm and max(self.data.spacing_mm[1:]) > 2 * self.data.spacing_mm[0]:
            finding = "These volumes were not scanned axially, but this method cuts axial slices."
            notes.tell(
                Finding(
                    "not_axial",
                    finding,
                    "A 3D model such as auto suits them better.",
                )
            )
        if len(self.method.planes) > 1:
            planes = dict.fromkeys(cast(tuple[Plane], self.method.planes), 1 / len(self.method.planes))
            reason = "Biplane fusion: two planes make different mistakes."
        planes = self.prediction.choose("planes", planes, reason)
        if set(planes) != {"axial"}:
            if not (self.data.oriented and self.data.spacing_mm):
                raise UnetkitError(
                    "Some volumes state no orientation or spacing, so their axial and coronal planes cannot "
                    f"be found. Use the original DICOM or NIfTI files, or give {option('config')} a plan "
                    "with `prediction: {planes: {axial: 1}}`."
                )
            self.prediction.choose(
                "fit_planes", len(planes) > 1, "Fitted weights never lose to a single plane."
            )
            self.training.choose(
                "planes", tuple(planes), "The one network learns each plane that it will label."
            )
        return planes

    def _preprocessing(
        self, dims: int, planes: dict[Plane, float], encoder: str | None, pretrained: bool
    ) -> Preprocessing:
        choices = self.preprocessing
        choices.choose("image_dims", self.data.dims, "As in the files.")
        windows = () if "normalisation" in choices.given else intensity.extra_windows(self.data)
        if windows or "extra_windows" in choices.given:
            windows = choices.choose(
                "extra_windows", windows, "Some classes hold air or bone, which need other windows."
            )
        planned = intensity.choose_normalisation(self.data, bool(windows))
        choices.choose("normalisation", *self.kind.normalisation(encoder if pretrained else None, *planned))
        neighbours = 0
        if dims < self.data.dims:
            wanted = self.method.neighbour_slices
            neighbours = choices.choose("neighbour_slices", wanted, "Slices on each side, as extra channels.")
        if self.request.axes:
            choices.choose("axes", self.request.axes, "As you gave them.")
        compute_minutes = (
            max(self.compute.compute_minutes, _PAPER_MINUTES)
            if self.request.preset
            else self.compute.compute_minutes
        )
        keep_slices = not neighbours and len(planes) == 1
        grid.choose_grid(choices, self.data, compute_minutes, dims, keep_slices, self.kind.is_light(encoder))
        settings = choices.settle(Preprocessing)
        if (settings.image_dims, settings.channels) != (self.data.dims, len(self.data.intensities)):
            raise UnetkitError(
                f"The plan is for {settings.image_dims}D images of {settings.channels} channel(s), and "
                f"these are {self.data.dims}D with {len(self.data.intensities)}. Delete its `preprocessing`."
            )
        return settings

    def _targets(self, dims: int) -> Targets:
        separation: Separation | None = None
        if self.data.scheme.label_kind.has_objects:
            separation = "core"
            reason = "A second output marks each object's core, from which touching objects are grown apart."
            if self.data.elongation > _LONG_OBJECTS and dims == self.data.dims and not self.request.preset:
                separation = "flow"
                reason = "The cores of long objects break into pieces, so flows lead to each object's centre."
            separation = self.training.choose("separation", separation, reason)
        elif self.training.given.get("separation"):
            raise UnetkitError(f"training.separation needs instance labels. See {option('label_kind')}.")
        return Targets(self.data.scheme, separation, dims=self.data.dims)

    def _network_and_step(self, preprocessing: Preprocessing, dims: int, encoder: str | None) -> NetworkSpec:
        shape = np.median(grid.working_shapes(self.data, preprocessing), axis=0)[-dims:]
        spacing = self.data.extent[-dims:] / shape
        given_patch = self.training.given_value("patch")
        if given_patch and len(given_patch) != dims:
            raise UnetkitError(
                f"training.patch needs {dims} values for a {dims}D network, not {given_patch}."
            )
        whole = preprocessing.size or (self.method.needs_whole_slices and dims < self.data.dims)
        thickness = self.data.thickness / spacing.min() * (4 if whole else 1)
        patch = given_patch or (preprocessing.size or ())[-dims:]
        patch = patch or sizing.choose_patch(shape, spacing, thickness, self.compute.compute_minutes)
        make = self._maker(preprocessing, dims, encoder, self._strides(patch, spacing, encoder, bool(whole)))
        make = self.kind.fitted_to(patch, make)
        size = sizing.fit_step(
            make, lambda spec: given_patch or sizing.legal_patch(patch, spec), self.compute, self.machine
        )
        budget = f"{self.compute.description}, so that a step is neither too costly nor too small."
        for key, reason in {
            "widths": f"Sized to {budget}",
            "strides": "Deep enough to span the patch.",
        }.items():
            self.network.choose(
                key, getattr(size.network, key), "As in the paper." if self.request.preset else reason
            )
        self.training.choose("patch", size.patch, "Room for an object and its surroundings.")
        batch = self.training.choose("batch", size.batch, f"Sized to {budget}")
        if self.machine.device.type == "cpu" and not self.request.preset:
            reason = "Each core takes its own part of the batch, which is much faster on a busy machine."
            self.training.choose("replicas", sizing.replicas(batch), reason)
        return size.network

    def _strides(
        self, patch: Sequence[int], spacing: np.ndarray, encoder: str | None, whole: bool
    ) -> sizing.Strides:
        if given := self.network.given_value("strides"):
            return given
        if widths := self.network.given_value("widths"):
            strides = sizing.choose_strides(patch, spacing, 1, len(widths) - 1)
            return (*strides, *networks.halvings(len(widths) - 1 - len(strides), len(patch)))
        if encoder:
            return self.kind.encoder_strides(encoder, patch)
        if self.method.is_unpadded:  # each level doubles the margin that the network throws away
            return networks.halvings(3 if self.compute.compute_minutes < 16 else 4, len(patch))
        smallest = 4 if self.compute.is_ample or len(patch) == 3 else 5 if whole else 10
        return sizing.choose_strides(patch, spacing, smallest, 5)

    def _maker(
        self, preprocessing: Preprocessing, dims: int, encoder: str | None, strides: sizing.Strides
    ) -> Callable[[int], NetworkSpec]:
        targets = self._targets(dims)
        outputs = targets.out_channels
        paper = self.method.paper if self.request.preset else None
        if outputs == 1 and paper and paper.two_outputs and not targets.independent:
            outputs = 2
        changes: dict[str, Any] = {key: self.network.given_value(key) for key in self.network.given}
        changes |= {"in_channels": preprocessing.network_channels, "out_channels": outputs}
        changes |= {"overlapping": targets.independent}
        if "widths" in changes:
            changes["strides"] = strides
        if changes.get("deep_supervision") is False:
            changes["mean_of_heads"] = False
        if (
            self.method.settings.get("classifier")
            and not self.data.has_empty_cases
            and dims == self.data.dims
        ):
            reason = "No training image is empty, so there is nothing to classify."
            changes["classifier"] = self.network.choose("classifier", False, reason)
        if self.kind.is_light(encoder):
            reason = "The objects' outlines are smooth at this size, so the finest levels are left out."
            changes["output_level"] = self.network.choose("output_level", min(2, len(strides) - 1), reason)
        common = (self.kind.preset_name(dims, encoder, self.compute), changes["in_channels"], outputs, dims)

        def make(width: int) -> NetworkSpec:
            if self.request.preset:
                spec = networks.paper_spec(*common)
            else:
                spec = networks.sized_spec(*common, width, strides, encoder, max_width=10 * width)
            if changes.get("architecture", spec.architecture) != spec.architecture:
                raise UnetkitError(
                    f"The network is a {changes['architecture']}, but the model is {self.request.model}. "
                    "Name the matching model, or delete the plan's `network` section."
                )
            return spec.replace(**changes)

        return make
