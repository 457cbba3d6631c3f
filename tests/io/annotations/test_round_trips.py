"""A mask that is written as outlines comes back exactly, and independent readers see the same mask."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import roifile
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from scipy import ndimage

from unetkit import io
from unetkit.errors import UnetkitError
from unetkit.geometry.boxes import blocks, whole
from unetkit.geometry.image import Header
from unetkit.io.annotations.drawing import read_drawing
from unetkit.io.annotations.in_parts import writing_outlines
from unetkit.io.registry import WRITERS

CLASSES = io.StatedLabels(
    "classes", ((1, "left kidney"), (2, 'Tumör 肝 "x"-2'), (7, "a/b")), 0, by_model=True
)
OBJECTS = io.StatedLabels("instances", (), 0, by_model=True)
PICTURE_SUFFIXES = [".geojson", ".coco.json", ".zip"]


@st.composite
def label_maps(draw, dims=2):
    """Noise has holes, islands, single pixels, and objects that touch at edges and at corners."""
    shape = draw(st.tuples(*[st.integers(2, 4)] * (dims - 2), st.integers(1, 14), st.integers(1, 14)))
    weights = draw(st.sampled_from([(1, 1, 1, 1), (1, 4, 0, 0), (1, 8, 1, 0), (1, 0, 0, 0), (0, 1, 0, 0)]))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    return rng.choice(np.uint8([0, 1, 2, 7]), shape, p=np.divide(weights, sum(weights)))


def written(folder, suffix, array, stated, **grid):
    path, mask = folder / f"a{suffix}", io.Image(array, "zyx"[-array.ndim :], stated_labels=stated, **grid)
    io.write_mask(path, mask)
    return path, mask


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("outlines")


@pytest.mark.parametrize("suffix", PICTURE_SUFFIXES)
@given(label_maps(), st.sampled_from([CLASSES, OBJECTS]))
def test_a_picture_comes_back_without_its_image(folder, suffix, array, stated):
    found = io.read_mask(written(folder, suffix, array, stated, spacing=(0.5, 2))[0])
    np.testing.assert_array_equal(found, array, strict=True)
    assert (found.stated_labels, found.spacing) == (stated, (0.5, 2))


@given(label_maps(3), st.sampled_from([CLASSES, OBJECTS]))
def test_a_stack_comes_back_from_a_roi_set(folder, array, stated):
    path, mask = written(folder, ".zip", array, stated)
    np.testing.assert_array_equal(io.read_mask(path, like=io.Image(array.T, "xyz")), array.T)
    assert io.read_mask(path, like=mask).stated_labels == stated


@pytest.mark.parametrize("suffix", PICTURE_SUFFIXES)
def test_overlapping_classes_colours_and_other_backgrounds_come_back(tmp_path, suffix):
    array = np.random.default_rng(0).choice(np.uint8([0, 1, 255]), (6, 9))
    grid, path = io.Image(array, "yx"), tmp_path / f"a{suffix}"
    planes = replace(
        grid.with_array(np.dstack([array > 0, array > 1, array * 0])), channel_names=tuple("abc")
    )
    io.write_mask(path, planes)
    assert io.read_mask(path).channel_names == tuple("abc")
    np.testing.assert_array_equal(io.read_mask(path), planes)
    colours = np.dstack([array, array * 0, array])
    io.write_mask(path, grid.with_array(colours), {0x010001: "dark", 0xFF00FF: "pink"})
    np.testing.assert_array_equal(io.read_mask(path), colours)
    io.write_mask(path, grid, {0: "cup", 1: "disc"}, background=255)
    np.testing.assert_array_equal(io.read_mask(path), array)


@given(label_maps(), st.sampled_from([CLASSES, OBJECTS]))
def test_shapely_finds_valid_polygons_and_the_same_pixels(folder, array, stated):
    features = json.loads(written(folder, ".geojson", array, stated)[0].read_text())["features"]
    found, (y, x) = np.zeros_like(array), np.indices(array.shape) + 0.5
    for feature in features:
        shape, value = shapely.geometry.shape(feature["geometry"]), feature["properties"]["mask_value"]
        assert shape.is_valid, shapely.is_valid_reason(shape)
        assert feature["properties"]["classification"]["name"] == dict(stated.names).get(value, "foreground")
        found[shapely.contains_xy(shape, x, y)] += value
    np.testing.assert_array_equal(found, array)
    regions = [ndimage.label(array == value, np.ones((3, 3)))[1] for value in (1, 2, 7)]
    assert len(features) == (np.count_nonzero(regions) if stated is OBJECTS else sum(regions))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(label_maps())
def test_pycocotools_finds_the_same_pixels(folder, array):
    coco, found = COCO(written(folder, ".coco.json", array, CLASSES)[0]), np.zeros_like(array)
    values = {name: value for value, name in CLASSES.names}
    for annotation in coco.anns.values():
        inside = coco.annToMask(annotation)
        rows, columns = ndimage.find_objects(inside)[0]
        box = [columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start]
        assert (annotation["area"], annotation["bbox"]) == (inside.sum(), box)
        found += inside * values[coco.cats[annotation["category_id"]]["name"]]
    np.testing.assert_array_equal(found, array)


@given(label_maps(3))
def test_roifile_finds_the_same_pixels(folder, array):
    found, (y, x) = np.zeros_like(array), np.indices(array.shape[1:]) + 0.5
    for roi in roifile.roiread(written(folder, ".zip", array, OBJECTS)[0]):
        inside = sum(shapely.contains_xy(shapely.Polygon(ring), x, y) for ring in roi.coordinates(multi=True))
        found[roi.position - 1][inside % 2 == 1] += int(roi.name.split("-")[1])
    np.testing.assert_array_equal(found, array)


@given(label_maps(3), st.booleans(), st.sampled_from([1, -1]))
def test_a_mesh_is_closed_and_gives_back_its_voxels(folder, array, are_objects, handedness):
    affine = np.array([[0, 0.6, 0.8, -90], [0, -0.8, 0.6, 40], [3 * handedness, 0, 0, 700], [0, 0, 0, 1]])
    stated = OBJECTS if are_objects else io.StatedLabels("classes", ((1, "liver"),), 0, by_model=True)
    array = array if are_objects else (array == 1).astype(np.uint8)
    path, mask = written(folder, ".stl", array, stated, affine=affine)
    found = io.read_mask(path, like=mask)
    np.testing.assert_array_equal(found, array)
    assert found.stated_labels == stated
    corners = np.fromfile(path, "3<f4, (3, 3)<f4, <u2", offset=84)["f1"].astype(float)
    edges = Counter((*each[k - 1], *each[k]) for each in corners.tolist() for k in range(3))
    assert all(count == 1 and edge[3:] + edge[:3] in edges for edge, count in edges.items())
    if array.any():
        assert 0 < np.linalg.det(corners).sum() / 6 <= 3.01 * np.count_nonzero(array) * 1.5
        centres = (np.argwhere(array) @ affine[:3, :3].T + affine[:3, 3]) * (-1, -1, 1)
        assert (np.abs(corners.min(axis=(0, 1)) - centres.min(axis=0)) < (0.5, 0.5, 1.5)).all()


@given(label_maps(), st.integers(1, 6))
def test_writing_box_by_box_gives_the_same_file(folder, array, side):
    path, mask = written(folder, ".geojson", array, OBJECTS)
    with writing_outlines(folder / "parts.geojson", WRITERS["geojson"], mask) as sink:
        for box in blocks(whole(array.shape), (side, side)):
            sink[box] = array[box]
            np.testing.assert_array_equal(sink[box], array[box])
    assert (folder / "parts.geojson").read_text() == path.read_text()


@pytest.mark.parametrize("suffix", PICTURE_SUFFIXES)
def test_a_pyramid_level_is_written_and_read_in_full_resolution(tmp_path, suffix):
    array = np.random.default_rng(0).choice(np.uint8([0, 1, 7]), (7, 9))
    source = Header(path=tmp_path / "a.svs", mask_suffix=".tif", downsampling=(4, 4))
    path, mask = written(tmp_path, suffix, array, CLASSES, source=source)
    full = np.kron(array, np.ones((4, 4), np.uint8))
    np.testing.assert_array_equal(io.read_mask(path, like=io.Image(full, "yx")), full)
    np.testing.assert_array_equal(read_drawing(path, mask).within(np.s_[2:6, 3:5]).mask(), array[2:6, 3:5])


def test_an_edited_file_no_longer_counts_as_a_models(tmp_path):
    path, mask = written(tmp_path, ".geojson", np.eye(4, dtype=np.uint8), CLASSES)
    content = json.loads(path.read_text())
    content["features"][0]["properties"]["classification"]["name"] = "spleen"
    path.write_text(json.dumps(content))
    assert io.read_mask(path, like=mask).stated_labels == io.StatedLabels(None, ((1, "spleen"),), 0)


@pytest.mark.parametrize(
    ("format", "axes"), [("geojson", "zyx"), ("coco", "zyx"), ("stl", "yx"), ("rtstruct", "zyx")]
)
def test_a_format_that_cannot_fit_is_refused_from_the_header(format, axes):
    with pytest.raises(UnetkitError, match=f"{format.upper()} cannot hold"):
        io.mask_suffix(io.Image(np.zeros((2,) * len(axes)), axes), format)
