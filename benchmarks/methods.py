"""Short runs that show what each method and each of its parts does. All scores are on validation."""

import json
from pathlib import Path

import numpy as np
import runs

import unetkit
from unetkit.io import to_canonical
from unetkit.networks import MODEL_NAMES

COMPARE_TIME = "20s"
STEPS = 400
# Equal steps, patches and batches, so that a row differs from the one above it in one thing.
PATCHES = {"patch": [96, 96], "batch": 4, "validation_share": 0.25}
HYBRID = {"focal": 1, "ms_ssim": 1, "iou": 1}


def short_run(data: Path, out: Path, name: str, model: str, *options: object, **sections: dict) -> Path:
    run = out / "methods" / f"{data.name}-{name}"
    plan = {"model": model, **sections, "training": PATCHES | sections.get("training", {})}
    runs.train(data / "train", run, "--steps", STEPS, *options, plan=plan)
    return run


def score_row(label: str, run: Path) -> dict:
    scores = runs.validation(run)["mean"]
    return {"": label, "Dice": runs.with_interval(scores, "dice"), "Object F1": scores.get("object_f1")}


def compare(data: Path, out: Path) -> None:
    for name in ("nuclei", "isic"):
        folder = out / "methods" / f"compare-{name}"
        if not (folder / "comparison.json").exists():
            models = ",".join(["auto", *MODEL_NAMES])
            runs.command(
                "compare", data / name / "train", "--models", models, "--time", COMPARE_TIME, "--out", folder
            )
        rows = [
            {
                "Model": row["model"],
                "Dice": runs.with_interval(row, "dice"),
                "Against the best": runs.with_interval(row, "difference", "+"),
                **({"Object F1": row["object_f1"]} if "object_f1" in row else {}),
                "Steps": unetkit.load(folder / row["model"]).card.steps,
                "Parameters": row["parameters"],
                "GFLOPs": f"{row['gflops']:.1f}",
                "ms a case": round(1000 * row["predict_seconds"]),
            }
            for row in json.loads((folder / "comparison.json").read_text())["models"]
        ]
        runs.table(f"{name}, {COMPARE_TIME} each", rows)


def weight_map(data: Path, out: Path) -> None:
    variants = {
        "gaps": {"separation": "gap"},
        "gaps and weight map": {"separation": "gap", "weight_map": {}},
        "cores (the default)": {},
    }
    rows = []
    for name in ("nuclei", "em"):
        for label, training in variants.items():
            slug = label.split(" (")[0].replace(" ", "-")
            run = short_run(data / name, out, slug, "unet", "--label-kind", "instances", training=training)
            scores = runs.validation(run)["mean"]
            extra = {"Merges a case": f"{scores['merges']:.1f}", "Splits a case": f"{scores['splits']:.1f}"}
            rows.append(score_row(f"{name}: {label}", run) | extra)
    runs.table("The weight map", rows)


def nested(data: Path, out: Path) -> None:
    nuclei = data / "nuclei"
    steps = {
        "U-Net": short_run(nuclei, out, "cores", "unet"),
        "wide U-Net": short_run(nuclei, out, "wide", "wide-unet"),
        "nested skips": short_run(nuclei, out, "nested", "unet++", network={"deep_supervision": False}),
        "with deep supervision": short_run(nuclei, out, "supervised", "unet++"),
    }
    runs.table("From U-Net to UNet++", [score_row(*step) for step in steps.items()])
    runs.table("Pruning levels", runs.validation(steps["with deep supervision"])["tables"]["Pruning levels"])


def full_scale(data: Path, out: Path) -> None:
    nuclei = data / "nuclei"
    steps = {
        "U-Net": short_run(nuclei, out, "cores", "unet"),
        "full-scale skips": short_run(nuclei, out, "full", "unet3+", network={"deep_supervision": False}),
        "with deep supervision": short_run(nuclei, out, "full-deep", "unet3+"),
        "with the hybrid loss": short_run(nuclei, out, "hybrid", "unet3+", training={"losses": HYBRID}),
    }
    runs.table("From U-Net to UNet 3+", [score_row(*step) for step in steps.items()])


def classifier(data: Path, out: Path) -> None:
    rows, liver = [], data / "liver"
    for gated in (False, True):
        network = {"spatial_dims": 2, "classifier": gated}
        sections = {"network": network, "preprocessing": {"size": None, "spacing_mm": [None, 4, 4]}}
        run = short_run(
            liver, out, f"classifier-{gated}", "unet3+", prediction={"fit_clean_up": False}, **sections
        )
        model, counts = unetkit.load(run), []
        for case in json.loads((run / "split.json").read_text())["folds"][0]["validation"]:
            truth = unetkit.read(liver / "train" / "labelsTr" / f"{case}.nii.gz")
            mask = model.predict(liver / "train" / "imagesTr" / f"{case}.nii.gz")
            wanted, found = (to_canonical(each.array, each) > 0 for each in (truth, mask))
            alarms = found[~wanted.any(axis=(1, 2))].sum(axis=(1, 2))
            dice = 2 * np.sum(wanted & found) / (wanted.sum() + found.sum())
            counts.append([len(alarms), np.count_nonzero(alarms), alarms.sum(), dice])
        free, flagged, voxels, dice = np.sum(counts, axis=0)
        rows.append(
            {
                "": "with the classifier" if gated else "without it",
                "Liver-free slices with a false positive": f"{flagged:.0f} of {free:.0f}",
                "False voxels in them": int(voxels),
                "Liver Dice": float(dice / len(counts)),
            }
        )
    runs.table("The classification-guided module", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (compare, weight_map, nested, full_scale, classifier)}
    options = runs.arguments(__doc__, list(parts))
    for part in options.parts:
        parts[part](options.data, options.out)
