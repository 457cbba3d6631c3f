import nibabel
import numpy as np
import pytest
import tifffile
from models import blobs, untrained
from time_series_files import AFFINE, save_cine, save_movie

import unetkit
from unetkit import io
from unetkit.preprocessing.normalisation import ZScore

MOVIE = np.stack([blobs((24, 32), seed) for seed in range(4)])
CINE = np.stack([blobs((16, 16, 8), seed) for seed in range(3)], axis=-1)


@pytest.fixture(scope="module")
def model():
    return untrained(classes=2)


@pytest.mark.parametrize("name", ["movie.tif", "movie.ome.zarr"])
def test_a_time_lapse_gets_one_file_with_the_mask_of_each_frame(tmp_path, model, name):
    path = save_movie(tmp_path / name, MOVIE)
    done = unetkit.predict(model, path, tmp_path / "out", probabilities=True)
    assert done.masks == {"movie": tmp_path / "out" / name}
    masks = io.read_frames(done.masks["movie"], as_mask=True)
    assert masks.times_s == (0, 30, 60, 90)
    assert np.array_equal([mask.array for mask in masks], [model.predict(frame).array for frame in MOVIE])
    probabilities = io.read_frames(tmp_path / "out/probabilities" / name)[2]
    assert np.array_equal(probabilities.array, model.probabilities(MOVIE[2]).array)
    assert unetkit.predict(model, path, tmp_path / "out", probabilities=True).skipped == ["movie"]

    (tmp_path / "truth").mkdir()
    tifffile.imwrite(tmp_path / "truth/movie.tif", [mask.array for mask in masks], photometric="minisblack")
    scores = unetkit.evaluate(tmp_path / "out", tmp_path / "truth", out=tmp_path / "scores")
    assert [case.dice for case in scores.cases] == [1] * 4
    assert len(unetkit.measure(tmp_path / "out", images=path).classes) == 8


def test_a_cine_keeps_its_header(tmp_path):
    model = untrained(3)
    done = unetkit.predict(model, save_cine(tmp_path / "heart.nii.gz", CINE), tmp_path / "out")
    mask = nibabel.load(done.masks["heart"])
    assert (mask.header.get_zooms(), mask.header.get_xyzt_units()) == ((1.5, 1.5, 8, 40), ("mm", "msec"))
    assert np.array_equal(mask.dataobj[..., 1], model.predict(io.Image(CINE[..., 1], "xyz", AFFINE)).array)


def test_a_model_with_as_many_channels_takes_the_fourth_axis_as_channels(tmp_path):
    model = untrained(3, grid={"normalisation": (ZScore(),) * 3})
    done = unetkit.predict(model, save_cine(tmp_path / "heart.nii.gz", CINE), tmp_path / "out")
    assert nibabel.load(done.masks["heart"]).shape == CINE.shape[:3]


def test_what_cannot_hold_a_time_series_says_what_can(tmp_path, model):
    path = save_movie(tmp_path / "movie.tif", MOVIE)
    with pytest.raises(unetkit.UnetkitError, match="cannot hold a time series"):
        unetkit.predict(model, path, tmp_path / "out", format="png")
    with pytest.raises(unetkit.UnetkitError, match="read_frames"):
        model.predict(path)
