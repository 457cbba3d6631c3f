import itertools
import json
import pickle
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import safetensors.numpy
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st

import unetkit
from unetkit import Image, UnetkitError


@pytest.fixture(scope="module")
def model(picture_run):
    return unetkit.load(picture_run)


@pytest.fixture(scope="module")
def scan_model(scan_run):
    return unetkit.load(scan_run)


def test_an_unseen_picture_is_segmented_in_the_masks_own_values(model):
    picture, objects = samples.discs(np.random.default_rng(99), (61, 75))
    mask = np.asarray(model.predict(picture))
    assert set(np.unique(mask)) == {0, 255}
    assert samples.dice(mask > 0, objects > 0) > 0.9
    assert samples.dice(np.asarray(model.predict(picture, tta=True)) > 0, objects > 0) > 0.9


def test_the_fast_path_agrees_with_the_plain_network(model):
    picture = samples.discs(np.random.default_rng(1))[0]
    normalised = torch.tensor((picture - picture.mean()) / picture.std(), dtype=torch.float32)
    with torch.no_grad():
        plain = model.network(normalised[None, None]).sigmoid()[0, 0]
    np.testing.assert_allclose(np.asarray(model.probabilities(picture))[..., 0], plain, atol=0.03)


def test_grey_rgb_rgba_and_16_bit_copies_get_one_mask(model):
    grey = samples.discs(np.random.default_rng(2))[0]
    copies = [np.dstack([grey] * 3), np.dstack([grey] * 3 + [grey * 0 + 255]), grey.astype(np.uint16) * 256]
    for copy in copies:
        np.testing.assert_array_equal(model.predict(copy), model.predict(grey))


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (7, 11), (584, 565), (275, 800)])
def test_any_size_comes_back_at_that_size(model, shape):
    assert np.asarray(model.predict(np.zeros(shape, np.uint8))).shape == shape


def test_all_48_axis_orders_give_one_mask_in_world_space(scan_model, tmp_path):
    values, labels, affine = samples.scan(np.random.default_rng(7))
    original = nibabel.Nifti1Image(values, affine)
    reference = np.asarray(scan_model.predict(Image(values, "xyz", affine)))
    assert min(samples.dice(reference == n, labels == n) for n in (1, 2)) > 0.8
    for order, signs in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        turned = original.as_reoriented(np.column_stack([order, signs]))
        nibabel.save(turned, tmp_path / "turned.nii")
        mask = scan_model.predict(tmp_path / "turned.nii")
        np.testing.assert_array_equal(mask.affine, turned.affine)
        upright = nibabel.as_closest_canonical(nibabel.Nifti1Image(np.asarray(mask), mask.affine))
        np.testing.assert_array_equal(upright.dataobj, reference)


@given(st.tuples(*[st.floats(0.6, 2.2)] * 3), st.tuples(*[st.integers(0, 6)] * 3))
def test_any_spacing_and_size_comes_back_on_its_own_grid(scan_model, spacing, extra):
    shape = tuple(round(30 / mm) + more for mm, more in zip(spacing, extra, strict=True))
    values, labels, affine = samples.scan(np.random.default_rng(3), shape, spacing)
    assert samples.dice(np.asarray(scan_model.predict(Image(values, "xyz", affine))) > 0, labels > 0) > 0.85


def test_the_wrong_kind_of_input_is_named(model, scan_model, tmp_path):
    samples.save(tmp_path / "colour.png", np.random.default_rng(0).integers(0, 255, (9, 9, 3), np.uint8))
    with pytest.raises(UnetkitError, match=r"colour\.png.*3 channel.*takes 1"):
        model.predict(tmp_path / "colour.png")
    with pytest.raises(UnetkitError, match=r"colour\.png.*2D picture.*volume"):
        scan_model.predict(tmp_path / "colour.png")
    with pytest.raises(UnetkitError, match="Wrap a volume"):
        scan_model.predict(np.zeros((9, 9, 9)))
    with pytest.raises(UnetkitError, match="trained on 2D pictures"):
        model.predict(Image(np.zeros((9, 9, 9)), "zyx"))
    with pytest.raises(UnetkitError, match="deep supervision"):
        model.predict(np.zeros((9, 9)), level=1)


def test_the_file_names_no_case_or_path(picture_run, pictures):
    content = (picture_run / "model.safetensors").read_bytes()
    assert b"case_" not in content
    assert pictures.name.encode() not in content


def test_foreign_files_are_refused_and_never_run(picture_run, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    model = unetkit.load(picture_run)
    weights = {"0.w": np.zeros(1, np.float32)}
    newer = json.dumps(model.card.model_dump(mode="json") | {"format": 99})
    files = {
        "not a unetkit model": [
            pickle.dumps(Trap()),
            (picture_run / "model.safetensors").read_bytes()[:-9],
            safetensors.numpy.save(weights),
            safetensors.numpy.save(weights, {"unetkit": "[]"}),
            b"",
        ],
        "Upgrade": [safetensors.numpy.save(weights, {"unetkit": newer})],
        "do not fit": [safetensors.numpy.save(weights, {"unetkit": model.card.model_dump_json()})],
    }
    for message, contents in files.items():
        for content in contents:
            (tmp_path / "model").write_bytes(content)
            with pytest.raises(UnetkitError, match=message):
                unetkit.load(tmp_path / "model").predict(np.zeros((8, 8)))
    assert not (tmp_path / "ran").exists()


def test_loading_and_describing_need_no_torch(picture_run):
    code = "import sys, unetkit; print(unetkit.load(sys.argv[1])._repr_html_())"
    code += "; assert 'torch' not in sys.modules"
    page = subprocess.run(
        [sys.executable, "-c", code, picture_run], check=True, capture_output=True, text=True
    )
    assert "Validation Dice" in page.stdout


def test_a_class_name_stays_text_in_a_notebook(model):
    labels = model.card.labels.model_copy(update={"names": ("<b>x",)})
    page = unetkit.Model(model.card.model_copy(update={"labels": labels}), model.members)._repr_html_()
    assert "&lt;b&gt;x" in page


def test_an_ensemble_may_be_given_as_paths_or_as_one_model(picture_run):
    model, picture = unetkit.load(picture_run), samples.discs(np.random.default_rng(3))[0]
    for ensemble in (picture_run, [str(picture_run)], unetkit.load(picture_run)):
        np.testing.assert_array_equal(model.predict(picture, ensemble=ensemble), model.predict(picture))
