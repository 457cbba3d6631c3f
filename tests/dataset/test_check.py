import json
import subprocess
import sys

import PIL.Image
import pytest
from data_files import lay_out

import unetkit
from unetkit.api.check import check
from unetkit.errors import UnetkitError


@pytest.fixture
def data(tmp_path):
    return lay_out(tmp_path / "data", ["images/{}.png"], ["masks/{}.png"], ("1L", "1R", "[bold]2"))


def command(*arguments):
    line = [sys.executable, "-m", "unetkit", "check", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def test_the_report(data):
    report = check(data).to_dict()
    assert report["layout"] == "images images/*.png, masks masks/*.png"
    assert report["classes"][1] == {"name": "foreground", "value": 255, "share": 29 / (3 * 768), "cases": 3}
    assert report["groups"] == [["1L", "1R"], ["[bold]2"]]
    assert report["spacing_mm"] is None


def test_the_sheet_overwrites_nothing_and_stays_out_of_the_data(data, tmp_path):
    (tmp_path / "contact-sheet.png").write_text("mine")
    PIL.Image.open(check(data, tmp_path).contact_sheet).verify()
    assert (tmp_path / "contact-sheet.png").read_text() == "mine"
    with pytest.raises(UnetkitError, match="--out"):
        check(data, data / "images")


def test_the_command_shows_names_as_text(data, tmp_path):
    result = command(data, "--out", tmp_path / "sheet")
    assert result.returncode == 0, result.stderr
    assert "[bold]2.png with [bold]2.png" in result.stdout
    assert str(tmp_path / "sheet/contact-sheet.png") in result.stdout


def test_the_command_lists_every_fault_and_fails(data):
    (data / "images/1L.png").unlink()
    (data / "images/1R.png").write_text("no picture")
    result = command(data, "--json")
    assert result.returncode == 1
    assert len(json.loads(result.stdout)["faults"]) == 2
    assert "1L.png has no image" in result.stderr and "Traceback" not in result.stderr


def test_python_takes_an_option_as_the_messages_spell_it(pictures):
    assert unetkit.check(pictures, label_kind="instances").to_dict()["label_kind"] == "instances"
    source = unetkit.DataSource(path=pictures, label_kind="instances")
    assert unetkit.check(source, label_kind="classes").to_dict()["label_kind"] == "classes"
    with pytest.raises(TypeError, match="labelkind"):
        unetkit.check(pictures, labelkind="instances")
