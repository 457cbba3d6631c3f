import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import unetkit
from unetkit import networks
from unetkit.geometry.boxes import Crop
from unetkit.inference.tiling import Tiler, windows
from unetkit.runtime.interface import NetworkGeometry
from unetkit.runtime.torch_runtime import TorchRuntime
from unetkit.util.hardware import Machine

FLOAT32 = Machine(torch.device("cpu"), torch.float32)


class Blur:
    """A network in miniature, which records how much it was asked to hold."""

    batch_voxels = 2**18

    def __init__(self, radius, halo, max_voxels):
        self.geometry = NetworkGeometry((4, 4), halo, (0, 0), (4, 4))
        self.radius, self.max_voxels, self.calls = radius, max_voxels, []

    def __call__(self, images):
        self.calls.append(images[:, 0].size)
        return ndimage.uniform_filter(images, (1, 1, *[2 * self.radius + 1] * 2), mode="constant")


def tiled_scores(tiler, images):
    crop = Crop.whole(images, images.ndim - 2)
    return tiler.part(crop, crop.box)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@given(st.integers(1, 150), st.integers(1, 150), st.integers(900, 5000))
def test_halo_tiles_equal_one_pass_within_the_memory_limit(height, width, max_voxels):
    runtime, images = Blur(3, (3, 3), max_voxels), noise(1, 1, height, width)
    tiled = tiled_scores(Tiler(runtime, (16, 16)), images)
    assert max(runtime.calls) <= max_voxels
    np.testing.assert_allclose(tiled, runtime(images), atol=1e-5)


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([None, 5, 40]))
def test_blended_windows_weigh_every_pixel_to_one(height, width, step):
    images = noise(2, 1, height, width)
    np.testing.assert_allclose(
        tiled_scores(Tiler(Blur(0, None, 10**6), (16, 24), step), images), images, atol=1e-5
    )


def test_an_image_that_just_misses_one_call_takes_two():
    runtime = Blur(3, (12, 12), 40 * 32)
    tiled_scores(Tiler(runtime, (16, 16)), noise(1, 1, 40, 40))
    assert runtime.calls == [40 * 32] * 2


def test_paper_windows_are_drives_grid_plus_the_edges():
    assert len(list(windows((584, 565), (128, 128), 32))) == (15 + 1) * (14 + 1)


def runtime_of(run, name, dims=2, **settings):
    torch.manual_seed(0)
    network = networks.create(name, 1, 1, dims, **settings).eval()
    card = unetkit.load(run).card.model_copy(update={"network": network.spec, "patch": (32,) * dims})
    return TorchRuntime(card, network, FLOAT32, 2**40), network


@pytest.mark.parametrize(
    ("name", "dims", "settings", "shape"),
    [
        *(
            (name, 2, {"widths": (4, 4, 4)}, (301, 283))
            for name in ("unet", "unet++", "attention-unet", "u3+gan")
        ),
        ("unet3+", 2, {"widths": (4, 4, 4), "classifier": False}, (301, 283)),
        ("vnet", 2, {"widths": (4, 8)}, (301, 283)),
        ("unet", 3, {"widths": (2, 2)}, (21, 30, 150)),
    ],
)
def test_tiles_equal_a_single_pass_of_a_real_network(picture_run, name, dims, settings, shape):
    runtime, network = runtime_of(picture_run, name, dims, **settings)
    images, tiler = noise(1, 1, *shape), Tiler(runtime, (16,) * dims)
    runtime.max_voxels = images.size // 2
    assert not tiler._blends(shape)
    with torch.no_grad():
        np.testing.assert_allclose(
            tiled_scores(tiler, images), network(torch.tensor(images)).sigmoid(), atol=2e-4
        )


@pytest.mark.parametrize("shape", [(5, 7), (130, 171)])
def test_overlap_tile_equals_one_pass_over_the_mirrored_image(picture_run, shape):
    runtime, network = runtime_of(picture_run, "unet-original", widths=(4, 4, 4))
    images, margin = noise(1, 1, *shape), network.margin[0]
    runtime.max_voxels = 90**2
    mirrored = np.pad(images, [(0, 0), (0, 0), (margin, margin + 16), (margin, margin + 16)], "reflect")
    with torch.no_grad():
        expected = network(torch.tensor(mirrored)).sigmoid()[..., : shape[0], : shape[1]]
    np.testing.assert_allclose(tiled_scores(Tiler(runtime, (60, 60)), images), expected, atol=2e-4)
