import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile

from unetkit import io
from unetkit.errors import UnetkitError
from unetkit.io.options import ReadOptions
from unetkit.io.reading import open_raster, read_image


def noise(*shape):
    return np.random.default_rng(0).integers(0, 65535, shape).astype(np.uint16)


@pytest.mark.parametrize(("name", "options"), [("a.tif", {"imagej": True}), ("a.ome.tif", {}), ("a.tif", {})])
@pytest.mark.parametrize(("stated", "axes"), [("ZYX", "zyx"), ("CYX", "yxc")])
def test_axes_come_from_the_metadata(tmp_path, name, options, stated, axes):
    values = noise(3, 64, 64)
    tifffile.imwrite(tmp_path / name, values, photometric="minisblack", metadata={"axes": stated}, **options)
    image = io.read(tmp_path / name)
    assert (image.axes, image.spacing) == (axes, None)
    np.testing.assert_array_equal(image, values if axes == "zyx" else np.moveaxis(values, 0, -1))


@pytest.mark.parametrize("metadata", [None, {}, {"axes": "TYX"}])
def test_unnamed_axes_need_the_option(tmp_path, metadata):
    tifffile.imwrite(tmp_path / "a.tif", noise(3, 64, 64), photometric="minisblack", metadata=metadata)
    with pytest.raises(UnetkitError, match=r"a\.tif is 3×64×64.*--axes"):
        io.read(tmp_path / "a.tif")
    assert io.read(tmp_path / "a.tif", axes="zyx").array.shape == (3, 64, 64)
    assert io.read(tmp_path / "a.tif", axes="CYX").array.shape == (64, 64, 3)
    assert io.read_mask(tmp_path / "a.tif", axes="zcyx").axes == "zyx"
    assert io.read_mask(tmp_path / "a.tif", like=io.Image(noise(3, 64, 64), "zyx")).axes == "zyx"
    assert io.read_mask(tmp_path / "a.tif", like=io.Image(noise(64, 64), "yx")).axes == "yxc"


def test_a_short_last_axis_is_not_taken_for_x(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(64, 64, 5))
    with pytest.raises(UnetkitError, match="--axes"):
        io.read(tmp_path / "a.tif")
    np.testing.assert_array_equal(io.read(tmp_path / "a.tif", axes="yxc"), noise(64, 64, 5))


@pytest.mark.parametrize("shape", [(1, 7, 11), (7, 11, 1), (1, 1, 7, 11)])
def test_flat_axes_need_no_names(tmp_path, shape):
    tifffile.imwrite(tmp_path / "a.tif", noise(*shape))
    np.testing.assert_array_equal(io.read(tmp_path / "a.tif"), noise(7, 11), strict=True)


def test_axes_meant_for_stacks_leave_pictures_alone(tmp_path):
    tifffile.imwrite(tmp_path / "rgb.tif", noise(7, 11, 3))
    tifffile.imwrite(tmp_path / "grey.tif", noise(7, 11))
    assert io.read(tmp_path / "rgb.tif", axes="cyx").array.shape == (7, 11, 3)
    assert io.read(tmp_path / "grey.tif", axes="cyx").array.shape == (7, 11)


def test_many_plain_pages_are_slices(tmp_path):
    values = noise(12, 16, 20)
    first, *others = map(PIL.Image.fromarray, values)
    first.save(tmp_path / "pillow.tif", save_all=True, append_images=others)
    for page in values:
        tifffile.imwrite(tmp_path / "appended.tif", page, append=True)
    for name in ("pillow.tif", "appended.tif"):
        assert io.read(tmp_path / name).axes == "zyx"
        np.testing.assert_array_equal(io.read(tmp_path / name), values)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "lzw"}, {"tile": (16, 16)}])
def test_16_bit_colour_loses_no_bits(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", noise(20, 30, 3), photometric="rgb", **options)
    np.testing.assert_array_equal(io.read(tmp_path / "a.tif"), noise(20, 30, 3), strict=True)


def test_a_fourth_stain_is_not_dropped_as_alpha(tmp_path):
    values = noise(7, 11, 4)
    tifffile.imwrite(tmp_path / "stains.tif", values)
    values[..., 3] = 65535
    tifffile.imwrite(tmp_path / "opaque.tif", values)
    assert [io.read(tmp_path / name).channels for name in ("stains.tif", "opaque.tif")] == [4, 3]


def test_white_is_zero_is_inverted_in_images_only(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(7, 11), photometric="miniswhite", metadata=None)
    np.testing.assert_array_equal(io.read(tmp_path / "a.tif"), 65535 - noise(7, 11))
    np.testing.assert_array_equal(io.read_mask(tmp_path / "a.tif"), noise(7, 11))


@pytest.mark.parametrize(("dpi", "spacing"), [(72, None), (300, None), (1200, None), (50800, (5e-4, 5e-4))])
def test_a_print_resolution_is_no_spacing(tmp_path, dpi, spacing):
    tifffile.imwrite(tmp_path / "a.tif", noise(7, 11), resolution=(dpi, dpi), resolutionunit="inch")
    assert io.read(tmp_path / "a.tif").spacing == (spacing and pytest.approx(spacing))


OME_SIZES = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}


@pytest.mark.parametrize(
    ("name", "options", "metadata"),
    [
        ("a.ome.tif", {}, OME_SIZES),
        ("a.tif", {"imagej": True, "resolution": (4, 2)}, {"unit": "micron", "spacing": 2}),
        ("a.tif", {"imagej": True, "resolution": (4, 2)}, {"unit": "\\u00B5m", "spacing": 2}),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint32])
def test_a_stacks_spacing_passes_to_its_mask(tmp_path, name, options, metadata, dtype):
    tifffile.imwrite(tmp_path / name, noise(3, 2, 7, 11), metadata={"axes": "ZCYX", **metadata}, **options)
    image = io.read(tmp_path / name)
    assert (image.axes, image.spacing) == ("zyxc", pytest.approx((0.002, 0.0005, 0.00025)))
    path, labels = tmp_path / f"mask{io.mask_suffix(image)}", image.array[..., 1].astype(dtype)
    io.write_mask(path, image.with_array(labels))
    assert path.name == name.replace("a", "mask", 1)
    np.testing.assert_array_equal(tifffile.imread(path), labels, strict=True)
    assert (io.read(path).axes, io.read(path).spacing) == ("zyx", pytest.approx(image.spacing))


def test_a_mask_keeps_an_odd_axis_order(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(7, 11, 5))
    image = io.read(tmp_path / "a.tif", axes="yxz")
    assert io.to_canonical(image.array, image).shape == (5, 7, 11)
    io.write_mask(tmp_path / "mask.tif", image)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "mask.tif"), noise(7, 11, 5))
    assert io.read(tmp_path / "mask.tif").axes == "yxz"


def test_a_thumbnail_is_passed_over_but_a_second_image_is_not(tmp_path):
    for name, second in (("thumbnail.ome.tif", noise(5, 6)), ("two.ome.tif", noise(20, 30))):
        with tifffile.TiffWriter(tmp_path / name) as file:
            file.write(noise(20, 30))
            file.write(second)
    np.testing.assert_array_equal(io.read(tmp_path / "thumbnail.ome.tif"), noise(20, 30))
    with pytest.raises(UnetkitError, match="2 separate images"):
        io.read(tmp_path / "two.ome.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_stack_is_turned_as_pillow_turns_its_pages_also_in_parts(tmp_path, orientation):
    options = {"imagej": True, "resolution": (4, 2), "extratags": [(274, "H", 1, orientation, False)]}
    tifffile.imwrite(tmp_path / "a.tif", noise(3, 7, 11), metadata={"axes": "ZYX", "unit": "mm"}, **options)
    page = PIL.Image.fromarray(noise(3, 7, 11)[1])
    page.getexif()[274] = orientation
    image = io.read(tmp_path / "a.tif")
    np.testing.assert_array_equal(image.array[1], PIL.ImageOps.exif_transpose(page))
    assert image.spacing == ((1, 0.25, 0.5) if orientation > 4 else (1, 0.5, 0.25))
    box = np.s_[1:3, 1:4, 2:7]
    np.testing.assert_array_equal(open_raster(tmp_path / "a.tif")[1].pixels[box], image.array[box])


@pytest.mark.parametrize(
    ("calibration", "shown", "labels"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0}, [0, 2], [0, 2]),
        ({"cf": 0, "c0": 1.5, "c1": 0.5}, [16385.5, 16386.5], [32768, 32770]),
        ({"cf": 5, "c0": 2, "c1": 0.5}, [2 * 32768**0.5, 2 * 32770**0.5], [32768, 32770]),
    ],
)
def test_imagejs_calibration_applies_and_only_its_sign_shift_to_masks(tmp_path, calibration, shown, labels):
    tifffile.imwrite(tmp_path / "a.tif", np.uint16([[32768, 32770]] * 2), imagej=True, metadata=calibration)
    image = io.read(tmp_path / "a.tif")
    np.testing.assert_allclose(image.array[0], shown, rtol=1e-6)
    np.testing.assert_array_equal(open_raster(tmp_path / "a.tif")[1].pixels[0:2, 0:2], image, strict=True)
    assert io.read_mask(tmp_path / "a.tif").array[0].tolist() == labels


@pytest.mark.parametrize(("per_cm", "spacing"), [(72 / 2.54, None), (50, (0.2, 0.2))])
def test_a_print_resolution_that_imagej_saved_is_no_spacing(tmp_path, per_cm, spacing):
    options = {"imagej": True, "resolution": (per_cm, per_cm), "metadata": {"unit": "cm"}}
    tifffile.imwrite(tmp_path / "a.tif", noise(7, 11), **options)
    assert io.read(tmp_path / "a.tif").spacing == (spacing and pytest.approx(spacing))


@pytest.mark.parametrize("other_shape", [(5, 6), (2, 20, 30)])
def test_spacing_is_that_of_the_ome_image_that_is_read(tmp_path, other_shape):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for shape, size in ((other_shape, 10), ((5, 20, 30), 0.25)):
            sizes = {f"PhysicalSize{axis}": size for axis in "XYZ"}
            file.write(noise(*shape), metadata={"axes": "ZYX"[-len(shape) :], **sizes})
    assert io.read(tmp_path / "a.ome.tif").spacing == pytest.approx((0.00025,) * 3)


@pytest.mark.parametrize(
    ("options", "step", "spacing"),
    [
        (ReadOptions(), 1, 0.0005),
        (ReadOptions(wanted_spacing=0.0019), 1, 0.0005),
        (ReadOptions(wanted_spacing=0.00195), 4, 0.002),
        (ReadOptions(wanted_spacing=1), 4, 0.002),
        (ReadOptions(spacing=0.00025, wanted_spacing=0.001), 4, 0.001),
    ],
)
@pytest.mark.parametrize("name", ["a.svs", "a.ome.tif"])
def test_a_slide_is_read_at_the_level_that_suits_the_wanted_spacing(tmp_path, name, options, step, spacing):
    values, tiled = noise(128, 192, 3), {"tile": (16, 16), "photometric": "rgb"}
    with tifffile.TiffWriter(tmp_path / name) as file:
        if name == "a.svs":
            aperio = {
                "description": "Aperio Image Library v12\n192x128|AppMag = 20|MPP = 0.5",
                "metadata": None,
            }
            file.write(values, **tiled, **aperio)
            file.write(values[::8, ::8], photometric="rgb", **aperio)
            file.write(values[::4, ::4], **tiled, **aperio)
        else:
            file.write(values, subifds=1, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}, **tiled)
            file.write(values[::4, ::4], subfiletype=1, **tiled)
    image, (header, raster) = read_image(tmp_path / name, options), open_raster(tmp_path / name, options)
    np.testing.assert_array_equal(image, values[::step, ::step])
    np.testing.assert_array_equal(raster.pixels[3:9, 4:30], image.array[3:9, 4:30])
    assert image.spacing == header.spacing == pytest.approx((spacing, spacing))


@pytest.mark.parametrize(("stated", "spacing"), [("ZYX", (1, 0.5, 0.5)), ("TYX", None)])
def test_imagejs_default_gap_holds_only_between_its_slices(tmp_path, stated, spacing):
    options = {"imagej": True, "resolution": (2, 2), "metadata": {"axes": stated, "unit": "mm"}}
    tifffile.imwrite(tmp_path / "a.tif", noise(3, 7, 11), **options)
    assert io.read(tmp_path / "a.tif", axes="zyx").spacing == spacing


def test_a_real_aperio_slide_has_its_pixel_size(shared_data):
    slide = io.read(shared_data / "vendor/cmu-1-small-region.svs")
    assert (slide.array.shape, slide.spacing) == ((2967, 2220, 3), pytest.approx((0.000499, 0.000499)))
