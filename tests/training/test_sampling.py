import numpy as np
import pytest
import samples
import torch

from unetkit import DataSource
from unetkit.config.augmentation import Augmentation, draw_warp
from unetkit.dataset.loading import load_dataset
from unetkit.preprocessing.normalisation import Window
from unetkit.preprocessing.preprocess import Preprocessing
from unetkit.preprocessing.targets import Targets
from unetkit.training.sampling import Sampler
from unetkit.training.store import PreprocessedCases
from unetkit.util.spill_cache import SpillCache

WILD = Augmentation(
    flip_axes=(0, 1), warp_share=0.7, rotation_degrees=180, zoom=0.3, stretch=0.1, elastic_px=3
)


def sampler(source, cache, patch, augmentation=WILD, memory=2**30, foreground=0.3, margin=0, high=255):
    found = load_dataset(source)
    window = Window(low=0, high=high, mean=0, std=high)
    store = PreprocessedCases(
        Preprocessing(image_dims=found.spatial_dims, normalisation=(window,)),
        Targets(found.scheme),
        SpillCache(cache, memory),
    )
    store.fill(found, ["axial"])
    cpu = torch.device("cpu")
    return Sampler(
        store, store.samples(found.cases), patch, 16, foreground, augmentation, cpu, (margin,) * len(patch)
    )


@pytest.fixture(scope="module")
def self_portraits(tmp_path_factory):
    """Each image is its own mask, so any slip between the two shows."""
    folder = tmp_path_factory.mktemp("self")
    for number in range(3):
        mask = (samples.discs(np.random.default_rng(number), count=1)[1] > 0).astype(np.uint8) * 255
        for name in ("images", "masks"):
            samples.save(folder / name / f"{number}.png", mask)
    return DataSource(path=folder)


@pytest.mark.parametrize(("patch", "margin"), [((24, 24), 0), ((80, 40), 0), ((100, 100), 30)])
def test_labels_move_with_the_image(self_portraits, tmp_path, patch, margin):
    batch = sampler(self_portraits, tmp_path, patch, margin=margin).draw(np.random.default_rng(0))
    images = batch.images[..., margin : patch[0] - margin, margin : patch[1] - margin]
    assert batch.targets.sum() > 100
    torch.testing.assert_close(batch.targets * batch.valid, images, atol=2e-3, rtol=0)


def test_an_identity_warp_is_the_plain_crop(scans, tmp_path):
    drawn = sampler(DataSource(path=scans), tmp_path, (8, 12, 16))
    planes, origin = drawn.samples[0].planes, np.array([-2, 5, 20])
    warp = draw_warp(Augmentation(warp_share=1), np.ones(3), np.random.default_rng(0))
    expected = drawn._crop(planes, origin, origin + drawn.patch)
    torch.testing.assert_close(drawn._warped(planes, origin, warp), expected, atol=1e-4, rtol=0)


def test_foreground_patches_hold_foreground(self_portraits, tmp_path):
    def share(foreground):
        drawn = sampler(self_portraits, tmp_path, (8, 8), Augmentation(), foreground=foreground)
        return (drawn.draw(np.random.default_rng(0)).targets.flatten(1).amax(1) > 0).float().mean()

    assert share(1) == 1
    assert share(0) < 0.5


def test_the_disk_cache_gives_the_same_batches(pictures, tmp_path):
    in_memory, on_disk = (
        sampler(DataSource(path=pictures), tmp_path, (24, 24), memory=m) for m in (2**30, 0)
    )
    assert len(list(tmp_path.glob("*.npy"))) == 8
    assert torch.equal(*(each.draw(np.random.default_rng(1)).images for each in (in_memory, on_disk)))


def test_a_turn_keeps_lengths_in_mm():
    size = np.array([2.5, 1, 1])
    warp = draw_warp(Augmentation(warp_share=1, rotation_degrees=40), size, np.random.default_rng(0))
    np.testing.assert_allclose(np.linalg.norm(warp.matrix * size[:, None], axis=0), size)


def test_an_image_far_smaller_than_the_patch_is_sampled(tmp_path):
    for name in ("images", "masks"):
        samples.save(tmp_path / "data" / name / "a.png", np.array([[0, 255, 255], [0, 0, 255]], np.uint8))
    source = DataSource(images=str(tmp_path / "data" / "images"), labels=str(tmp_path / "data" / "masks"))
    drawn = sampler(source, tmp_path, (96, 96))
    assert all(drawn.draw(np.random.default_rng(seed)).valid.sum() > 16 for seed in range(10))


def test_flows_turn_with_the_patch(tmp_path):
    disc = np.hypot(*(np.indices((48, 48)) - 24)) < 9
    samples.save(tmp_path / "images" / "a.png", disc * np.uint8(255))
    samples.save(tmp_path / "masks" / "a.png", disc * np.uint8(1))
    found = load_dataset(DataSource(path=tmp_path, label_kind="instances"))
    settings = Preprocessing(image_dims=2, normalisation=(Window(low=0, high=255, mean=0, std=255),))
    store = PreprocessedCases(settings, Targets(found.scheme, "flow"), SpillCache(tmp_path, 2**30))
    store.fill(found, ["axial"])
    drawn = Sampler(store, store.samples(found.cases), (64, 64), 16, 1, WILD, torch.device("cpu"), (0, 0))
    batch = drawn.draw(np.random.default_rng(0))
    for inside, flows in zip(batch.targets[:, 0].numpy() > 0.9, batch.flows.numpy(), strict=True):
        points = np.argwhere(inside)
        inwards = points.mean(axis=0) - points
        cosines = (flows[:, inside].T * inwards).sum(axis=1) / np.linalg.norm(inwards, axis=1).clip(1)
        assert cosines.mean() > 0.75


def test_an_empty_end_is_flat_and_not_annotated(self_portraits, tmp_path):
    batch = sampler(self_portraits, tmp_path, (24, 24), Augmentation(empty_share=1)).draw(
        np.random.default_rng(0)
    )
    is_empty = batch.images.abs() >= 2
    assert is_empty.flatten(1).any(1).all()
    assert torch.equal(batch.valid == 0, is_empty)
