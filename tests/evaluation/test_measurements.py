from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label, regionprops

from unetkit.evaluation.measurement.case import measure_case
from unetkit.geometry.image import Header
from unetkit.geometry.spacing import with_spacing
from unetkit.io import Image
from unetkit.labels.scheme import IGNORE, Annotation, LabelScheme

ONE = LabelScheme()


def measured(mask, axes, image=None, scheme=ONE, min_size=0, **geometry):
    grid = Image(mask.astype(np.uint8), axes, **geometry)
    image = None if image is None else grid.with_array(image)
    return measure_case("a", Annotation(grid.array), scheme, grid, image, min_size)


def test_equals_scikit_image():
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(150, 170)), 3)
    mask, spacing = image > 0.02, (0.5, 0.2)
    regions = regionprops(label(mask), image, spacing=spacing)
    result = measured(mask, "yx", image, spacing=spacing)
    assert result.classes[0]["count"] == len(regions) > 10
    for row, region in zip(result.objects, regions, strict=True):
        assert row["area_mm2"] == pytest.approx(region.area)
        assert (row["centroid_y_mm"], row["centroid_x_mm"]) == pytest.approx(region.centroid)
        assert row["mean_intensity"] == pytest.approx(region.intensity_mean)
        assert row["equivalent_diameter_mm"] == pytest.approx(region.equivalent_diameter_area)
        assert row["diameter_mm"] == pytest.approx(region.feret_diameter_max, abs=0.3)
        assert row["cut_by_edge"] == (0 in region.bbox or region.bbox[2] == 150 or region.bbox[3] == 170)


def test_a_ball_in_a_tilted_scan():
    affine = np.array([[-0.8, 0, 0, 50], [0, 0.8, 0.7, -20], [0, 0, 1.5, 100], [0, 0, 0, 1]])
    world = np.moveaxis(np.indices((50, 70, 30)), 0, -1) @ affine[:3, :3].T + affine[:3, 3]
    (ball,) = measured(np.linalg.norm(world - (30, 18, 122), axis=-1) < 15, "xyz", affine=affine).objects
    assert ball["volume_ml"] == pytest.approx(4 / 3 * np.pi * 1.5**3, rel=0.01)
    assert [ball[f"centroid_{axis}_mm"] for axis in "xyz"] == pytest.approx([30, 18, 122], abs=0.1)
    assert ball["diameter_mm"] == pytest.approx(30, abs=1.7)
    assert not ball["cut_by_edge"]


def test_uneven_slices_have_their_own_thickness_and_place():
    origins = np.array([[0, 0, z] for z in (0, 1, 2, 3, 13, 20)], float)
    affine = np.array([[0, 0, 1, 0], [0, 1, 0, 0], [4, 0, 0, 0], [0, 0, 0, 1]])
    mask = np.zeros((6, 10, 10))
    mask[1:3] = 1
    header = Header(path=Path("series"), mask_suffix=".dcm", slice_origins=origins)
    (slab,) = measured(mask, "zyx", affine=affine, source=header).objects
    assert (slab["volume_ml"], slab["centroid_z_mm"]) == pytest.approx((0.2, 1.5))


def test_without_spacing_nothing_is_in_millimetres():
    (row,) = measured(np.pad(np.ones((1, 7)), 1), "yx").objects
    assert (row["area_px"], row["diameter_px"], row["centroid_x_px"]) == (7, 7, 4)
    assert not any("mm" in column for column in row)


def test_absent_classes_specks_and_the_edge_of_the_annotation():
    mask = np.pad([[1, 0, 1, 1, 0, 1, 1, 1, IGNORE]], 1)
    present, absent = measured(mask, "yx", scheme=LabelScheme(names=("a", "b")), min_size=2).classes
    assert [present[key] for key in ("count", "cut_by_edge", "area_px", "mean_uncut_area_px")] == [2, 1, 5, 2]
    assert [absent[key] for key in ("count", "area_px", "centroid_x_px")] == [0, 0, None]


def test_touching_instances_keep_their_numbers():
    objects = np.array([[7, 7, 300]], np.uint16)
    grid, annotation = Image(objects, "yx"), Annotation(np.ones((1, 3), np.uint8), objects)
    rows = measure_case("a", annotation, LabelScheme(kind="instances"), grid).objects
    assert [(row["object"], row["diameter_px"]) for row in rows] == [(7, 2), (300, 1)]


def test_a_given_spacing_is_x_y_z_whatever_the_file_order():
    assert with_spacing(Image(np.zeros((2, 3, 4)), "zyx"), (0.1, 0.2, 3)).spacing == (3, 0.2, 0.1)
