"""From an image to class probabilities on its working grid: planes, slices, flips and ensembles."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from unetkit.data.preprocess import Plane, Preprocessing, View, preprocess, slice_with_neighbours
from unetkit.data.resample import resize
from unetkit.errors import UnetkitError
from unetkit.inference.model_file import Card
from unetkit.inference.tiling import Runtime, Tiler
from unetkit.io import Image


class Predictor:
    def __init__(self, card: Card, runtimes: Sequence[Runtime], tta: bool = False) -> None:
        self.card = card
        self._tilers = [Tiler(runtime, card.patch, card.prediction.window_step) for runtime in runtimes]
        axes = [axis + 2 for axis in card.flip_axes] if tta else []
        self._flips = [flip for count in range(len(axes) + 1) for flip in combinations(axes, count)]

    def scores(self, image: Image) -> np.ndarray:
        """Probabilities of the foreground planes, as (planes, *canonical axes of the working grid)."""
        weights = {plane: weight for plane, weight in self.card.prediction.planes.items() if weight}
        return fuse({plane: self.plane_scores(image, plane) for plane in weights}, weights)

    def plane_scores(self, image: Image, plane: Plane) -> np.ndarray:
        self._check(image)
        settings = self.card.preprocessing
        view = View.of(image, settings, plane)
        channels = preprocess(view, settings)
        if self.card.network.spatial_dims == image.spatial_dims:
            scores = self._run(channels[None])[0]
        else:
            scores = np.empty((self.card.targets.planes, *view.shape), np.float32)
            for indices, batch in self._slice_batches(channels, settings):
                scores[:, indices] = self._run(batch).swapaxes(0, 1)
        return resize(view.turn_back(scores), View.of(image, settings).shape)

    def _slice_batches(
        self, volume: np.ndarray, settings: Preprocessing
    ) -> Iterator[tuple[slice, np.ndarray]]:
        size, depth = self._tilers[0].batch_size(volume.shape[2:]), volume.shape[1]
        for first in range(0, depth, size):
            indices = range(first, min(first + size, depth))
            batch = np.stack([slice_with_neighbours(volume, i, settings.neighbour_slices) for i in indices])
            yield slice(indices.start, indices.stop), batch

    def _run(self, images: np.ndarray) -> np.ndarray:
        passes = (
            np.flip(tiler(np.ascontiguousarray(np.flip(images, flip))), flip)
            for tiler in self._tilers
            for flip in self._flips
        )
        total = next(passes)
        for scores in passes:
            total += scores
        if (count := len(self._tilers) * len(self._flips)) > 1:
            total /= count
        return total

    def _check(self, image: Image) -> None:
        multi_plane = set(self.card.prediction.planes) != {"axial"}
        if image.spatial_dims > self.card.preprocessing.image_dims:
            raise UnetkitError(
                "this is a volume, but the model was trained on 2D pictures. "
                "Train a model on volumes, or save the slices as pictures."
            )
        if image.spatial_dims < self.card.preprocessing.image_dims:
            kind = "fuses planes through a volume" if multi_plane else "was trained on volumes"
            raise UnetkitError(f"this is a 2D picture, but the model {kind}. Give it the whole volume.")
        if self.card.files_per_case > 1 and image.channels != self.card.preprocessing.channels:
            raise UnetkitError(
                f"the case has {image.channels} channel(s), but the model takes "
                f"{self.card.preprocessing.channels}, from {self.card.files_per_case} files. Add the rest."
            )
        if multi_plane and image.affine is None:
            raise UnetkitError(
                "the volume states no orientation, so its axial and coronal planes cannot be found. "
                "Give the original DICOM or NIfTI file, or an Image with an affine."
            )


def fuse(scores: Mapping[Plane, np.ndarray], weights: Mapping[Plane, float]) -> np.ndarray:
    """The weighted mean of the planes' probabilities."""
    if len(weights) == 1:
        return scores[next(iter(weights))]
    total = sum(weights.values())
    first, *others = (scores[plane] * np.float32(weight / total) for plane, weight in weights.items())
    return sum(others, start=first)
