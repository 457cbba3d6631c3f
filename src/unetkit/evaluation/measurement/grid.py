"""The axis order, the units and the physical coordinates in which objects are measured."""

import math
from dataclasses import replace

import numpy as np

from unetkit.geometry import spacing
from unetkit.geometry.image import Image
from unetkit.metrics.units import units_of


class MeasuringGrid:
    """An image's grid with its axes reordered, so that the first axis of a volume counts axial slices.

    All indices that its methods take are (points, axes) arrays in that order, and may be fractions.
    """

    def __init__(self, image: Image) -> None:
        self.image, self.dims = image, image.spatial_dims
        self.order = _axis_order(image)
        self.shape = tuple(image.spatial_shape[axis] for axis in self.order)
        upright = spacing.upright_spacing(image)
        self.units = units_of(upright and [upright[axis] for axis in self.order], self.dims).natural()
        """Lengths are in mm, in micrometres for a microscope, or in pixels without a spacing."""
        self.scale = 1000.0 if self.units.length == "um" else 1.0
        self.voxel = math.prod(self.units.spacing)
        """The area or volume of a voxel, in powers of the unit of lengths."""
        corners = self.in_file_order(np.eye(self.dims + 1, self.dims, -1))
        origin, *ends = spacing.positions(replace(image, source=None), corners) * self.scale
        edges = np.subtract(ends, origin)
        self.steps = np.linalg.cholesky(edges @ edges.T)
        """Each row is the step along one axis in orthogonal coordinates. A tilt is part of it."""
        self.depths = spacing.slice_depths(image)
        self.slice_axis = self.order.index(image.axes.index("z")) if self.dims == 3 else None

    def reordered(self, array: np.ndarray) -> np.ndarray:
        """Return a view of an array on the image's grid, with its axes in this order."""
        return array.transpose(*self.order, *range(self.dims, array.ndim))

    def in_file_order(self, indices: np.ndarray) -> np.ndarray:
        return indices[:, np.argsort(self.order)]

    def coordinates(self, indices: np.ndarray) -> np.ndarray:
        """Return orthogonal coordinates in the unit of lengths, in which slices have their true gaps."""
        if self.depths is not None:
            indices, slices = indices.astype(float), np.arange(len(self.depths))
            indices[:, self.slice_axis] += np.interp(
                indices[:, self.slice_axis], slices, self.depths - slices
            )
        return indices @ self.steps

    def thickness(self, indices: np.ndarray) -> np.ndarray:
        """Return the volume of each of these voxels, divided by the mean volume of a voxel."""
        if self.depths is None:
            return np.ones(len(indices))
        return np.gradient(self.depths)[indices[:, self.slice_axis].astype(int)]

    def index_columns(self, pattern: str, indices: np.ndarray) -> dict[str, np.ndarray]:
        """Return a column for each of x, y and z, named by a pattern such as "centroid_{}_px"."""
        letters = [self.image.axes[axis] for axis in self.order]
        return {pattern.format(letter): indices[:, letters.index(letter)] for letter in sorted(letters)}


def _axis_order(image: Image) -> list[int]:
    """Put the axis from feet to head first. The slices' axis is never last, because its gaps may differ."""
    order = [image.axes.index(letter) for letter in sorted(image.spatial_axes, reverse=True)]
    if image.spatial_dims == 3 and image.affine is not None:
        normals = np.linalg.inv(image.affine[:3, :3])
        axial = int(np.argmax(np.abs(normals[:, 2]) / np.linalg.norm(normals, axis=1)))
        order = [axial, *(axis for axis in order if axis != axial)]
    return order
