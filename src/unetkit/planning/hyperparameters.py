"""Choosing how a network learns: losses, optimiser and augmentation."""

from unetkit.config.augmentation import Augmentation
from unetkit.config.plan import Adversarial, Optimiser
from unetkit.errors import UnetkitError
from unetkit.networks.encoders.record import encoder_family
from unetkit.networks.spec import NetworkSpec
from unetkit.planning.fingerprint import Fingerprint
from unetkit.planning.overrides import Choices

_MOST_VALIDATION_CASES = 60
_VALIDATION_SHARE = 0.12
_RARE_FRACTION = 0.02  # of the annotated voxels
_ENOUGH_CASES = 30  # fewer cases are augmented as if the run were longer


def choose_recipe(
    choices: Choices,
    data: Fingerprint,
    network: NetworkSpec,
    pretrained: bool,
    fine_tuning: bool,
    compute_minutes: float,
    published: bool,
) -> None:
    """Choose the losses, the optimiser, the augmentation and the size of the validation part."""
    losses = {"ce": 1.0, "dice": 1.0}
    reason = "Cross-entropy learns fast, and Dice keeps a small class from being ignored."
    if network.classifier:
        losses["classification"] = 0.5
    if network.coarse_head:
        terms = Adversarial(
            adversarial=0.002,
            reconstruction=1,
            feature_matching=0.01,
            discriminator_width=16,
            discriminator_rate=1e-3,
        )
        choices.choose(
            "adversarial", terms, "Light terms beside the supervised loss, so that a short run is stable."
        )
    choices.choose("losses", losses, reason)
    choices.choose("optimiser", *_optimiser(network, pretrained, fine_tuning))
    if pretrained or fine_tuning:
        _freeze(choices, network)
    elif choices.given.get("frozen"):
        raise UnetkitError(
            "training.frozen would keep random weights. Delete it, or set training.pretrained."
        )
    augmentation, reason = _augmentation(data, network.spatial_dims, pretrained, compute_minutes)
    if published:  # none of the papers has these
        augmentation = augmentation.model_copy(update={"gamma": 0.0, "empty_share": 0.0})
    choices.choose("augmentation", augmentation, reason)
    # The fraction changes only when a large set doubles, so that new cases move no old ones.
    share = _VALIDATION_SHARE
    while share * data.cases > _MOST_VALIDATION_CASES:
        share /= 2
    choices.choose(
        "validation_share", share, "Held out by patient, to score the model and choose its clean-up."
    )


def choose_sampling(choices: Choices, data: Fingerprint) -> None:
    """Let rare classes be seen, and count, often enough to be learned."""
    if data.rarest_class_fraction >= _RARE_FRACTION:
        choices.choose("foreground_share", 0.33, "A third of the patches are drawn around the foreground.")
        return
    reason = "Some class is rare, so most patches are drawn around the classes, each class equally often."
    choices.choose("foreground_share", 0.7, reason)
    choices.choose("weigh_rare_classes", True, "A rare class counts more for as long as it is missed.")


def _optimiser(network: NetworkSpec, pretrained: bool, fine_tuning: bool) -> tuple[Optimiser, str]:
    family = encoder_family(network.encoder)
    if fine_tuning:
        settings = Optimiser(rate=0.002, muon_rate=0.005, encoder_rate=family.fine_tuning_rate)
        return settings, "Low rates keep what the model knows."
    reason = "Muon needs fewer steps than Adam or SGD. The rates fall to zero as the budget runs out."
    if pretrained and family.warm_up:
        return Optimiser(encoder_rate=family.rate, warm_up=family.warm_up), reason
    # The decoder's rate is far above those at which transformers are trained, even from random weights.
    from_scratch = 0.001 if network.encoder_size else None
    return Optimiser(encoder_rate=family.rate if pretrained else from_scratch), reason


def _freeze(choices: Choices, network: NetworkSpec) -> None:
    family = encoder_family(network.encoder)
    if frozen := family.frozen_parts(network):
        choices.choose("frozen", frozen, family.frozen_reason)


def _augmentation(
    data: Fingerprint, dims: int, pretrained: bool, compute_minutes: float
) -> tuple[Augmentation, str]:
    hidden = data.dims - dims  # the axis through the slices
    mirror_axes = set(data.mirror_axes) - set(data.mirrored_class_axes)
    flips = tuple(axis - hidden for axis in sorted(mirror_axes) if axis >= hidden)
    free = dims == 2 and len(flips) == 2
    # Strong changes slow a run down, and pay only where it sees each case often.
    repeats = max(compute_minutes * max(_ENOUGH_CASES / data.cases, 1), 1)
    strength = min(repeats**0.3 * (1.5 if pretrained else 1), 2.0)
    # A pretrained encoder soon knows its few pictures by heart.
    variety = strength * (1.75 if pretrained else 1)
    settings = Augmentation(
        flip_axes=flips,
        warp_share=round(min(0.5 * strength, 0.9), 2),
        rotation_degrees=180 if free else round((20 if dims == 2 else 10) * strength),
        zoom=round(0.15 * variety, 2),
        stretch=round(0.05 * strength, 2),
        contrast=round(0.2 * strength * (0.5 if data.is_ct or pretrained else 1), 2),
        gamma=0 if data.is_ct or pretrained else round(0.15 * strength, 2),
        brightness=round(0.15 * strength, 2),
        colour=round(0.05 * variety, 2) if len(data.intensities) > 1 else 0,
        empty_share=0.1 if data.dims == 2 and not (data.is_ct or pretrained) else 0,
        noise=round(0.1 * (strength - 1), 2),
    )
    if data.mirrored_class_axes:
        return settings, "Some classes are each other's mirror image, so that axis is never flipped."
    if free:
        return settings, "The objects have no usual pose, so patches are flipped and turned freely."
    return settings, "The objects have a usual pose, so turns are small, and only symmetric axes are flipped."
