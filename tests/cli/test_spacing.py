import nibabel
import numpy as np
import pytest
import samples
from models import blobs, untrained
from typer.testing import CliRunner

import unetkit
from unetkit.cli.app import app


def test_a_given_spacing_reaches_the_record_the_model_and_the_measurements(pictures, tmp_path):
    assert (
        not CliRunner()
        .invoke(app, ["check", str(pictures), "--spacing", "0.5,0.25", "--out", str(tmp_path)])
        .exit_code
    )
    record = tmp_path / "dataset.yaml"
    model = unetkit.train(record, tmp_path / "run", model="unet", steps=1, config=samples.TINY)
    assert model.card.preprocessing.assumed_spacing_mm == (0.25, 0.5)
    assert "area_mm2" in unetkit.measure(record).classes[0]


def test_a_wrong_spacing_is_replaced_and_the_mask_still_lies_on_its_file(tmp_path):
    model = untrained(3, grid={"spacing_mm": (2.0,) * 3, "assumed_spacing_mm": (2.0,) * 3})
    model.save(tmp_path / "model.safetensors")
    for name, size in (("wrong", 1), ("right", 3)):
        nibabel.save(
            nibabel.Nifti1Image(blobs((16, 16, 16)), np.diag([size] * 3 + [1])), tmp_path / f"{name}.nii"
        )
    arguments = ["predict", tmp_path / "model.safetensors", tmp_path / "wrong.nii", "--out", tmp_path / "out"]
    assert not CliRunner().invoke(app, [*map(str, arguments), "--spacing", "3"]).exit_code
    mask, right = nibabel.load(tmp_path / "out/wrong.nii"), model.predict(tmp_path / "right.nii").array
    assert np.array_equal(mask.dataobj, right) and np.array_equal(mask.affine, np.eye(4))
    assert np.array_equal(model.predict(tmp_path / "wrong.nii", spacing=3).array, right)
    assert not np.array_equal(model.predict(tmp_path / "wrong.nii").array, right)
    with pytest.raises(unetkit.UnetkitError, match="above 0"):
        model.predict(tmp_path / "wrong.nii", spacing=0)
