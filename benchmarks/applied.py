"""The two applied systems on their test sets: DRA-UNet on liver CT, and U3+GAN on retinal vessels."""

from pathlib import Path

import runs
import yaml

import unetkit

TIME = "10m"
SHORT_TIME = "45s"
VESSEL_SCORES = {
    "Sensitivity": "sensitivity",
    "Specificity": "specificity",
    "Precision": "precision",
    "Accuracy": "accuracy",
    "F1": "dice",
    "ROC AUC": "roc_auc",
    "PR AUC": "pr_auc",
    "Centreline Dice": "centreline_dice",
}


def liver_row(label: str, model: Path, test: Path) -> dict:
    masks = runs.predict(model, test)
    whole, (_, tumour) = (
        runs.evaluate(masks, test, "--merge", "liver=1,2"),
        runs.evaluate(masks, test)["classes"].values(),
    )
    return {
        "": label,
        "Liver Dice": runs.with_interval(whole["mean"], "dice"),
        "Tumour Dice": tumour["dice"],
        "Post-processing": dict(unetkit.load(model).summary())["Post-processing"],
    }


def biplane(data: Path, out: Path) -> None:
    run, test = out / "applied" / "dra-unet", data / "liver" / "test"
    runs.train(data / "liver" / "train", run, "--model", "dra-unet", "--time", TIME)
    model, rows = unetkit.load(run), []
    fixed = {
        "axial": {"axial": 1.0},
        "coronal": {"coronal": 1.0},
        "0.52 + 0.48": {"axial": 0.52, "coronal": 0.48},
    }
    for number, (label, planes) in enumerate(fixed.items()):
        variant = run.with_name(f"dra-unet-{number}.safetensors")
        model.with_prediction(model.card.prediction.model_copy(update={"planes": planes})).save(variant)
        rows.append(liver_row(f"dra-unet, {label}", variant, test))
    runs.table("liver", [*rows, liver_row("dra-unet, fitted", run, test)])


def vessel_row(label: str, masks: Path, test: Path) -> dict:
    scores = runs.evaluate(masks, test)["mean"]
    return {"": label} | {
        title: f"{scores[key]:.4f}" for title, key in VESSEL_SCORES.items() if key in scores
    }


def gan(data: Path, out: Path) -> None:
    chase, run = data / "chase", out / "applied" / "u3+gan"
    runs.train(chase / "train", run, "--model", "u3+gan", "--time", TIME)
    rows = [vessel_row("u3+gan", runs.predict(run, chase / "test", "--probabilities"), chase / "test")]
    rows.append(vessel_row("second observer", chase / "second_observer" / "test", chase / "test"))
    runs.table("chase", rows)


def generator(data: Path, out: Path) -> None:
    """The same plan and number of steps as `gan`, less the adversarial terms."""
    chase, run, other = data / "chase", out / "applied" / "generator", out / "applied" / "u3+gan"
    plan = yaml.safe_load((other / "plan.yaml").read_text())
    plan["training"]["adversarial"] |= {"adversarial": 0, "feature_matching": 0}
    seconds = runs.train(chase / "train", run, "--steps", unetkit.load(other).card.steps, plan=plan)
    masks = runs.predict(run, chase / "test", "--probabilities")
    runs.table(f"chase, in {seconds:.0f} s", [vessel_row("the generator alone", masks, chase / "test")])


def seeds(data: Path, out: Path) -> None:
    rows = []
    for seed in (1, 2, 3):
        run = out / "applied" / f"u3+gan-seed-{seed}"
        runs.train(data / "chase" / "train", run, "--model", "u3+gan", "--time", SHORT_TIME, "--seed", seed)
        rows.append({"Seed": seed, "Validation Dice": runs.validation(run)["mean"]["dice"]})
    runs.table(f"u3+gan for {SHORT_TIME}", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (biplane, gan, generator, seeds)}
    options = runs.arguments(__doc__, list(parts))
    for part in options.parts:
        parts[part](options.data, options.out)
