import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from unetkit.geometry.image import Image
from unetkit.preprocessing.normalisation import RobustZScore, Window
from unetkit.preprocessing.preprocess import Preprocessing, WorkingView, preprocess


def scaled(array):
    settings = Preprocessing(image_dims=array.ndim, normalisation=[RobustZScore()])
    return preprocess(WorkingView.of(Image(array, "zyx"[-array.ndim :]), settings), settings)[0]


def tissue(shape, seed=0):
    rng = np.random.default_rng(seed)
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    return (120 + 50 * (blobs > blobs.std()) + rng.normal(0, 10, shape)).astype(np.float32)


def test_an_ordinary_image_gets_its_own_mean_and_deviation():
    image = tissue((128, 96))
    np.testing.assert_allclose(scaled(image), (image - image.mean()) / image.std(), atol=1e-3)


@given(st.integers(0, 150), st.integers(1, 10), st.sampled_from([2000, 65535]))
def test_a_bright_speck_leaves_the_rest_alone(place, side, level):
    image = tissue((256, 256))
    dirty = image.copy()
    dirty[place : place + side, place : place + side] = level
    np.testing.assert_allclose(scaled(dirty)[170:], scaled(image)[170:], atol=0.05)


@pytest.mark.parametrize(("shape", "level"), [((160, 160), 245), ((160, 160), 0), ((48, 48, 48), 0)])
def test_the_amount_of_glass_or_air_does_not_matter(shape, level):
    image, found = tissue(shape), []
    for margin in (16, 16 + shape[0]):
        around = np.random.default_rng(1).normal(level, 1.5, np.add(shape, 2 * margin)).astype(np.float32)
        box = (slice(margin, -margin),) * len(shape)
        around[box] = image
        found.append(scaled(around)[box])
    np.testing.assert_allclose(found[0], found[1], atol=0.05)
    np.testing.assert_allclose(found[0], scaled(image), atol=0.05)


def test_the_only_object_in_noise_is_no_speck():
    image = np.random.default_rng(0).normal(100, 5, (256, 256)).astype(np.float32)
    image[20:36, 20:36] += 500
    assert scaled(image)[100:].std() < 0.2


@given(st.floats(0.01, 1e4), st.floats(-1e3, 1e3))
def test_the_unit_of_the_intensities_does_not_matter(gain, offset):
    image = np.pad(tissue((50, 61)), 20)
    np.testing.assert_allclose(scaled((image + offset) * gain), scaled(image), atol=0.02)


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (40, 40), (3, 9, 9)])
def test_a_constant_image_becomes_zero(shape):
    assert not scaled(np.full(shape, 7.3, np.float32)).any()


def test_each_extra_window_is_one_more_channel():
    soft, bone = Window(low=-100, high=100, mean=0, std=100), Window(low=0, high=1000, mean=0, std=500)
    settings = Preprocessing(image_dims=2, normalisation=[soft], extra_windows=[bone])
    image = Image(np.array([[-500, 50, 700]], np.int16), "yx")
    found = preprocess(WorkingView.of(image, settings), settings)
    np.testing.assert_allclose(found[:, 0], [[-1, 0.5, 1], [0, 0.1, 1.4]], atol=1e-6)
