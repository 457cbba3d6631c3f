"""From an image to class probabilities on its working grid: planes, slices, flips and folds."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from unetkit.config.model_metadata import ModelMetadata
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.boxes import Box, Crop, Shape, extent, flipped, grown, whole
from unetkit.geometry.image import Image
from unetkit.geometry.raster import Raster
from unetkit.geometry.resample import Resizing
from unetkit.inference.tiling import Tiler
from unetkit.preprocessing.preprocess import PLANE_AXES, Channels, Plane, WorkingView, slice_with_neighbours
from unetkit.runtime.interface import Runtime

RUNTIME_BYTES = 2**30
"""Runtimes are always opened with this much memory, and each call then gets a fraction of it."""
_USUAL_CALL_BYTES = 0.75 * 2**30  # decides between halo tiles and blended windows; a long CT fits beside it


def voxel_bytes(card: ModelMetadata, runtime: Runtime) -> float:
    """Return the bytes that a call takes for each voxel: the network's maps, its input and its outputs."""
    # The input is held twice as float32. An output is held as logits, as probabilities, flipped and blended.
    copies = 2 * card.network.in_channels + 4 * card.network.out_channels
    return RUNTIME_BYTES / runtime.max_voxels + 4 * copies


class Predictor:
    """One model with its networks open. It averages their scores over folds, flips and planes."""

    def __init__(self, card: ModelMetadata, runtimes: Sequence[Runtime], tta: bool = False) -> None:
        self.card = card
        self.planes = {plane: weight for plane, weight in card.prediction.planes.items() if weight}
        self.tilers = [
            Tiler(each, card.patch, card.prediction.window_step, _USUAL_CALL_BYTES / voxel_bytes(card, each))
            for each in runtimes
        ]
        axes = card.flip_axes if tta else ()
        self.flips = [flip for count in range(len(axes) + 1) for flip in combinations(axes, count)]
        self._in_use = threading.Lock()  # a network takes every core; other threads read and write meanwhile

    def scores(self, image: Image) -> np.ndarray:
        """Return the probabilities of the foreground planes, as (planes, *canonical working grid)."""
        return fuse({plane: self.plane_scores(image, plane) for plane in self.planes}, self.planes)

    def plane_scores(self, image: Image, plane: Plane) -> np.ndarray:
        """Return the scores that one anatomical plane gives alone."""
        self.check(image)
        grid = self.grid(image)
        return self.part(self.channels(image, Raster.of(image), plane), grid, whole(grid))

    def grid(self, image: Image, plane: Plane = "axial") -> Shape:
        """Return the shape of the working grid on which the network sees the image."""
        return WorkingView.of(image, self.card.preprocessing, plane).shape

    def channels(self, image: Image, raster: Raster, plane: Plane) -> Channels:
        """Return what the network sees of the image along one anatomical plane."""
        if self.card.files_per_case > 1 and image.channels != self.card.preprocessing.channels:
            names = f" ({', '.join(self.card.channel_names)})" if self.card.channel_names else ""
            finding = (
                f"the case has {image.channels} channel(s), but the model takes "
                f"{self.card.preprocessing.channels}{names}, from {self.card.files_per_case} files."
            )
            raise UnetkitError(Finding("channel_count", finding, "Give it one file for each channel."))
        return Channels(raster, self.card.preprocessing, plane, self.grid(image, plane))

    def part(self, channels: Channels, grid: Shape, box: Box, call_fraction: float = 1.0) -> np.ndarray:
        """Return the scores of one box of a canonical grid.

        For less than the whole grid, `channels` must have been `measured`. The network's calls take at most
        `call_fraction` of `RUNTIME_BYTES`.
        """
        order = PLANE_AXES[channels.plane][: len(grid)]
        back = np.argsort(order).tolist()
        resizing = Resizing(tuple(channels.shape[axis] for axis in back), grid, box)
        wanted = tuple(resizing.source[axis] for axis in order)
        seen = grown(wanted, self.context(channels.shape), channels.shape)
        values = Crop(channels[seen] if channels.scalings else channels.whole(), seen, channels.shape)
        tilers = [
            replace(tiler, max_voxels=call_fraction * tiler.runtime.max_voxels) for tiler in self.tilers
        ]
        if self.card.network.spatial_dims == len(grid):
            scores = self._run(tilers, replace(values, array=values.array[None]), wanted)[0]
        else:
            scores = self._slice_scores(tilers, values, wanted)
        return resizing(scores.transpose(0, *(axis + 1 for axis in back)))

    def context(self, shape: Shape) -> Shape:
        """Return for each axis how far beyond a box the network looks."""
        dims = self.card.network.spatial_dims
        through = (self.card.preprocessing.neighbour_slices,) * (len(shape) - dims)
        return through + self.tilers[0].context(shape[-dims:])

    def check(self, image: Image) -> None:
        """Raise an error if the model cannot take an image of these dimensions or this geometry."""
        multi_plane = set(self.card.prediction.planes) != {"axial"}
        if image.spatial_dims > self.card.preprocessing.image_dims:
            finding = "this is a volume, but the model was trained on 2D pictures."
            remedy = "Train a model on volumes, or save the slices as pictures."
            raise UnetkitError(Finding("wrong_dimensions", finding, remedy))
        if image.spatial_dims < self.card.preprocessing.image_dims:
            kind = "fuses planes through a volume" if multi_plane else "was trained on volumes"
            finding = f"this is a 2D picture, but the model {kind}."
            raise UnetkitError(Finding("wrong_dimensions", finding, "Give it the whole volume."))
        if multi_plane and image.affine is None:
            finding = "the volume states no orientation, so its axial and coronal planes cannot be found."
            remedy = "Give the original DICOM or NIfTI file, or an Image with an affine."
            raise UnetkitError(Finding("no_orientation", finding, remedy))

    def _slice_scores(self, tilers: list[Tiler], volume: Crop, box: Box) -> np.ndarray:
        scores = np.empty((self.card.targets.planes, *extent(box)), np.float32)
        size, neighbours = (
            tilers[0].batch_size(extent(volume.box)[1:]),
            self.card.preprocessing.neighbour_slices,
        )
        depth, origin = scores.shape[1], box[0].start - volume.box[0].start
        for first in range(0, depth, size):
            indices = range(origin + first, origin + min(first + size, depth))
            batch = np.stack([slice_with_neighbours(volume.array, index, neighbours) for index in indices])
            slices = Crop(batch, volume.box[1:], volume.shape[1:])
            scores[:, first : first + size] = self._run(tilers, slices, box[1:]).swapaxes(0, 1)
        return scores

    def _run(self, tilers: list[Tiler], images: Crop, box: Box) -> np.ndarray:
        def one_pass(tiler: Tiler, flip: tuple[int, ...]) -> np.ndarray:
            with self._in_use:
                scores = tiler.part(images.flipped(flip), flipped(box, flip, images.shape))
            for axis in flip if self.card.targets.flow_planes else ():  # a mirror reverses its axis's flow
                flow = scores[:, axis - len(box)]
                np.subtract(1, flow, out=flow)
            return np.flip(scores, tuple(axis + 2 for axis in flip))

        passes = [(tiler, flip) for tiler in tilers for flip in self.flips]
        return weighted_mean((one_pass(*each) for each in passes), [1.0] * len(passes))


def weighted_mean(scores: Iterable[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """Return the weighted mean of the scores. It overwrites them, and holds only two at a time."""
    remaining = iter(scores)
    total = next(remaining)
    if len(weights) > 1:
        for weight in weights[1:]:
            each = next(remaining)
            if weight != weights[0]:
                each *= weight / weights[0]
            total += each
            del each
        total *= weights[0] / sum(weights)
    return total


def fuse(scores: Mapping[Plane, np.ndarray], weights: Mapping[Plane, float]) -> np.ndarray:
    """Return the weighted mean of the anatomical planes' probabilities."""
    used = {plane: weight for plane, weight in weights.items() if weight}
    return weighted_mean((np.array(scores[plane], copy=len(used) > 1) for plane in used), list(used.values()))
