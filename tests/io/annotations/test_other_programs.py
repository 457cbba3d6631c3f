"""Files as other programs write them, read against independent oracles, and files that are bad."""

import base64
import json
import zipfile

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pycocotools.mask
import pytest
import roifile
import shapely
from hypothesis import given
from hypothesis import strategies as st
from samples import dice

from unetkit import io
from unetkit.errors import UnetkitError
from unetkit.io.annotations.drawing import read_drawing
from unetkit.io.names import annotation_format

LIKE = io.Image(np.zeros((40, 50)), "yx")
Y, X = np.indices((40, 50)) + 0.5
STAR = [[5.3, 4.1], [44.2, 9.7], [25.6, 18.2], [38.9, 35.4], [8.4, 30.8]]


def read(path, content, like=LIKE):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return io.read_mask(path, like=like)


def feature(shape, name=None, **properties):
    properties |= {"classification": {"name": name}} if name else {}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": properties}


def coco(*segmentations):
    return {
        "images": [{"id": 3, "file_name": "a.png", "height": 40, "width": 50}],
        "categories": [{"id": k, "name": f"c{k}"} for k in range(len(segmentations))],
        "annotations": [
            {"image_id": 3, "category_id": k, "segmentation": s} for k, s in enumerate(segmentations)
        ],
    }


def region(points, **attributes):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
    stated = " ".join(f"{key}={value!r}" for key, value in attributes.items())
    return f"<Region {stated}><Vertices>{vertices}</Vertices></Region>"


@given(st.integers(0, 999))
def test_any_polygon_covers_the_pixels_whose_centres_shapely_finds_inside(tmp_path_factory, seed):
    corners = np.random.default_rng(seed).uniform(-10, 60, (9, 2))
    shape = shapely.Polygon([(25.1, 20.2), *corners])
    path = tmp_path_factory.getbasetemp() / "a.geojson"
    inside = shapely.contains_xy(shape, X, Y)
    np.testing.assert_array_equal(read(path, [feature(shape)]), inside)
    np.testing.assert_array_equal(
        read_drawing(path, LIKE).within(np.s_[7:30, 11:12]).class_map(), inside[7:30, 11:12]
    )


def test_geojson_has_holes_parts_and_regions_of_detections(tmp_path):
    shape = (
        shapely.box(2, 2, 30, 30).difference(shapely.Point(15, 15).buffer(6)).union(shapely.box(40, 5, 45, 9))
    )
    mask = read(
        tmp_path / "a.json",
        [feature(shape, "Tumor"), feature(shapely.Point(1, 1), "Cell"), feature(shape, "tumor")],
    )
    np.testing.assert_array_equal(mask, shapely.contains_xy(shape, X, Y))
    assert mask.stated_labels.names == ((1, "Tumor"),)
    cells = [feature(shapely.box(4 * k, 0, 4 * k + 4, 3), objectType="cell") for k in range(8)]
    mask = read(tmp_path / "a.geojson", {"features": [feature(shapely.box(0, 0, 50, 40)), *cells]})
    assert (mask.stated_labels.kind, np.bincount(mask.array.ravel())[1:].tolist()) == ("instances", [12] * 8)


@pytest.mark.parametrize(("parent", "kind"), [("Tumor", "cell"), ("Region*", "annotation")])
def test_the_region_around_qupath_cells_is_no_label(tmp_path, parent, kind):
    cells = [feature(shapely.box(4 * k, 0, 4 * k + 4, 3), "Cell", objectType=kind) for k in range(8)]
    by_hand = feature(shapely.box(0, 9, 4, 12), "Cell", objectType="annotation")
    mask = read(tmp_path / "a.geojson", [feature(shapely.box(0, 0, 50, 40), parent), *cells, by_hand])
    assert (mask.stated_labels.kind, np.bincount(mask.array.ravel())[1:].tolist()) == ("instances", [12] * 9)


@pytest.mark.parametrize(("parent", "tile"), [("Tumor", None), (None, "Tumor")])
def test_qupath_tiles_are_no_objects(tmp_path, parent, tile):
    tiles = [feature(shapely.box(4 * k, 0, 4 * k + 4, 4), tile, objectType="tile") for k in range(8)]
    mask = read(tmp_path / "a.geojson", [feature(shapely.box(0, 0, 32, 4), parent), *tiles])
    np.testing.assert_array_equal(mask, (X < 32) & (Y < 4))
    assert mask.stated_labels.names == ((1, "Tumor"),)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(st.integers(0, 999), st.sampled_from([0.002, 0.5, 0.998]))
def test_coco_agrees_with_pycocotools(tmp_path_factory, seed, fraction):
    planes = np.asfortranarray(np.random.default_rng(seed).random((40, 50, 3)) < fraction, np.uint8)
    texts = [each | {"counts": each["counts"].decode()} for each in pycocotools.mask.encode(planes)]
    changes = np.flatnonzero(np.diff(planes[..., 2].ravel("F"), prepend=0))
    plain = {"size": [40, 50], "counts": np.diff([0, *changes, 2000]).tolist()}
    path, polygon = tmp_path_factory.getbasetemp() / f"{seed}_{fraction}.json", [np.ravel(STAR).tolist()]
    path.write_text(json.dumps(coco(*texts[:2], plain, polygon)))
    drawing = read_drawing(path, None)
    np.testing.assert_array_equal(np.dstack([drawing.plane(f"c{k}") for k in range(3)]), planes)
    expected = pycocotools.mask.decode(pycocotools.mask.frPyObjects(polygon, 40, 50))[..., 0]
    assert dice(drawing.plane("c3") > 0, expected > 0) > 0.99


@pytest.mark.parametrize(
    ("kind", "points", "least"),
    [
        ("polygon", STAR, 0.99),
        ("rectangle", [[30.7, 20.2], [4.5, 6.9]], 1),
        ("circle", [[20, 20], [29, 20]], 0.98),
    ],
)
def test_labelme_agrees_with_the_pillow_calls_of_its_export(tmp_path, kind, points, least):
    expected = PIL.Image.new("1", (50, 40))
    draw, (first, *_) = PIL.ImageDraw.Draw(expected), points
    if kind == "polygon":
        draw.polygon(list(map(tuple, points)), outline=1, fill=1)
    elif kind == "rectangle":
        draw.rectangle([*points[1], *first], outline=1, fill=1)
    else:
        draw.ellipse([11, 11, 29, 29], outline=1, fill=1)
    content = {"shapes": [{"label": "wound", "points": points, "shape_type": kind}], "imagePath": "a.png"}
    assert dice(read(tmp_path / "a.json", content).array > 0, np.asarray(expected)) >= least


def test_labelme_masks_lie_in_their_box(tmp_path):
    PIL.Image.fromarray(np.eye(3, dtype=bool)).save(tmp_path / "m.png")
    encoded = base64.b64encode((tmp_path / "m.png").read_bytes()).decode()
    shape = {"label": "a", "points": [[5, 7], [7, 9]], "shape_type": "mask", "mask": encoded}
    assert np.argwhere(read(tmp_path / "a.json", {"shapes": [shape]}).array).tolist() == [
        [7, 5],
        [8, 6],
        [9, 7],
    ]


def test_aperio_has_layers_ellipses_and_negative_regions(tmp_path):
    hole = shapely.box(20, 0, 24, 14)
    tumour = region(STAR) + region(hole.exterior.coords, NegativeROA="1") + region([(0, 0), (9, 9)], Type="4")
    cyst = '<Attributes><Attribute Name="Cyst" Value=""/></Attributes>' + region(
        [(42, 20), (50, 32)], Type="2"
    )
    layers = f'<Annotation Name="Tumor">{tumour}</Annotation><Annotation>{cyst}</Annotation>'
    text = f"<Annotations>{layers}</Annotations>"
    mask = read(tmp_path / "a.xml", text)
    expected = shapely.contains_xy(shapely.Polygon(STAR) - hole, X, Y) + 2 * (
        np.hypot((X - 46) / 4, (Y - 26) / 6) < 1
    )
    np.testing.assert_array_equal(mask, expected)
    assert mask.stated_labels.names == ((1, "Tumor"), (2, "Cyst"))


def test_every_imagej_area_shape_is_read(tmp_path):
    def boxed(kind, **fields):
        return roifile.ImagejRoi(roitype=kind, left=-3, top=6, right=31, bottom=26, **fields)

    kinds, rounded = roifile.ROI_TYPE, shapely.box(2, 11, 26, 21).buffer(5, 64)
    path = np.float32([0, 10, 10, 2, 20, 30, 30, 10, 4, 0, 40, 2, 1, 48, 2, 1, 48, 9, 1, 40, 9, 4])
    knots = roifile.ImagejRoi.frompoints(
        np.float32([[25 + 15 * np.cos(a), 20 + 15 * np.sin(a)] for a in np.arange(12) * np.pi / 6])
    )
    knots.options |= roifile.ROI_OPTIONS.SPLINE_FIT
    for roi, expected in [
        (boxed(kinds.RECT), (X < 31) & (Y > 6) & (Y < 26)),
        (boxed(kinds.OVAL), np.hypot((X - 14) / 17, (Y - 16) / 10) < 1),
        (boxed(kinds.RECT, rounded_rect_arc_size=10), shapely.contains_xy(rounded, X, Y)),
        (
            roifile.ImagejRoi.frompoints(np.float32(STAR)),
            shapely.contains_xy(shapely.Polygon(np.float32(STAR)), X, Y),
        ),
        (knots, np.hypot(X - 25, Y - 20) < 15),
        (
            boxed(kinds.RECT, shape_roi_size=len(path), multi_coordinates=path),
            ((Y > 10) & (Y < 20 - (X - 20) ** 2 / 10)) | ((X > 40) & (X < 48) & (Y > 2) & (Y < 9)),
        ),
    ]:
        roi.tofile(tmp_path / "a.roi")
        np.testing.assert_array_equal(io.read_mask(tmp_path / "a.roi", like=LIKE), expected)


@pytest.mark.parametrize("name", [None, "0012-0345", "cell7", "Cell 7", "cell-1-2"])
def test_serial_numbers_and_the_names_that_roifile_invents_are_no_classes(tmp_path, name):
    rois = [roifile.ImagejRoi.frompoints(np.array(STAR) + k, name=name and f"{name}{k}") for k in range(3)]
    roifile.roiwrite(
        tmp_path / "a.zip", [*rois, roifile.ImagejRoi.frompoints(STAR, index=4)][: 3 + (not name)]
    )
    (found,) = read_drawing(tmp_path / "a.zip", LIKE).outlines.names
    assert found.lower() == ("cell" if name and "ell" in name else "foreground")


def test_outlines_of_a_picture_do_not_label_a_volume(tmp_path):
    with pytest.raises(UnetkitError, match="the image is a volume"):
        read(tmp_path / "a.json", coco([np.ravel(STAR).tolist()]), io.Image(np.zeros((2, 40, 50)), "zyx"))


def test_rois_lie_in_their_slices_and_join_to_objects(tmp_path):
    rois = [
        roifile.ImagejRoi(
            roitype=roifile.ROI_TYPE.RECT,
            left=4 * k,
            right=4 * k + 4,
            bottom=3,
            name=f"nucleus-{k}{z}",
            **{key: z},
        )
        for k in range(5)
        for key, z in (("position", 2), ("z_position", 3))
    ]
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois)
    mask = io.read_mask(tmp_path / "RoiSet.zip", like=io.Image(np.zeros((4, 40, 50)), "zyx"))
    assert mask.stated_labels == io.StatedLabels("instances", ((1, "nucleus"),), 0)
    assert mask.array[:, 0, :20:4].tolist() == [[0] * 5, [1, 2, 3, 4, 5], [1, 2, 3, 4, 5], [0] * 5]
    with pytest.raises(UnetkitError, match="several slices"):
        io.read_mask(tmp_path / "RoiSet.zip", like=LIKE)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (
            "a.geojson",
            '{"features": [{"geometry": {"type": "Polygon", "coordinates": [[[1, 2], [3',
            "cut short",
        ),
        ("a.geojson", '{"type": "Polygon", "coordinates": [[[1, 2], [3, NaN], [4, 9]]]}', "not numbers"),
        ("a.geojson", [feature(shapely.box(900, 900, 990, 990))], "outside the image"),
        ("a.json", coco({"size": [40, 50], "counts": [5, 5]}), "do not add up"),
        ("a.json", {"shapes": [], "imagePath": "a", "imageHeight": 50, "imageWidth": 40}, "drawn on 50×40"),
        ("a.xml", '<!DOCTYPE Annotations [<!ENTITY a "aa">]><Annotations>&a;</Annotations>', "entities"),
        ("a.csv", "id,rle rows\na,5 3 6 2", "line 2: the runs overlap"),
        ("a.csv", "id,rle rows\na,1999 3", "reach pixel 2,001"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UnetkitError, match=f"{name}.*{cause}"):
        read(tmp_path / name, content)


def test_outlines_that_are_too_long_are_refused_before_they_are_drawn(tmp_path):
    zigzag = {"type": "Polygon", "coordinates": [[[k % 9, k % 2 * 10**6] for k in range(300)]]}
    with pytest.raises(UnetkitError, match="pixels long"):
        read(tmp_path / "a.geojson", zigzag, io.Image(np.broadcast_to(0, (10**6, 9)), "yx"))


def test_an_archive_that_expands_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.roi", bytes(2**24 + 1))
    with pytest.raises(UnetkitError, match="expands to"):
        io.read_mask(tmp_path / "a.zip", like=LIKE)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("dataset.json", '{"labels": {"background": 0}, "annotations": [], "images": []}'),
        ("boxes.json", json.dumps(coco([]))),
        ("empty.json", ""),
        ("scan.xml", "<OME><StructuredAnnotations/></OME>"),
        ("cases.csv", "image,mask\n1 2.png,1 2.tif"),
        ("sample_submission.csv", "id,rle\na,1 1"),
        ("code.zip", "PK\3\4 train.py"),
    ],
)
def test_other_files_are_no_annotations(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert annotation_format(tmp_path / name) is None


def test_real_files_give_their_objects(shared_data):
    folder = shared_data / "annotations"
    (picture,) = (folder / "aperio").glob("*.tif")
    nuclei = io.read_mask(picture.with_suffix(".xml"), like=io.read(picture))
    assert nuclei.stated_labels.kind == "instances"
    assert 390 < len(np.unique(nuclei.array)) <= 399
    film = io.Image(np.broadcast_to(np.uint8(0), (230, 2048, 2048)), "zyx")
    outlines = read_drawing(folder / "imagej" / "RoiSet.zip", film).outlines
    assert np.bincount(outlines.part_slices)[212:215].tolist() == [167, 164, 167]
