"""The length, width and tortuosity of vessels and other tubes, along their smoothed centrelines."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from unetkit.evaluation.measurement.groups import ranges
from unetkit.evaluation.measurement.objects import Objects
from unetkit.evaluation.measurement.skeleton import Path, distances_along, trace_skeleton
from unetkit.evaluation.measurement.thinning import thinned
from unetkit.metrics.overlap import ratio
from unetkit.metrics.voxels import indices_of

SMOOTHING_PX = 2.0
Columns = dict[str, np.ndarray]


class _Segment(NamedTuple):
    length: float
    chord: float
    width: float
    free_ends: int


def vessel_columns(objects: Objects, annotated_voxels: float) -> tuple[Columns, Columns]:
    """Return the columns of the table of segments, and those of the class as a whole.

    Densities refer to `annotated_voxels`, which is the size of the field of view.
    """
    grid, unit = objects.grid, objects.grid.units.length
    vessels = _Vessels(objects)
    paths = vessels.skeleton.paths
    length, chord, width, free_ends = np.reshape([vessels.segment(path) for path in paths], (-1, 4)).T
    tortuosity, is_open = np.maximum(ratio(length, chord), 1), chord > 0
    each = {
        "segment": np.arange(1, len(paths) + 1),
        f"length_{unit}": length,
        f"chord_{unit}": chord,
        f"width_{unit}": width,
        "tortuosity": tortuosity,
        "free_ends": free_ends.astype(int),
        **grid.index_columns("start_{}_px", vessels.indices[[path[0] for path in paths]]),
        **grid.index_columns("end_{}_px", vessels.indices[[path[-1] for path in paths]]),
    }
    per = unit if grid.dims == 2 else grid.units.area
    whole = {
        f"length_{unit}": length.sum(),
        f"width_{unit}": ratio(length @ width, length.sum()),
        "tortuosity": ratio(length[is_open] @ tortuosity[is_open], length[is_open].sum()),
        "vessel_density": ratio(objects.amounts.sum(), annotated_voxels),
        f"length_density_per_{per}": ratio(length.sum(), annotated_voxels * grid.voxel),
        "branch_points": np.array(len(set(vessels.skeleton.branch_points.values()))),
        "end_points": free_ends.sum().astype(int),
        "segments": np.array(len(paths)),
    }
    return each, whole


class _Vessels:
    """The skeleton of a class. Each voxel of the mask belongs to the nearest voxel of a path."""

    def __init__(self, objects: Objects) -> None:
        grid, corner = objects.grid, np.array([side.start for side in objects.box])
        self.dims, self.steps = grid.dims, grid.steps
        self.finest, self.coarsest = min(grid.units.spacing), max(grid.units.spacing)
        mask = np.zeros([side.stop - side.start for side in objects.box], bool)
        mask.ravel()[objects.positions_in_box] = True
        self.indices = thinned(mask) + corner
        self.points = grid.coordinates(self.indices)
        padded = np.pad(mask, 1)
        outside = indices_of(ndimage.binary_dilation(padded) ^ padded) + corner - 1
        self.background = KDTree(grid.coordinates(outside))
        self.radii = self.background.query(self.points)[0] - self.finest / 2
        self.skeleton = trace_skeleton(self.indices, self.points, self.radii, self.finest)

        branching, numbers = (
            np.array(list(each), int)
            for each in (self.skeleton.branch_points, self.skeleton.branch_points.values())
        )
        sums = [np.bincount(numbers, values) for values in self.points[branching].T]
        self.branch_centres = np.column_stack(sums) / np.bincount(numbers)[:, None]

        # Specks without a path keep their own voxels, so that they widen no vessel.
        voxels = indices_of(mask) + corner
        owners = KDTree(self.points).query(grid.coordinates(voxels))[1] if len(voxels) else np.zeros(0, int)
        owners = self._nearest_on_a_path()[owners]
        voxels = voxels[np.argsort(owners, kind="stable")]
        self.voxels, self.volumes = grid.coordinates(voxels), grid.thickness(voxels) * grid.voxel
        self.is_at_edge = ((voxels == 0) | (voxels == np.subtract(grid.shape, 1))).any(axis=1)
        self.counts = np.bincount(owners, minlength=len(self.points))
        self.firsts = np.cumsum(self.counts) - self.counts

    def segment(self, path: Path) -> _Segment:
        """Measure one path of the skeleton."""
        voxels, branch_points = np.array(path), self.skeleton.branch_points
        first, last = (branch_points.get(end, -1 - end) for end in (path[0], path[-1]))
        is_loop, cross_section = first == last, self._cross_section(voxels)
        width = cross_section if self.dims == 2 else 2 * math.sqrt(cross_section / math.pi)
        line = self.points[voxels]
        for number in (last, first):  # each pass corrects the last end, and then turns the line round
            if number >= 0:
                line[-1] = self.branch_centres[number]
            elif not is_loop:
                line = self._with_true_tip(line, voxels, cross_section, width / 2)
            line, voxels = line[::-1], voxels[::-1]
        length = distances_along(self._smoothed(line))[-1]
        chord = 0.0 if is_loop else float(np.linalg.norm(line[-1] - line[0]))
        return _Segment(length, chord, width, 0 if is_loop else (first < 0) + (last < 0))

    def _nearest_on_a_path(self) -> np.ndarray:
        """Hand the voxels of removed spurs to the path beside them."""
        nearest = np.arange(len(self.points))
        if self.skeleton.paths:
            kept = np.unique(np.concatenate(self.skeleton.paths))
            distances, found = KDTree(self.points[kept]).query(self.points)
            is_beside = distances <= 2 * self.radii[kept[found]]
            nearest[is_beside] = kept[found[is_beside]]
        return nearest

    def _smoothed(self, line: np.ndarray) -> np.ndarray:
        """Return evenly spaced points along a line with the same ends, but without the pixels' steps."""
        along = distances_along(line)
        even = np.linspace(0, along[-1], math.ceil(along[-1] / self.finest) + 1)
        points = np.column_stack([np.interp(even, along, values) for values in line.T])
        sigma = SMOOTHING_PX * self.coarsest / self.finest
        margin = math.ceil(8 * sigma)
        points = np.pad(points, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
        once = ndimage.gaussian_filter1d(points, sigma, axis=0)
        # A Gaussian alone would shrink every curve, so what it removed is smoothed and added again.
        return (once + ndimage.gaussian_filter1d(points - once, sigma, axis=0))[margin:-margin]

    def _cross_section(self, path: np.ndarray) -> float:
        """Return the mask's size for each unit of length, away from the path's ends if possible."""
        along = distances_along(self.points[path])
        margins = 2 * np.maximum(self.radii[path[[0, -1]]], np.median(self.radii[path])) + self.finest
        (core,) = np.nonzero((along > margins[0]) & (along < along[-1] - margins[1]))
        if len(core) < 4:
            radius = float(np.median(self._centred_radii(path)))
            return 2 * radius if self.dims == 2 else math.pi * radius**2
        smooth = distances_along(self._smoothed(self.points[path]))
        limits = (along[[core[0] - 1, core[-1]]] + along[[core[0], core[-1] + 1]]) / 2
        begin, end = np.interp(limits, np.linspace(0, along[-1], len(smooth)), smooth)
        return float(self.volumes[self._owned(path[core])].sum() / (end - begin))

    def _centred_radii(self, path: np.ndarray) -> np.ndarray:
        """Return the radii along a path. The middle of a vessel of even width lies between two voxels."""
        points, distances = self.points[path], []
        for _ in range(self.dims):
            distance, nearest = self.background.query(points)
            away = (points - self.background.data[nearest]) / np.maximum(distance, self.finest / 2)[:, None]
            points = points + away * self.finest / 2
            distances.append(distance)
        return np.max(distances, axis=0) - self.finest / 2

    def _with_true_tip(
        self, line: np.ndarray, path: np.ndarray, cross_section: float, radius: float
    ) -> np.ndarray:
        """Move the last end of a line to the centre of a round tip, or to the edge of a flat one.

        Thinning ends both kinds about a radius early, and may bend towards a corner.
        """
        from_tip = distances_along(line[::-1])[::-1]
        cut, baseline = 1.5 * radius + self.coarsest, max(2 * radius, 4 * self.coarsest)
        if from_tip[0] < cut + baseline:
            return line
        kept = line[from_tip >= cut]
        smooth = self._smoothed(kept)
        direction = smooth[-1] - smooth[max(len(smooth) - 1 - round(baseline / self.finest), 0)]
        if not (norm := np.linalg.norm(direction)):
            return line
        direction /= norm
        owned = self._owned(path[len(path) - np.count_nonzero(from_tip < 2 * cut) :])
        beyond, pixel = (self.voxels[owned] - kept[-1]) @ direction, np.linalg.norm(self.steps @ direction)
        reach = beyond.max(initial=0) + 0.4 * pixel
        filled = self.volumes[owned] @ np.clip(beyond / pixel + 0.5, 0, 1) / cross_section
        if len(owned) and self.is_at_edge[owned[beyond.argmax()]]:  # a slanted cut is no round cap
            return np.vstack([kept, kept[-1] + filled * direction])
        # A round cap lacks this fraction of the tube that would reach as far.
        lacking = 1 - math.pi / 4 if self.dims == 2 else 1 / 3
        cap = np.clip((reach - filled) / lacking, 0, radius)
        tip = kept[-1] + max(reach - cap, 0) * direction
        # A vessel may bend, so the tip moves sideways to the middle of the voxels around it.
        if (is_near := beyond > reach - cap - radius - pixel / 2).any():
            shift = self.voxels[owned[is_near]].mean(axis=0) - tip
            tip += shift - (shift @ direction) * direction
        return np.vstack([kept, tip])

    def _owned(self, path: np.ndarray) -> np.ndarray:
        return ranges(self.firsts[path], self.counts[path])
