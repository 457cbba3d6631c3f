"""What files state about their labels and channels, and what other programs make of our masks."""

from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL.PngImagePlugin import PngInfo

from unetkit import io
from unetkit.errors import UnetkitError
from unetkit.io.names import is_annotation_file, label_images

LABELS = np.random.default_rng(0).integers(0, 3, (4, 5, 6)).astype(np.uint8)
STATED = io.StatedLabels("classes", ((1, "liver"), (2, "spleen")), 0, by_model=True)


def write_prediction(path, labels=LABELS, stated=STATED):
    labels = labels[0] if path.suffix == ".png" else labels
    io.write_mask(path, io.Image(labels, "zyx"[-labels.ndim :], stated_labels=stated))
    return path


def save_again(path, change):
    """Open the mask in another program, change its values, and save it with the header that it had."""
    if path.suffix == ".png":
        with PIL.Image.open(path) as picture:
            text, values = PngInfo(), change(np.array(picture))
            text.add_text("unetkit", picture.info["unetkit"])
        PIL.Image.fromarray(values).save(path, pnginfo=text)
    elif path.suffix == ".tif":
        with tifffile.TiffFile(path) as file:
            values, info = change(file.asarray()), file.imagej_metadata["Info"]
        tifffile.imwrite(path, values, imagej=True, metadata={"axes": "ZYX", "Info": info})
    elif path.suffix == ".gz":
        mask = nibabel.load(path)
        nibabel.Nifti1Image(change(mask.get_fdata()), None, mask.header, dtype="float32").to_filename(path)
    elif path.suffix == ".zarr":
        array = zarr.open_array(path / "0", mode="r+")
        array[:] = change(array[:])
    else:
        old = sitk.ReadImage(path)
        new = sitk.GetImageFromArray(change(sitk.GetArrayFromImage(old)).astype(np.int16))
        for key in old.GetMetaDataKeys():
            if key.startswith(("unetkit", "Segment")):
                new.SetMetaData(key, old.GetMetaData(key))
        sitk.WriteImage(new, path)


def paint_seven(values):
    values[(0,) * values.ndim] = 7
    return values


@pytest.mark.parametrize("suffix", [".png", ".tif", ".nii.gz", ".nrrd", ".mha", ".ome.zarr"])
def test_an_edited_mask_keeps_its_names_and_new_values_but_is_no_longer_the_models(tmp_path, suffix):
    path = write_prediction(tmp_path / f"a{suffix}")
    save_again(path, lambda values: values)
    assert io.read_mask(path).stated_labels == STATED
    save_again(path, paint_seven)
    mask = io.read_mask(path)
    assert mask.stated_labels == replace(STATED, by_model=False)
    assert np.count_nonzero(mask.array == 7) == 1


def test_a_mask_that_is_edited_in_python_is_no_longer_the_models(tmp_path):
    mask = io.read_mask(write_prediction(tmp_path / "a.nii.gz"))
    io.write_mask(tmp_path / "copy.nrrd", mask)
    paint_seven(mask.array)
    io.write_mask(tmp_path / "edited.nrrd", mask)
    assert [
        io.read_mask(tmp_path / f"{name}.nrrd").stated_labels.by_model for name in ("copy", "edited")
    ] == [True, False]
    assert mask.with_array(mask.array).stated_labels is None


@pytest.mark.parametrize(
    ("stated", "change"),
    [
        (STATED, lambda values: values * 10),
        (STATED, lambda values: np.arange(values.size).reshape(values.shape)),
        (io.StatedLabels("instances", background=0), lambda values: values.clip(0, 1)),
    ],
    ids=["renumbered", "objects", "thresholded"],
)
def test_a_header_that_was_copied_to_other_labels_states_nothing(tmp_path, stated, change):
    path = write_prediction(tmp_path / "a.nii.gz", stated=stated)
    save_again(path, change)
    assert io.read_mask(path).stated_labels is None


@pytest.mark.parametrize("suffix", [".png", ".nii.gz", ".nrrd"])
def test_a_value_painted_into_a_lone_plane_is_not_merged_with_it(tmp_path, suffix):
    plane = io.Image((LABELS[0] > 0)[..., None], "yxc", channel_names=("vessel",))
    io.write_mask(tmp_path / f"a{suffix}", replace(plane, stated_labels=io.StatedLabels("overlapping")))
    save_again(tmp_path / f"a{suffix}", paint_seven)
    mask = io.read_mask(tmp_path / f"a{suffix}")
    assert (mask.channel_names, mask.stated_labels.names, mask.array.max()) == (None, ((1, "vessel"),), 7)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".nii.gz", ".nrrd", ".seg.nrrd", ".mha"])
def test_simpleitk_opens_a_mask_with_many_names(tmp_path, suffix):
    names = tuple((value, f"a structure with a long name, number {value}") for value in range(1, 250))
    path = write_prediction(tmp_path / f"a{suffix}", stated=replace(STATED, names=names))
    np.testing.assert_array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(path)), LABELS[0] if suffix == ".png" else LABELS
    )
    assert io.read_mask(path).stated_labels.names == names


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.text(min_size=1, max_size=8), min_size=2, max_size=2, unique=True))
def test_any_text_is_a_class_name(tmp_path_factory, names):
    planes = io.Image(np.stack([LABELS == 1, LABELS > 0], -1), "zyxc", channel_names=tuple(names))
    folder = tmp_path_factory.mktemp("names")
    for suffix in (".tif", ".ome.tif", ".nii", ".nrrd", ".mha"):
        io.write_mask(folder / f"a{suffix}", planes)
        assert io.read_mask(folder / f"a{suffix}").channel_names == tuple(names), suffix


def test_colours_on_white_keep_their_names(tmp_path):
    colours = np.uint8([(255, 255, 255), (255, 0, 0), (0, 0, 255)])[LABELS[0]]
    for suffix in (".png", ".nrrd"):
        io.write_mask(tmp_path / f"a{suffix}", io.Image(colours, "yxc"), {0xFF0000: "a", 0xFF: "b"}, 0xFFFFFF)
        mask = io.read_mask(tmp_path / f"a{suffix}")
        np.testing.assert_array_equal(mask, colours)
        assert mask.stated_labels == io.StatedLabels(None, ((0xFF0000, "a"), (0xFF, "b")), 0xFFFFFF)


def test_the_default_format_holds_the_mask(tmp_path, write_series, volume):
    PIL.Image.fromarray(LABELS[0]).save(tmp_path / "a.png")
    picture = io.read(tmp_path / "a.png")
    needs = [
        {},
        {"objects": 65_535},
        {"objects": 70_000},
        {"largest_value": 2**20},
        {"planes": 2},
        {"planes": 3},
    ]
    assert [io.mask_suffix(picture, **each) for each in needs] == [".png"] * 2 + [".tif"] * 4
    with pytest.raises(UnetkitError, match=r"PNG cannot hold the value 70,000.*--format tiff"):
        io.mask_suffix(picture, "png", objects=70_000)
    write_series(tmp_path / "uneven", volume, [(0, 0, depth) for depth in (0, 1, 2, 4, 5)])
    series = io.read(tmp_path / "uneven")
    assert [io.mask_suffix(series, objects=count) for count in (9, 2000)] == [".dcm", ".nii.gz"]


def save_segments(path, array, segments, origin=(0, 0, 0), direction=(1, 1, 1), **entries):
    image = sitk.GetImageFromArray(array, isVector=array.ndim == 4)
    image.SetOrigin(origin)
    image.SetDirection(np.diag(direction).ravel().astype(float))
    for number, segment in enumerate(segments):
        entries |= {
            f"Segment{number}_{key}": str(value)
            for key, value in zip(("Name", "Layer", "LabelValue"), segment, strict=False)
        }
    for key, text in entries.items():
        image.SetMetaData(key, text)
    sitk.WriteImage(image, path)
    return path


def test_slicers_segments_are_named_values_or_planes(tmp_path):
    path = save_segments(tmp_path / "a.seg.nrrd", LABELS, [("spleen", 0, 2), ("Leber ä", 0, 1)])
    assert io.read_mask(path).stated_labels.names == ((2, "spleen"), (1, "Leber ä"))
    assert (io.stem(path), is_annotation_file(path)) == ("a", True)
    layers = np.stack([LABELS, LABELS[::-1]], -1)
    mask = io.read_mask(save_segments(path, layers, [("liver", 0, 1), ("tumour", 1, 1), ("spleen", 0, 2)]))
    assert mask.channel_names == ("liver", "tumour", "spleen", "value 2 of layer 1")
    np.testing.assert_array_equal(mask, np.concatenate([layers == 1, layers == 2], -1))
    before_4_11 = io.read_mask(save_segments(path, layers, [("liver",), ("tumour",)]))
    assert before_4_11.channel_names == ("liver", "tumour")
    np.testing.assert_array_equal(before_4_11, layers > 0)


def test_a_nrrd_mask_names_its_segments_as_slicer_does(tmp_path):
    written = sitk.ReadImage(write_prediction(tmp_path / "a.nrrd"))
    found = [written.GetMetaData(f"Segment1_{key}") for key in ("Name", "Layer", "LabelValue", "Extent")]
    assert found == ["spleen", "0", "2", "0 5 0 4 0 3"]
    written.SetMetaData("Segment1_Name", "renamed")
    sitk.WriteImage(written, tmp_path / "a.nrrd")
    assert io.read_mask(tmp_path / "a.nrrd").stated_labels.names == ((1, "liver"), (2, "renamed"))


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize(("origin", "direction"), [((2, 3, 1), (1, 1, 1)), ((7, 3, 1), (-1, 1, 1))])
def test_a_cropped_segmentation_is_placed_as_itk_resamples_it(tmp_path, depth, origin, direction):
    scan = sitk.Image([10, 9, 8], sitk.sitkUInt8)
    sitk.WriteImage(scan, tmp_path / "scan.nii")
    image, path, segments = io.read(tmp_path / "scan.nii"), tmp_path / "a.seg.nrrd", [("liver", 0, 1)]
    save_segments(path, LABELS[:depth], segments, origin, direction)
    expected = sitk.GetArrayFromImage(
        sitk.Resample(sitk.ReadImage(path), scan, interpolator=sitk.sitkNearestNeighbor)
    )
    np.testing.assert_array_equal(io.read_mask(path, like=image).array.T, expected)
    reference = "Reference image geometry|-1;0;0;0;0;-1;0;0;0;0;1;0;0;0;0;1;0;9;0;8;0;7;|The grid.&"
    save_segments(
        path, LABELS[:depth], segments, origin, direction, Segmentation_ConversionParameters=reference
    )
    np.testing.assert_array_equal(io.read_mask(path), expected)
    assert io.read_header_only([path]).spatial_shape == expected.shape


@pytest.mark.parametrize("origin", [(2.5, 3, 1), (7, 3, 1), (50, 3, 1)])
def test_a_segmentation_between_the_voxels_or_beyond_them_is_refused(tmp_path, origin):
    image = io.Image(np.zeros((10, 9, 8)), "xyz", np.diag([-1, -1, 1, 1]))
    with pytest.raises(UnetkitError, match="geometry disagrees"):
        io.read_mask(save_segments(tmp_path / "a.seg.nrrd", LABELS, [("liver", 0, 1)], origin), like=image)


def test_slicers_own_files_hold_the_same_ribs(shared_data):
    folder = shared_data / "annotations/slicer"
    scan = io.read(folder / "CTChest4.nrrd")
    plain, layered = (
        io.read_mask(folder / f"Segmentation{each}.seg.nrrd", like=scan) for each in ("", "Overlapping")
    )
    assert plain.stated_labels.names[0] == (1, "ribs") and layered.channel_names[0] == "ribs"
    assert layered.array.sum(axis=-1).max() == 2
    np.testing.assert_array_equal(layered.array[..., 0], plain.array == 1)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["DAPI", "GFP"], ("DAPI", "GFP")),
        (["405", "488"], ("405", "488")),
        (["Channel 1", "Channel 2"], None),
        (["c:1/2 - well A", "c:2/2 - well A"], None),
        (["DAPI", "DAPI"], None),
    ],
)
def test_channel_names_come_from_ome_and_imagej(tmp_path, names, expected):
    values = np.stack([LABELS, LABELS], 1)
    tifffile.imwrite(tmp_path / "a.ome.tif", values, metadata={"axes": "ZCYX", "Channel": {"Name": names}})
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "ZCYX", "Labels": names * 4})
    io.write_probabilities(tmp_path / "a.zarr", io.Image(values, "zcyx"))
    zarr.open_group(tmp_path / "a.zarr").attrs["omero"] = {"channels": [{"label": name} for name in names]}
    for path in (tmp_path / "a.ome.tif", tmp_path / "a.tif", tmp_path / "a.zarr"):
        assert io.read(path).channel_names == io.read_header_only([path]).channel_names == expected


def test_one_named_channel_names_an_image_but_not_a_mask(tmp_path):
    paths = [tmp_path / f"{name}.ome.tif" for name in ("DAPI", "GFP")]
    for path in paths:
        tifffile.imwrite(path, LABELS[0], metadata={"Channel": {"Name": io.stem(path)}})
    assert io.read_channels(paths).channel_names == ("DAPI", "GFP")
    assert io.read_mask(paths[0]).channel_names is None


def test_the_labels_group_of_an_ome_zarr_is_its_mask(tmp_path):
    well = tmp_path / "well.ome.zarr"
    io.write_probabilities(well, io.Image(LABELS / 2, "zyx"))
    zarr.open_group(well).create_group("labels", attributes={"labels": ["cells"]})
    cells = write_prediction(tmp_path / "cells.zarr").rename(well / "labels/cells")
    del zarr.open_group(cells).attrs["unetkit"]
    assert label_images(well) == [cells] and io.is_image_file(cells) and is_annotation_file(cells)
    for path in (well, cells):
        mask = io.read_mask(path, like=io.read(well))
        np.testing.assert_array_equal(mask, LABELS)
        assert mask.stated_labels == io.StatedLabels(None, STATED.names, 0)
    write_prediction(tmp_path / "nuclei.zarr").rename(well / "labels/nuclei")
    with pytest.raises(UnetkitError, match="2 label images: cells, nuclei"):
        io.read_mask(well)
