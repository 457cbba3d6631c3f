"""A finished run as a report, with a methods paragraph written from its plan."""

from importlib.metadata import version
from pathlib import Path

from unetkit.data.augment import Augmentation
from unetkit.data.threads import in_threads
from unetkit.inference import summary
from unetkit.io.image import size_text
from unetkit.planning.plan_file import plan_rows
from unetkit.report import pages
from unetkit.report.overlay import Preview, preview
from unetkit.training.session import Outcome

_TERMS = {
    "ce": "cross-entropy",
    "dice": "Dice",
    "squared_dice": "squared Dice",
    "iou": "IoU",
    "ms_ssim": "MS-SSIM",
}
_OPTIMISERS = {"muon": "Muon (hidden kernels) and AdamW", "adam": "Adam", "sgd": "SGD"}


def write_report(path: Path, outcome: Outcome, shown: list[Preview]) -> None:
    pages.write_training_report(
        path,
        scores=outcome.scores,
        previews=shown,
        curves={
            "Training loss": curve(outcome, "loss"),
            "Dice on validation patches": curve(outcome, "validation_dice"),
        },
        plan_rows=list(plan_rows(outcome.state.plan)),
        methods=methods(outcome),
        tables=outcome.tables,
    )


def curve(outcome: Outcome, column: str) -> list[tuple[float, float]]:
    return [(row.seconds, value) for row in outcome.state.log if (value := getattr(row, column)) is not None]


def previews(outcome: Outcome) -> list[Preview]:
    if not (validation := outcome.validation) or not outcome.scores:
        return []
    names = set(pages.cases_to_show(outcome.scores))
    shown = [case for case in validation.cases if case.name in names]
    return list(in_threads(lambda case: preview(case.name, *validation.labelled(case)), shown, "Drawing"))


def methods(outcome: Outcome) -> str:
    plan, card = outcome.state.plan, outcome.model.card
    training, (learned, held_out) = plan.training, outcome.splits[0]
    terms = [f"{weight:g} × {_TERMS.get(term, term)}" for term, weight in training.losses.items() if weight]
    if weights := training.adversarial:
        names = ("adversarial", "reconstruction", "feature_matching")
        terms += [
            f"{getattr(weights, name):g} × {name.replace('_', ' ')}"
            for name in names
            if getattr(weights, name)
        ]
    if len(outcome.splits) > 1:
        split = (
            f"The {len(learned) + len(held_out)} cases were divided into {len(outcome.splits)} folds; each was scored "
            "by the network that had not seen it, and the networks form the final ensemble."
        )
    else:
        split = f"{len(learned)} cases were used for training and {len(held_out)} for validation."
    groups = len({case.group for case in [*learned, *held_out]})
    sentences = [
        f"Images were segmented with unetkit {version('unetkit')}, using the "
        f"{plan.network.architecture if plan.model == 'auto' else plan.model} network ({summary.network_text(card)})"
        f"{', starting from ImageNet weights' * training.pretrained}"
        f"{', fine-tuned from an earlier model' * bool(outcome.state.inherited)}.",
        f"They were {summary.grid_text(plan.preprocessing)} and {summary.normalisation_text(plan.preprocessing)}.",
        f"{split} None of the {groups} groups of related cases lay on both sides of a split.",
        f"Training took {outcome.state.steps:,} steps of {training.batch} patches of {size_text(training.patch)}, with "
        f"{_OPTIMISERS[training.optimiser.kind]}, a linearly decaying learning rate and the loss {' + '.join(terms)}"
        f"{', weighted towards the gaps between objects' * bool(training.weight_map)} "
        f"(seed {outcome.state.order.seed or 0}).",
        f"Augmentation: {_augmentation(training.augmentation)}.",
        f"Post-processing: {summary.prediction_text(card.prediction)}.",
    ]
    if training.keep == "best" or {"Plane weights", "Clean-up"} & outcome.tables.keys():
        sentences.append(
            "The validation cases also guided the last choices, so their scores are slightly optimistic."
        )
    return " ".join(sentences)


def _augmentation(settings: Augmentation) -> str:
    warps = settings.warp_share > 0
    used = {
        "flips": settings.flip_axes,
        f"rotations of up to {settings.rotation_degrees:g}°": warps and settings.rotation_degrees,
        "scaling": warps and (settings.zoom or settings.stretch),
        "elastic deformation": warps and settings.elastic_px,
        "changes of brightness and contrast": settings.brightness or settings.contrast or settings.colour,
        "noise": settings.noise,
    }
    return ", ".join(name for name, applies in used.items() if applies) or "none"
