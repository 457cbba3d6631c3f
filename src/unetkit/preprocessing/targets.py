"""What the network is asked to output, and how much each pixel counts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from unetkit.geometry.resample import resize, resize_nearest
from unetkit.labels.scheme import IGNORE, Annotation, LabelScheme
from unetkit.preprocessing.flows import flows
from unetkit.preprocessing.preprocess import WorkingView
from unetkit.settings import Settings

Separation = Literal["core", "flow", "gap"]
"""How touching objects are told apart: by their cores, by flows as well as cores, or by a background line."""

_CORE_DEPTH_FRACTION = 0.4
_CORE_MAX_DEPTH = 2


class WeightMap(Settings):
    """Ronneberger's weights: balanced classes, plus a term for narrow gaps between objects."""

    border_weight: NonNegativeFloat = 10.0
    border_sigma_px: PositiveFloat = 5.0
    balance_classes: bool = True


@dataclass(frozen=True)
class Targets:
    scheme: LabelScheme
    separation: Separation | None = None
    weight_map: WeightMap | None = None
    class_shares: tuple[float, ...] = ()  # of the training voxels, background first
    dims: int = 2  # of the images

    @property
    def has_cores(self) -> bool:
        return self.separation in ("core", "flow")

    @property
    def flow_planes(self) -> int:
        """The last planes hold flows, one for each axis. A network gives a flow f as (1 + f) / 2."""
        return self.dims * (self.separation == "flow")

    @property
    def planes(self) -> int:
        """The number of outputs, without a softmax's background."""
        return len(self.plane_names)

    @property
    def first_object_plane(self) -> int:
        """The plane of the objects' foreground, which any cores and flows follow. Types come before it."""
        return len(self.scheme.names) * self.scheme.label_kind.has_types

    @property
    def plane_names(self) -> list[str]:
        flow_names = [f"flow_{axis}" for axis in "zyx"[3 - self.flow_planes :]]
        objects = ["any object"] * self.scheme.label_kind.has_types
        return [*self.scheme.names, *objects, *["core"] * self.has_cores, *flow_names]

    @property
    def independent(self) -> bool:
        """Whether planes may overlap, so that each needs its own sigmoid."""
        return self.scheme.label_kind.has_planes or self.scheme.label_kind.has_types or self.has_cores

    @property
    def valid_planes(self) -> int:
        return self.planes if self.scheme.label_kind.has_planes else 1

    @property
    def out_channels(self) -> int:
        return self.planes if self.independent or self.planes == 1 else self.planes + 1

    def make(self, annotation: Annotation, view: WorkingView) -> list[np.ndarray]:
        """Return the planes on the working grid: the targets, which voxels are annotated, and any weights.

        Targets are fractions of a voxel, so a coarse grid still tells where in a voxel the border lies.
        """
        classes = view.turn(annotation.classes)
        if self.scheme.label_kind.has_planes:
            masks = (plane == 1 for plane in classes)
        else:
            masks = (classes[0] == index + 1 for index in range(len(self.scheme.names)))
        targets = [_fraction(mask, view.shape) for mask in masks]
        valid = [_fraction(plane != IGNORE, view.shape) for plane in classes]
        if self.scheme.label_kind.has_types:
            targets.append(np.sum(targets, axis=0))
        if not (self.separation or self.weight_map):
            return targets + valid
        objects = _objects(annotation, view, targets)
        if self.has_cores:
            depth = _depth(objects)
            targets.append(_cores(objects, depth) * valid[0])
            if self.flow_planes:
                targets.extend(flows(objects, depth) * valid[0])
        elif self.separation == "gap":
            objects = with_gaps(objects)
            targets[-1] = (objects > 0) * valid[0]
        return (
            targets + valid + ([self._weights(self.weight_map, targets, objects)] if self.weight_map else [])
        )

    def _weights(self, settings: WeightMap, targets: list[np.ndarray], objects: np.ndarray) -> np.ndarray:
        weights = settings.border_weight * border_term(objects, settings.border_sigma_px)
        if not settings.balance_classes:
            return weights + 1
        background, *classes = (
            1 / (len(self.class_shares) * max(share, 1e-4)) for share in self.class_shares
        )
        return (
            weights + background + sum((w - background) * t for w, t in zip(classes, targets, strict=False))
        )


def _fraction(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if mask.all() or not mask.any():
        return np.broadcast_to(np.float32(mask.flat[0]), shape)
    return resize(mask, shape)


def _objects(annotation: Annotation, view: WorkingView, targets: list[np.ndarray]) -> np.ndarray:
    from scipy import ndimage

    if annotation.instances is None:
        return ndimage.label(sum(targets) > 0.5)[0]
    return resize_nearest(view.turn(annotation.instances)[0], view.shape)


def _neighbour_pairs(dims: int) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    whole = (slice(None),) * dims
    return [((*whole[:axis], slice(None, -1)), (*whole[:axis], slice(1, None))) for axis in range(dims)]


def with_gaps(objects: np.ndarray) -> np.ndarray:
    """Draw a one-pixel background line wherever two objects touch."""
    result = objects.copy()
    for here, following in _neighbour_pairs(objects.ndim):
        result[here][(objects[here] != objects[following]) & (objects[following] > 0)] = 0
    return result


def _depth(objects: np.ndarray) -> np.ndarray:
    """Return each voxel's distance from the outermost voxels of its object."""
    from scipy import ndimage

    inside = objects > 0
    for here, following in _neighbour_pairs(objects.ndim):
        same = objects[here] == objects[following]
        inside[here] &= same
        inside[following] &= same
    return inside.astype(np.int32) if inside.all() else ndimage.distance_transform_cdt(inside, "taxicab")


def cores(objects: np.ndarray) -> np.ndarray:
    """Return each object without its rim. The rim thins with the object, so every object keeps a core."""
    return _cores(objects, _depth(objects))


def _cores(objects: np.ndarray, depth: np.ndarray) -> np.ndarray:
    foreground = objects > 0
    owners = objects[foreground]
    deepest = np.zeros(int(objects.max()) + 1, depth.dtype)
    np.maximum.at(deepest, owners, depth[foreground])
    rim = np.minimum(np.ceil(_CORE_DEPTH_FRACTION * deepest), _CORE_MAX_DEPTH + 1)
    foreground[foreground] = depth[foreground] >= rim[owners]
    return foreground


def border_term(objects: np.ndarray, sigma_px: float) -> np.ndarray:
    """Return exp(−(d1 + d2)² / 2σ²) on the background, for the distances to the two nearest objects.

    Distances are taken in a box around each object, since the term is below 4e-6 further out.
    """
    from scipy import ndimage

    reach = int(np.ceil(5 * sigma_px))
    nearest = np.full(objects.shape, np.inf, np.float32)
    second = nearest.copy()
    for label, tight in enumerate(ndimage.find_objects(objects), start=1):
        if tight is not None:
            box = tuple(slice(max(side.start - reach, 0), side.stop + reach) for side in tight)
            distance = ndimage.distance_transform_edt(objects[box] != label)
            second[box] = np.minimum(second[box], np.maximum(nearest[box], distance))
            nearest[box] = np.minimum(nearest[box], distance)
    return np.exp(-np.square(nearest + second) / (2 * sigma_px**2)) * (objects == 0)
