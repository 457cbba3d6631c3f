import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unetkit import Image, UnetkitError
from unetkit.geometry.resample import resize
from unetkit.preprocessing.normalisation import Window, ZScore
from unetkit.preprocessing.preprocess import (
    Preprocessing,
    WorkingView,
    preprocess,
    slice_with_neighbours,
)
from unetkit.preprocessing.training_ranges import TrainingRanges

sizes = st.tuples(st.integers(2, 90), st.integers(2, 90))
GREY = Preprocessing(image_dims=2, normalisation=(ZScore(),))


def prepared(array, settings=GREY):
    return preprocess(WorkingView.of(Image(array, "yxc"[: array.ndim]), settings), settings)


@given(sizes, sizes)
def test_resize_equals_torch_with_antialiasing(old, new):
    array = np.random.default_rng(0).random((2, *old), dtype=np.float32)
    expected = torch.nn.functional.interpolate(
        torch.tensor(array)[None], new, mode="bilinear", antialias=True
    )
    np.testing.assert_allclose(resize(array, new), expected[0], atol=2e-5)


def test_enlarging_a_volume_is_trilinear():
    array = np.random.default_rng(0).random((5, 7, 9), dtype=np.float32)
    expected = torch.nn.functional.interpolate(torch.tensor(array)[None, None], (40, 7, 33), mode="trilinear")
    np.testing.assert_allclose(resize(array, (40, 7, 33)), expected[0, 0], atol=1e-5)


def test_bit_depth_and_grey_copies_give_the_same_input():
    grey = np.random.default_rng(0).integers(0, 256, (9, 7), np.uint8)
    np.testing.assert_allclose(prepared(grey.astype(np.uint16) * 257), prepared(grey), atol=1e-5)
    np.testing.assert_array_equal(prepared(np.dstack([grey] * 3)), prepared(grey))
    colour = Preprocessing(image_dims=2, normalisation=(ZScore(),) * 3)
    np.testing.assert_allclose(prepared(grey, colour), prepared(np.dstack([grey] * 3), colour), atol=1e-6)


def test_nan_and_constant_images_stay_finite():
    holed = np.array([[1, np.nan], [3, np.inf]])
    np.testing.assert_allclose(prepared(holed), prepared(np.array([[1, 1], [3, 1]])))
    assert not prepared(np.full((50, 50), 0.1)).any()
    assert not prepared(np.zeros((5, 5))).any()
    with pytest.raises(UnetkitError, match="nothing but NaN"):
        prepared(np.full((5, 5), np.nan))


def test_a_window_clips_before_it_scales():
    settings = Preprocessing(image_dims=2, normalisation=(Window(low=-100, high=200, mean=50, std=50),))
    assert prepared(np.array([[-1000, 50, 3000]], np.int16), settings).tolist() == [[[-3, 0, 3]]]


def test_coronal_slices_of_a_thick_scan_get_the_training_pixel_size():
    settings = Preprocessing(
        image_dims=3, normalisation=(ZScore(),), spacing_mm=(None, 2, 2), assumed_spacing_mm=(5, 1, 1)
    )
    assert settings.working_shape((20, 64, 80), (5, 1, 1)) == (20, 32, 40)
    assert settings.working_shape((20, 64, 80), (5, 1, 1), "coronal") == (64, 50, 40)


def test_neighbours_repeat_at_the_ends():
    volume = np.arange(4).reshape(1, 4, 1, 1)
    assert slice_with_neighbours(volume, 0, 1).ravel().tolist() == [0, 0, 1]
    assert slice_with_neighbours(volume, 2, 2).ravel().tolist() == [0, 1, 2, 3, 3]


def test_departures_from_the_training_data_are_named():
    rng = np.random.default_rng(0)

    def scan(spacing=(2, 1, 1), gain=1, offset=0):
        return Image(rng.normal(100, 20, (8, 20, 20)) * gain + offset, "zyx", spacing=spacing)

    domain = TrainingRanges.spanning(
        [TrainingRanges.of(scan(spacing), 1) for spacing in ((2, 1, 1), (3, 1, 1))]
    )
    assert domain.departures(scan((2.5, 1.1, 1.1)), False) == []
    assert "spacing in mm is 8" in domain.departures(scan((8, 1, 1)), False)[0]
    assert "spacing is unknown" in domain.departures(scan(None), False)[0]
    assert "mean intensity" in domain.departures(scan(offset=1024), False)[0]
    assert "contrast" in domain.departures(scan(gain=0.01), False)[0]
