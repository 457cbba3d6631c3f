"""Batches of augmented patches. Only a crop leaves the store; everything else happens on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unetkit.config.augmentation import Augmentation, Warp, draw_flips, draw_intensity, draw_warp
from unetkit.preprocessing.preprocess import slice_with_neighbours
from unetkit.training.store import PreprocessedCase, PreprocessedCases

_EMPTY_DEVIATIONS = (2, 5)  # how far glass or air lies from the tissue's mean


@dataclass(frozen=True)
class Batch:
    images: Tensor
    targets: Tensor  # the planes of `Targets`, with no background
    valid: Tensor
    weights: Tensor | None
    flows: Tensor | None = None  # unit vectors, where the network learns them


@dataclass(frozen=True)
class Sampler:
    store: PreprocessedCases
    samples: Sequence[PreprocessedCase]
    patch: tuple[int, ...]
    batch: int
    foreground_share: float
    augmentation: Augmentation
    device: torch.device
    margin: tuple[int, ...]  # of the patch, which an unpadded network does not label
    origin_step: int = 1

    def draw(self, rng: np.random.Generator, size: int | None = None) -> Batch:
        """Return a batch, or `size` patches of one. Several threads may draw at once."""
        planes = torch.stack([self._draw_patch(rng) for _ in range(size or self.batch)])
        targets = self.store.targets
        channels = self.store.preprocessing.network_channels
        labelled = (
            slice(margin, size - margin) for margin, size in zip(self.margin, self.patch, strict=True)
        )
        labels = planes[(slice(None), slice(channels, None), *labelled)]
        ends = [targets.planes - targets.flow_planes, targets.planes, targets.planes + targets.valid_planes]
        fractions, flows, valid, weights = labels.tensor_split(ends, 1)
        return Batch(
            self._change_intensity(planes[:, :channels], rng),
            # Resampling mixed in zeros from outside the annotation; dividing takes them out again.
            (fractions / valid.clamp(min=1e-3)).clamp_(max=1),
            valid,
            weights if targets.weight_map else None,
            flows if targets.flow_planes else None,
        )

    def _draw_patch(self, rng: np.random.Generator) -> Tensor:
        planes, location = self._draw_location(rng)
        if len(location) > len(self.patch):
            planes, location = self._slice(planes, location[0]), location[1:]
        origin = self._draw_origin(location, np.array(planes.shape[1:]), rng)
        warp = draw_warp(self.augmentation, self._voxel_size, rng)
        patch = (
            self._warped(planes, origin, warp) if warp else self._crop(planes, origin, origin + self.patch)
        )
        flips = draw_flips(self.augmentation, rng)
        patch = patch.flip([axis + 1 for axis in flips]) if flips else patch
        if self.store.targets.flow_planes:
            self._turn_flows(patch, warp, flips)
        if self.augmentation.empty_share and rng.random() < self.augmentation.empty_share:
            self._empty_one_end(patch, rng)
        return patch

    def _draw_location(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a case's planes and a voxel in them. The class is drawn first, so a rare one is not rare."""
        if self._locations_by_class and rng.random() < self.foreground_share:
            holders = self._locations_by_class[rng.integers(len(self._locations_by_class))]
            case, locations = holders[rng.integers(len(holders))]
        else:
            case = self.samples[int(rng.integers(len(self.samples)))]
            locations = case.annotated_locations
        planes = case.planes
        if locations is None:
            return planes, rng.integers(planes.shape[1:])
        return planes, np.array(np.unravel_index(locations[rng.integers(len(locations))], planes.shape[1:]))

    def _empty_one_end(self, patch: Tensor, rng: np.random.Generator) -> None:
        """Show the edge of a tissue, which crops from inside it never do. The empty part is not annotated."""
        axis = int(rng.integers(len(self.patch)))
        size, length = self.patch[axis], int(rng.integers(self.patch[axis] // 3)) + 1
        end = patch.narrow(axis + 1, int(rng.choice([0, size - length])), length)
        channels = self.store.preprocessing.network_channels
        end[:channels], end[channels:] = float(rng.choice([-1, 1]) * rng.uniform(*_EMPTY_DEVIATIONS)), 0

    def _turn_flows(self, patch: Tensor, warp: Warp | None, flips: list[int]) -> None:
        """Turn the flows with the patch, because they are directions."""
        end = self.store.preprocessing.network_channels + self.store.targets.planes
        flows = patch[end - len(self.patch) : end]
        turn = np.linalg.inv(warp.matrix) if warp else np.eye(len(self.patch))
        turn /= abs(np.linalg.det(turn)) ** (1 / len(turn))
        turn[flips] *= -1
        flows.copy_(torch.tensordot(self._tensor(turn), flows, 1))

    def _draw_origin(self, location: np.ndarray, shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Place the patch around the location and inside the image, or around an image that is smaller."""
        labelled = np.array(self.patch) - 2 * np.array(self.margin)
        room = shape - labelled
        origin = location - labelled // 2 + rng.integers(-(labelled // 4), labelled // 4 + 1)
        origin = origin // self.origin_step * self.origin_step
        play = np.minimum(labelled, shape) // 16 if self.augmentation.warp_share else 0
        loose = rng.integers(np.minimum(room, 0) - play, play + 1)
        return np.where(room > 0, np.clip(origin, 0, np.maximum(room, 0)), loose) - self.margin

    def _slice(self, planes: np.ndarray, index: int) -> np.ndarray:
        settings = self.store.preprocessing
        images = slice_with_neighbours(planes[: settings.working_channels], index, settings.neighbour_slices)
        return np.concatenate([images, planes[settings.working_channels :, index]])

    def _crop(self, planes: np.ndarray, low: np.ndarray, high: np.ndarray) -> Tensor:
        """Return a box. What lies beyond the image is not annotated, or mirrored for an unpadded network."""
        start, stop = np.maximum(low, 0), np.minimum(high, planes.shape[1:])
        inside = planes[(slice(None), *map(slice, start, stop))]
        beyond = [(0, 0), *zip(start - low, high - stop, strict=True)]
        crop = np.pad(inside, beyond, "reflect" if any(self.margin) else "constant")
        return self._upload(crop).float()

    def _warped(self, planes: np.ndarray, origin: np.ndarray, warp: Warp) -> Tensor:
        half = (np.array(self.patch) - 1) / 2
        reach = np.abs(warp.matrix) @ half + 1
        if warp.displacements is not None:
            reach += 1.5 * np.abs(warp.displacements).max()
        centre = origin + half
        low, high = np.floor(centre - reach).astype(int), np.ceil(centre + reach).astype(int) + 1
        if not any(self.margin):  # grid_sample supplies the zeros
            shape = np.array(planes.shape[1:])
            low = np.clip(low, 0, shape - 1)
            high = np.clip(high, low + 1, shape)
        # grid_sample wants (x, y, z), running from −1 to 1 across the crop.
        unit = 2 / (high - low)
        matrix, shift = (warp.matrix * unit[:, None])[::-1], ((centre - low + 0.5) * unit - 1)[::-1]
        grid = torch.addmm(self._tensor(shift), self._offsets, self._tensor(matrix.T)).view(*self.patch, -1)
        if warp.displacements is not None:
            grid += self._dense((warp.displacements.T * unit).T[::-1])
        return _sample(self._crop(planes, low, high), grid)

    def _dense(self, displacements: np.ndarray) -> Tensor:
        mode = "bicubic" if len(self.patch) == 2 else "trilinear"
        field = F.interpolate(self._tensor(displacements)[None], self.patch, mode=mode, align_corners=True)
        return field[0].movedim(0, -1)

    def _change_intensity(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        settings = self.store.preprocessing
        gain, offset = (
            self._tensor(values.repeat(2 * settings.neighbour_slices + 1, axis=1)).view(
                *images.shape[:2], *[1] * len(self.patch)
            )
            for values in draw_intensity(self.augmentation, len(images), settings.working_channels, rng)
        )
        if self.augmentation.gamma:
            images = self._change_gamma(images, rng)
        images = torch.addcmul(offset, images, gain)
        if self.augmentation.noise:
            generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**62)))
            noise = torch.randn(images.shape, generator=generator, device=self.device)
            images.add_(noise, alpha=self.augmentation.noise * rng.random())
        return images

    def _change_gamma(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Bend each channel's range within its patch, and keep the ends of that range."""
        axes = tuple(range(2, images.ndim))
        low = images.amin(axes, keepdim=True)
        span = images.amax(axes, keepdim=True) - low + 1e-6
        powers = np.exp(self.augmentation.gamma * rng.uniform(-1, 1, (len(images), *[1] * (images.ndim - 1))))
        logarithms = (images - low).div_(span).clamp_(min=1e-6).log_()
        return torch.addcmul(low, logarithms.mul_(self._tensor(powers)).exp_(), span)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return self._upload(values.astype(np.float32, order="C"))

    def _upload(self, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(values)
        if self.device.type == "cuda":  # only from pinned memory does a copy not wait for the device
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    @cached_property
    def _locations_by_class(self) -> list[list[tuple[PreprocessedCase, np.ndarray | None]]]:
        """For each class that occurs, the cases that hold it, each with some of its voxels."""
        classes = sorted({index for case in self.samples for index in case.foreground_locations})
        return [
            [
                (case, case.foreground_locations[index])
                for case in self.samples
                if index in case.foreground_locations
            ]
            for index in classes
        ]

    @cached_property
    def _offsets(self) -> Tensor:
        axes = [torch.arange(size, device=self.device) - (size - 1) / 2 for size in self.patch]
        return torch.cartesian_prod(*axes)

    @cached_property
    def _voxel_size(self) -> np.ndarray:
        settings = self.store.preprocessing
        if settings.spacing_mm and settings.assumed_spacing_mm:
            sizes = [a or b for a, b in zip(settings.spacing_mm, settings.assumed_spacing_mm, strict=True)]
            return np.array(sizes[-len(self.patch) :])
        return np.ones(len(self.patch))


def _sample(crop: Tensor, grid: Tensor) -> Tensor:
    # The CPU kernel threads over the batch alone, so the grid goes in as a batch of its rows.
    rows = F.grid_sample(crop.expand(len(grid), *crop.shape), grid[:, None], align_corners=False)
    return rows.squeeze(2).transpose(0, 1)
