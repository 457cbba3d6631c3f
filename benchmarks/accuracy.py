"""Test Dice with default settings in one or two minutes, and how well uncertainty finds the worst cases."""

import csv

import runs
from scipy.stats import spearmanr

import unetkit

BUDGETS = {
    "chase": "60s",
    "nuclei": "60s",
    "isic": "60s",
    "hippocampus": "60s",
    "kvasir": "2m",
    "liver": "2m",
}
MERGES = {"liver": ("--merge", "liver=1,2")}


def review_row(name: str, masks, cases: list[dict]) -> dict:
    with (masks / "review.csv").open() as file:
        doubt = {row["case"]: float(row["uncertainty"]) for row in csv.DictReader(file)}
    dice = {case["name"]: case["dice"] for case in cases}
    quarter = len(dice) // 4
    flagged = set(sorted(dice, key=lambda case: -doubt[case])[:quarter])
    return {
        "Set": name,
        "Cases": len(dice),
        "Rank correlation": float(spearmanr([doubt[case] for case in dice], list(dice.values())).statistic),
        "Worst quarter found": f"{len(flagged & set(sorted(dice, key=dice.get)[:quarter]))} of {quarter}",
    }


def main() -> None:
    options = runs.arguments(__doc__, list(BUDGETS))
    rows, reviews = [], []
    for name in options.parts:
        data, run = options.data / name, options.out / "accuracy" / name
        seconds = runs.train(data / "train", run, "--time", BUDGETS[name])
        masks = runs.predict(run, data / "test")
        scores = runs.evaluate(masks, data / "test", *MERGES.get(name, ()))
        rows.append(
            {
                "Set": name,
                "`--time`": BUDGETS[name],
                "Wall clock": f"{seconds:.0f} s",
                "Steps": unetkit.load(run).card.steps,
                "Test Dice": runs.with_interval(scores["mean"], "dice"),
            }
        )
        if len(scores["cases"]) >= 8:
            reviews.append(review_row(name, masks, scores["cases"]))
    runs.table("Accuracy", rows)
    runs.table("Review order", reviews)


if __name__ == "__main__":
    main()
