"""The reports of a run and of a comparison, with a methods paragraph that is written from the plan."""

from importlib.metadata import version
from pathlib import Path

from unetkit.atomic import write_text
from unetkit.config.augmentation import Augmentation
from unetkit.config.plan import Training
from unetkit.config.plan_file import plan_rows
from unetkit.dataset.splitting.split import Split
from unetkit.evaluation.comparison import Comparison
from unetkit.geometry.image import size_text
from unetkit.inference import summary
from unetkit.report import pages
from unetkit.report.overlay import Preview, preview
from unetkit.training.session import TrainingResult
from unetkit.training.storage.run_folder import RunFolder
from unetkit.util.tables import to_json, write_csv
from unetkit.util.threads import for_each

_TERMS = {
    "ce": "cross-entropy",
    "dice": "Dice",
    "squared_dice": "squared Dice",
    "iou": "IoU",
    "ms_ssim": "MS-SSIM",
}
_OPTIMISERS = {"muon": "Muon (hidden kernels) and AdamW", "adam": "Adam", "sgd": "SGD"}


class ComparisonReport:
    """Writes the report of each run of a comparison, and keeps what the common report shows of it."""

    def __init__(self) -> None:
        self._previews: dict[str, list[Preview]] = {}
        self._curves: dict[str, list[tuple[float, float]]] = {}
        self._methods: dict[str, str] = {}

    def add_run(self, folder: RunFolder, result: TrainingResult) -> None:
        name = folder.path.name
        self._previews[name] = write_report(folder, result)
        self._curves[name], self._methods[name] = _curve(result, "validation_dice"), methods(result)

    def write(self, folder: Path, comparison: Comparison) -> None:
        """Write comparison.csv, comparison.json and report.html, which shows the best model's masks."""
        write_csv(folder / "comparison.csv", comparison.rows())
        write_text(folder / "comparison.json", to_json(comparison.to_dict()))
        previews = self._previews[comparison.best.name]
        pages.write_comparison_report(
            folder / "report.html", comparison, self._curves, previews, self._methods
        )


def write_report(folder: RunFolder, result: TrainingResult) -> list[Preview]:
    """Write the report of a run into its folder, and return the pictures of the cases that it shows."""
    shown = _previews(result)
    pages.write_training_report(
        folder.report,
        scores=result.scores,
        previews=shown,
        curves={
            "Training loss": _curve(result, "loss"),
            "Dice on validation patches": _curve(result, "validation_dice"),
        },
        plan_rows=list(plan_rows(result.state.plan)),
        methods=methods(result),
        tables=result.tables | ({"Notes": [{"Note": note} for note in result.notes]} if result.notes else {}),
    )
    return shown


def _curve(result: TrainingResult, column: str) -> list[tuple[float, float]]:
    return [(row.seconds, value) for row in result.state.log if (value := getattr(row, column)) is not None]


def _previews(result: TrainingResult) -> list[Preview]:
    if not (validation := result.validation) or not result.scores:
        return []
    names = set(pages.cases_to_show(result.scores))
    shown = [case for case in validation.cases if case.name in names]
    return for_each(lambda case: preview(case.name, *validation.labelled(case)), shown, "Drawing")


def methods(result: TrainingResult) -> str:
    """Return a paragraph that describes the run, as the methods section of a paper would."""
    state, card = result.state, result.model.card
    plan, training = state.plan, state.plan.training
    pretrained = ", starting from pretrained weights" * training.pretrained
    if plan.network.encoder_licence:
        pretrained = f", starting from {summary.licence_text(plan.network)}"
    sentences = [
        f"Images were segmented with unetkit {version('unetkit')}, using the "
        f"{plan.network.architecture if plan.model == 'auto' else plan.model} network "
        f"({summary.network_text(card)}){pretrained}"
        f"{', fine-tuned from an earlier model' * bool(state.inherited)}.",
        f"They were {summary.grid_text(plan.preprocessing)} and "
        f"{summary.normalisation_text(plan.preprocessing)}.",
        _split(result.splits),
        f"Training took {state.steps:,} steps of {training.batch} patches of {size_text(training.patch)}"
        f"{f' on each of up to {state.most_ranks} devices' * (state.most_ranks > 1)}, "
        f"with {_OPTIMISERS[training.optimiser.kind]}, a linearly decaying learning rate and the loss "
        f"{_loss(training)} (seed {state.options.seed or 0}).",
        f"Augmentation: {_augmentation(training.augmentation)}.",
        f"Post-processing: {summary.prediction_text(card.prediction)}.",
    ]
    if training.keep == "best" or {"Plane weights", "Clean-up"} & result.tables.keys():
        sentences.append(
            "The validation cases also guided the last choices, so their scores may be too high."
        )
    return " ".join(sentences)


def _split(splits: list[Split]) -> str:
    learned, held_out = splits[0]
    groups = len({case.group for case in [*learned, *held_out]})
    apart = f"None of the {groups} groups of related cases lay on both sides of a split."
    if len(splits) == 1:
        return f"{len(learned)} cases were used for training and {len(held_out)} for validation. {apart}"
    return (
        f"The {len(learned) + len(held_out)} cases were divided into {len(splits)} folds; each was scored by "
        f"the network that had not seen it, and the networks form the final ensemble. {apart}"
    )


def _loss(training: Training) -> str:
    weights = {_TERMS.get(term, term): weight for term, weight in training.losses.items()}
    if terms := training.adversarial:
        weights["adversarial hinge"], weights["reconstruction"] = terms.adversarial, terms.reconstruction
        weights["feature matching"] = terms.feature_matching
    total = " + ".join(f"{weight:g} × {name}" for name, weight in weights.items() if weight)
    total += ", with more weight on rare classes while they were missed" * training.weigh_rare_classes
    total += ", plus the squared error of the flows to the objects' centres" * (training.separation == "flow")
    return total + ", weighted towards the gaps between objects" * bool(training.weight_map)


def _augmentation(settings: Augmentation) -> str:
    warps = settings.warp_share > 0
    used = {
        "flips": settings.flip_axes,
        f"rotations of up to {settings.rotation_degrees:g}°": warps and settings.rotation_degrees,
        "scaling": warps and (settings.zoom or settings.stretch),
        "elastic deformation": warps and settings.elastic_px,
        "changes of brightness and contrast": settings.brightness or settings.contrast or settings.colour,
        "gamma changes": settings.gamma,
        "empty edges": settings.empty_share,
        "noise": settings.noise,
    }
    return ", ".join(name for name, applies in used.items() if applies) or "none"
