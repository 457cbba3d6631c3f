"""Shapes with known answers, and the numbers that scikit-image and SciPy also define."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, spatial, special
from scipy.spatial.transform import Rotation
from skimage.measure import regionprops

from unetkit.evaluation.measurement.case import measure_case
from unetkit.evaluation.measurement.tables import Measurements
from unetkit.geometry.image import FrameInfo, Image
from unetkit.labels.scheme import Annotation, LabelScheme


def measured(objects, axes=None, image=None, **geometry):
    grid = Image(objects, axes or "zyx"[-objects.ndim :], **geometry)
    annotation = Annotation((objects > 0).astype(np.uint8), objects.astype(np.uint32))
    image = None if image is None else grid.with_array(image)
    return measure_case("a", annotation, LabelScheme(kind="instances"), grid, image)


def ellipsoid(semi_axes, rotation, spacing):
    counts = np.ceil(max(semi_axes) / np.array(spacing)).astype(int) + 2
    points = (np.moveaxis(np.indices(2 * counts), 0, -1) - counts + 0.3) * spacing
    return np.linalg.norm(points @ rotation / semi_axes, axis=-1) <= 1


@pytest.mark.parametrize("spacing", [(0.5, 0.5), (0.7, 0.25)])
@pytest.mark.parametrize("degrees", [0, 20, 45, 70])
@pytest.mark.parametrize(("a", "b"), [(12, 12), (20, 10)])
def test_ellipses(a, b, degrees, spacing):
    rotation = Rotation.from_euler("z", degrees, degrees=True).as_matrix()[:2, :2]
    (row,) = measured(ellipsoid((a, b), rotation, spacing), spacing=spacing).objects
    perimeter = 4 * a * special.ellipe(1 - (b / a) ** 2)
    expected = {
        "area_mm2": np.pi * a * b,
        "perimeter_mm": perimeter,
        "circularity": 4 * np.pi**2 * a * b / perimeter**2,
        "solidity": 1,
        "major_axis_mm": 2 * a,
        "minor_axis_mm": 2 * b,
        "axial_diameter_mm": 2 * a,
        "perpendicular_diameter_mm": 2 * b,
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=0.03)
    assert row["eccentricity"] ** 2 == pytest.approx(1 - (b / a) ** 2, abs=0.02)


@pytest.mark.parametrize("spacing_um", [(1, 1, 1), (2, 0.5, 0.5), (1.5, 0.6, 1)])
@pytest.mark.parametrize("angles", [(0, 0, 0), (0, 90, 0), (30, 40, 10)])
def test_ellipsoids_in_micrometres(angles, spacing_um):
    a, b, c = 20, 15, 10
    mask = ellipsoid((a, b, c), Rotation.from_euler("xyz", angles, degrees=True).as_matrix(), spacing_um)
    result = measured(mask, spacing=np.divide(spacing_um, 1000))
    volume = 4 / 3 * np.pi * a * b * c
    surface = 4 * np.pi * a * b * c * special.elliprg(a**-2.0, b**-2.0, c**-2.0)
    expected = {
        "volume_um3": volume,
        "surface_um2": surface,
        "sphericity": np.cbrt(36 * np.pi * volume**2) / surface,
        "solidity": 1,
        "major_axis_um": 2 * a,
        "middle_axis_um": 2 * b,
        "minor_axis_um": 2 * c,
    }
    (row,) = result.objects
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=0.03)
    assert (row["volume_ml"] * 1e12, row["diameter_mm"] * 1e3) == pytest.approx(
        (row["volume_um3"], row["diameter_um"])
    )
    assert not result.slices


@pytest.mark.parametrize("axes", ["xyz", "sagittal"])
def test_the_axial_diameters_and_areas_of_a_lesion_that_is_longest_from_head_to_foot(axes):
    spacing = (0.7, 0.7, 2.5)
    mask = ellipsoid((18, 11, 30), Rotation.from_euler("z", 35, degrees=True).as_matrix(), spacing)
    affine, order = np.diag([*spacing, 1]), [0, 1, 2] if axes == "xyz" else [1, 2, 0]
    result = measured(mask.transpose(order), "xyz", affine=affine[:, [*order, 3]])
    (row,) = result.objects
    assert (row["axial_diameter_mm"], row["perpendicular_diameter_mm"]) == pytest.approx((36, 22), rel=0.03)
    areas = mask.sum(axis=(0, 1)) * 0.49
    assert abs(row["axial_slice"] - areas.argmax()) <= 1
    expected = {index: area for index, area in enumerate(areas) if area}
    assert {each["slice"]: each["area_mm2"] for each in result.slices} == pytest.approx(expected)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([(0.5, 0.2), (2.0, 0.5, 0.7)]))
def test_ragged_touching_and_split_objects_equal_scikit_image_and_scipy(seed, spacing):
    rng, shape = np.random.default_rng(seed), (24, 20) if len(spacing) == 2 else (7, 9, 8)
    objects = ndimage.gaussian_filter(rng.normal(size=(6, *shape)), (0, *[2] * len(shape))).argmax(0) * 70
    image = rng.integers(0, 4000, (*shape, 2)).astype(np.uint16)
    rows = measured(objects, image=image, spacing=spacing).objects
    for row, region in zip(rows, regionprops(objects, image, spacing=spacing), strict=True):
        assert row["object"] == region.label
        values = image[objects == region.label][:, 1]
        ours = [row[f"{name}_intensity_2"] for name in ("mean", "min", "max", "std", "median", "integrated")]
        theirs = [region[f"intensity_{name}"][1] for name in ("mean", "min", "max", "std")]
        assert ours == pytest.approx([*theirs, np.median(values), values.sum()])
        faces = (region.coords[:, None] + np.r_[np.eye(len(shape)), -np.eye(len(shape))] / 2) * spacing
        assert row["diameter_mm"] == pytest.approx(spatial.distance.pdist(np.vstack(faces)).max())
        if np.linalg.matrix_rank(region.coords - region.coords[0]) == len(shape):
            axes = region.axis_major_length, region.axis_minor_length
            assert (row["major_axis_mm"], row["minor_axis_mm"]) == pytest.approx(axes)
            facets = spatial.ConvexHull(region.coords).equations
            in_hull = (np.argwhere(np.ones(shape)) @ facets[:, :-1].T + facets[:, -1] < 1e-9).all(axis=1)
            assert row["solidity"] == pytest.approx(len(values) / in_hull.sum())
            assert len(shape) == 3 or row["eccentricity"] == pytest.approx(region.eccentricity, abs=1e-6)


def test_flat_objects_single_pixels_and_missing_values():
    objects = np.zeros((4, 5, 6), int)
    objects[:, 0, 0], objects[0, 3, 3], objects[1:, 4, 1:] = 1, 2, 3
    image = np.where(objects == 2, np.nan, np.arange(4.0)[:, None, None])
    image[0, 0, 0] = np.inf
    line, dot, sheet = measured(objects, image=image).objects
    assert [row["solidity"] for row in (line, dot, sheet)] == [1, 1, 1]
    assert (line["diameter_px"], line["eccentricity"], line["min_intensity"]) == (4, 1, 1)
    assert (dot["eccentricity"], dot["axial_diameter_px"], dot["median_intensity"]) == (0, 1, None)


def test_nuclei_and_spots_find_their_cells():
    cells, nuclei, spots = np.zeros((3, 10, 30), np.uint16)
    cells[:, :10], cells[:, 10:20] = 7, 4
    nuclei[2:6, 8:14] = 9
    spots[3, [1, 3, 12, 25]] = 1, 2, 3, 4
    scheme = LabelScheme(kind="overlapping", names=("cell", "nucleus", "spot"))

    def case(*planes):
        annotation = Annotation((np.dstack(planes) > 0).astype(np.uint8))
        numbers = dict(zip(scheme.names, planes, strict=True))
        return measure_case("a", annotation, scheme, Image(cells, "yx"), numbers=numbers)

    rows = Measurements.joined([case(cells, nuclei, spots), case(cells, nuclei, 0 * spots)]).objects
    counts = [(r["object"], r["contains_nucleus"], r["contains_spot"]) for r in rows if r["class"] == "cell"]
    assert counts == [(4, 1, 1), (7, 0, 2), (4, 1, 0), (7, 0, 0)]
    parents = [(row["inside_cell"], row["inside_nucleus"]) for row in rows if row["class"] == "spot"]
    assert parents == [(7, None), (7, None), (4, 9), (None, None)]


def test_the_ejection_fraction_leaves_out_frames_without_the_class():
    def frame(number, slices):
        mask = np.zeros((12, 10, 10), np.uint8)
        mask[:slices] = 1
        grid = Image(mask, "zyx", spacing=(10, 10, 1), frame=FrameInfo("heart", number))
        return measure_case("heart", Annotation(mask), LabelScheme(), grid)

    (row,) = Measurements.joined([frame(*each) for each in enumerate([8, 10, 4, 0, 6])]).curves
    assert (row["max_frame"], row["min_frame"], row["empty_frames"]) == (1, 2, 1)
    assert (row["stroke_volume_ml"], row["ejection_fraction_percent"]) == pytest.approx((60, 60))
