"""What the command needs on Windows, with stand-ins for its code pages and its shells."""

import io
import json
import os
import sys
import time
from types import SimpleNamespace

import typer.core


def test_output_is_utf8_whatever_the_code_page(command, picture_run, monkeypatch):
    redirected = io.TextIOWrapper(io.BytesIO(), "cp1251")
    monkeypatch.setattr(sys, "stdout", redirected)
    assert command("info", picture_run)[0] == 0
    assert "×" in redirected.buffer.getvalue().decode()


def test_on_windows_a_quoted_pattern_stays_one_option(command, pictures, monkeypatch):
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.chdir(pictures)
    status, _, err = command("check", "--json", "--images", "images/*.png", "--labels", "masks/*.png")
    assert status == 0, err


def test_paths_are_expanded_where_the_shell_has_not(command, pictures, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(pictures))
    files = [pictures / "masks" / f"case_{number}.png" for number in (1, 2)]
    expected = json.loads(command("measure", *files, "--json")[1])
    assert json.loads(command("measure", "~/masks/case_[12].png", "--json")[1]) == expected


def test_the_commands_start_up_counts_and_its_scores_are_shown(command, pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("unetkit.cli.train.STARTED", time.monotonic() - 1000)
    status, out, _ = command("train", pictures, "--out", tmp_path, "--steps", 1)
    assert status == 0
    assert "Validation (1)" in out
    assert json.loads((tmp_path / "run.json").read_text())["seconds"] > 1000
