"""The how-tos' own commands, on small stand-ins for the data sets."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import samples

DOCS = Path(__file__).parents[2] / "docs"


def follow(command, page):
    for line in re.findall(r"^\s*unetkit (.+)$", (DOCS / page).read_text(), re.MULTILINE):
        words = shlex.split(line.replace("--time 10m", "--steps 20"))
        if words[0] == "train":
            shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        status, _, err = command(*words)
        assert status == 0, f"{line}\n{err}"
    with Path("scores/summary.csv").open() as file:
        return {(row["class"], row["metric"]): row["value"] for row in csv.DictReader(file)}


def test_liver(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = samples.write_scans(tmp_path / "Task03_Liver")
    for name in ("images", "labels"):
        (task / name).rename(task / f"{name}Tr")
    shutil.copytree(samples.write_scans(tmp_path / "held", count=2, seed=1) / "images", task / "imagesTs")
    assert float(follow(command, "howto-liver.md")["liver", "dice"]) > 0.5
    assert list(Path("volumes").glob("*.csv"))


def test_vessels(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inside = np.pad(np.full((40, 48), 255, np.uint8), 4)
    for number, part in enumerate(["test"] * 3 + ["training"] * 4, start=1):
        rng, folder, name = np.random.default_rng(number), tmp_path / "DRIVE" / part, f"{number:02}"
        lines = np.zeros(inside.shape, np.uint8)
        lines[rng.integers(6, 42, 2)] = lines[:, rng.integers(6, 50, 2)] = 255
        lines &= inside
        picture = (inside[..., None] * 0.7 - lines[..., None] * 0.4 + rng.uniform(0, 40, (48, 56, 3))).astype(
            "u1"
        )
        samples.save(folder / "images" / f"{name}_{part}.tif", picture)
        samples.save(folder / "1st_manual" / f"{name}_manual1.gif", lines)
        samples.save(folder / "mask" / f"{name}_{part}_mask.gif", inside)
        if part == "test":
            second = PIL.Image.fromarray(lines // 255)
            second.putpalette([4, 2, 4, 252, 254, 252])
            (folder / "2nd_manual").mkdir(exist_ok=True)
            second.save(folder / "2nd_manual" / f"{name}_manual2.gif")
        samples.save(tmp_path / "CHASEDB1" / f"Image_{name}L.jpg", picture)
        for observer in ("1stHO", "2ndHO"):
            samples.save(tmp_path / "CHASEDB1" / f"Image_{name}L_{observer}.png", lines > 0)
    scores = follow(command, "howto-vessels.md")
    assert float(scores["foreground", "roc_auc"]) > 0.8
    assert ("foreground", "centreline_dice") in scores
    assert ("foreground", "pooled_sensitivity") in scores
