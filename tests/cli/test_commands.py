import json
import subprocess
import sys

import pytest

from unetkit.cli.train import MODELS
from unetkit.networks import MODEL_NAMES


def test_help_imports_nothing_heavy():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "unetkit", "--help"], capture_output=True, text=True
    )
    assert "predict" in shown.stdout
    assert not {"torch", "numpy"} & {line.split("|")[-1].strip() for line in shown.stderr.splitlines()}


def test_help_lists_every_model():
    assert set(MODELS.split(", ")) == {"auto", *MODEL_NAMES}


def test_train_predict_evaluate_and_info(command, pictures, tmp_path):
    (tmp_path / "plan.yaml").write_text("network: {widths: [8, 16]}\ntraining: {batch: 4}")
    run, masks = tmp_path / "[red]run", tmp_path / "masks"
    status, out, _ = command(
        "train", pictures, "--out", run, "--steps", 60, "--config", tmp_path / "plan.yaml"
    )
    assert status == 0
    assert "[red]run" in out
    assert command("predict", run, pictures / "images", "--out", masks)[0] == 0
    assert "8 were up to date" in command("predict", run, pictures / "images", "--out", masks)[1]
    assert json.loads(command("evaluate", masks, pictures / "masks", "--json")[1])["mean"]["dice"] > 0.85
    assert "60 steps on 7 cases" in command("info", run)[1]
    assert json.loads(command("info", run, "--json")[1])["format"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "{tmp}", "--out", "{tmp}/run"], "{tmp}"),
        (["train", "{data}", "--out", "{tmp}/run", "--time", "10"], "with a unit"),
        (["train", "{data}", "--out", "{tmp}/run", "--time", "1m", "--steps", "5"], "not both"),
        (["train", "{data}", "--out", "{tmp}/run", "--model", "unet4"], "Choose from"),
        (["train", "{data}", "--out", "{tmp}/run", "--preset", "paper"], "Add --model"),
        (["train", "{data}", "--out", "{tmp}/run", "--device", "tpu"], "no device"),
        (["train", "{data}", "--out", "{tmp}/run", "--config", "{tmp}/none.yaml"], "none.yaml"),
        (["predict", "{tmp}", "{data}", "--out", "{tmp}/run"], "no model at"),
        (["info", "{data}/images/case_0.png"], "not a unetkit model"),
    ],
)
def test_errors_are_messages(command, pictures, tmp_path, arguments, message):
    status, _, err = command(*(each.format(tmp=tmp_path, data=pictures) for each in arguments))
    assert status == 1
    assert message.format(tmp=tmp_path) in err
    assert not (tmp_path / "run").exists()


def test_the_demo_says_that_it_is_synthetic_and_leaves_an_overlay(command, tmp_path):
    status, out, _ = command("demo", "--out", tmp_path, "--time", "3s")
    assert status == 0
    assert "synthetic" in out
    assert (tmp_path / "overlay.png").read_bytes().startswith(b"\x89PNG")
