"""Lines, arcs and trees whose length, width and tortuosity are known."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from skimage.measure import euler_number

from unetkit.evaluation.measurement.case import measure_case
from unetkit.evaluation.measurement.thinning import thinned
from unetkit.geometry.image import Image
from unetkit.labels.scheme import IGNORE, Annotation, LabelScheme


def measured(mask, spacing=None):
    grid = Image(mask.astype(np.uint8), "zyx"[-mask.ndim :], spacing=spacing)
    return measure_case("a", Annotation(grid.array), LabelScheme(), grid, vessels=True)


def tube(points, radius, degrees, spacing):
    dims = len(spacing)
    angles = (0, 0, degrees) if dims == 2 else (degrees / 2, degrees / 3, degrees)
    points = Rotation.from_euler("xyz", angles, degrees=True).apply(np.pad(points, ((0, 0), (0, 1))))[
        :, :dims
    ]
    points -= points.min(axis=0) - radius - 3.27
    shape = ((points.max(axis=0) + radius + 3) / spacing).astype(int) + 1
    voxels = np.moveaxis(np.indices(shape), 0, -1) * spacing
    return np.isfinite(KDTree(points).query(voxels, distance_upper_bound=radius)[0])


def arc(radius, degrees):
    angles = np.radians(np.linspace(0, degrees, 600))
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


SPACINGS = [(1, 1), (0.5, 1.25), (1, 1, 1), (0.8, 0.8, 2)]


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("degrees", [0, 25, 45])
def test_arcs(degrees, spacing):
    (row,) = measured(tube(arc(40, 180), 4, degrees, spacing), spacing).classes
    found = row["length_mm"], row["width_mm"], row["tortuosity"]
    assert found == pytest.approx((40 * np.pi, 8, np.pi / 2), rel=0.03)
    assert (row["segments"], row["branch_points"], row["end_points"]) == (1, 0, 2)


@pytest.mark.parametrize("spacing", SPACINGS[:3])
@pytest.mark.parametrize("degrees", [10, 45])
def test_trees(degrees, spacing):
    edges = np.array([[0, 0, 50, 0], [50, 0, 85, 35], [50, 0, 85, -35], [85, 35, 85, 75], [85, 35, 125, 35]])
    points = np.vstack([np.linspace(edge[:2], edge[2:], 200) for edge in edges])
    result = measured(tube(points, 3, degrees, spacing), spacing)
    (row,) = result.classes
    length = np.linalg.norm(edges[:, 2:] - edges[:, :2], axis=1).sum()
    assert (row["length_mm"], row["width_mm"], row["tortuosity"]) == pytest.approx((length, 6, 1), rel=0.03)
    assert (row["branch_points"], row["end_points"], len(result.segments)) == (2, 4, 5)
    assert sum(segment["length_mm"] for segment in result.segments) == pytest.approx(row["length_mm"])


@pytest.mark.parametrize("width", [2, 5, 12])
@pytest.mark.parametrize("degrees", [0, 15, 22.5, 40, 60])
def test_bars_with_flat_ends(degrees, width):
    y, x = np.indices((140, 140)) - 69.8
    along, across = Rotation.from_euler("z", degrees, degrees=True).as_matrix()[:2, :2]
    mask = (abs(x * along[0] + y * along[1]) < 60) & (abs(x * across[0] + y * across[1]) < width / 2)
    (row,) = measured(mask).classes
    assert (row["length_px"], row["width_px"], row["tortuosity"]) == pytest.approx((120, width, 1), rel=0.03)


def test_a_tube_of_even_width_along_an_axis_survives():
    (row,) = measured(np.pad(np.ones((4, 4, 100)), 2)).classes
    assert row["length_px"] == pytest.approx(100, rel=0.03)


def test_a_ring_has_no_tortuosity_and_a_crossing_is_one_branch_point():
    (ring,) = measured(tube(arc(30, 360), 3, 0, (1, 1))).classes
    assert (ring["length_px"], ring["tortuosity"]) == (pytest.approx(60 * np.pi, rel=0.01), None)
    lines = np.vstack([np.linspace((-50, 0), (50, 0), 300), np.linspace((-14, -48), (14, 48), 300)])
    (cross,) = measured(tube(lines, 4, 10, (1, 1))).classes
    assert (cross["branch_points"], cross["segments"]) == (1, 4)
    assert cross["length_px"] == pytest.approx(200, rel=0.03)


def test_density_refers_to_the_annotated_region_and_an_absent_class_has_no_length():
    mask = np.zeros((40, 100), np.uint8)
    mask[20:] = IGNORE
    (empty,) = measured(mask).classes
    assert (empty["length_px"], empty["width_px"], empty["vessel_density"]) == (0, None, 0)
    mask[8:13] = 1
    (row,) = measured(mask).classes
    assert (row["vessel_density"], row["length_density_per_px"]) == pytest.approx((0.25, 0.05), rel=0.02)


@pytest.mark.parametrize("shape", [(50, 60), (14, 15, 16)])
def test_thinning_keeps_parts_and_loops_and_noise_is_measured_without_error(shape):
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1) > 0.05
    skeleton = np.zeros_like(mask)
    skeleton[tuple(thinned(mask).T)] = True
    assert euler_number(skeleton, mask.ndim) == euler_number(mask, mask.ndim)
    assert len({ndimage.label(each, np.ones((3,) * mask.ndim))[1] for each in (mask, skeleton)}) == 1
    assert all(row["length_px"] > 0 < row["width_px"] for row in measured(mask).segments)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6])
def test_a_short_segment_has_its_true_width(width):
    (row,) = measured(np.pad(np.ones((width, 2 * width + 4)), 3)).classes
    assert row["width_px"] == pytest.approx(width, rel=0.03)


@pytest.mark.parametrize("width", [4, 10])
@pytest.mark.parametrize("degrees", [10, 20, 30, 45])
def test_a_vessel_that_leaves_the_image_at_a_slant_ends_at_the_edge(degrees, width):
    y, x = np.indices((140, 60))
    angle = np.radians(degrees)
    (row,) = measured(abs((y - 70.2) * np.cos(angle) - (x - 30) * np.sin(angle)) < width / 2).classes
    assert row["length_px"] == pytest.approx(60 / np.cos(angle), rel=0.03)
