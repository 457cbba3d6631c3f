import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile

from unetkit import io
from unetkit.errors import UnetkitError


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".ppm", ".tif", ".PNG"])
@pytest.mark.parametrize("shape", [(7, 11), (5, 7, 3)])
def test_lossless_formats_give_their_values(tmp_path, suffix, shape):
    PIL.Image.fromarray(noise(*shape)).save(tmp_path / f"图 é.1{suffix}", dpi=(72, 72))
    image = io.read(tmp_path / f"图 é.1{suffix}")
    np.testing.assert_array_equal(image, noise(*shape), strict=True)
    assert (image.axes, image.spacing, image.affine) == ("yxc"[: len(shape)], None, None)
    assert image.array.flags.writeable


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("mode", "plain"), [("RGBA", "RGB"), ("LA", "L")])
def test_alpha_is_dropped(tmp_path, suffix, mode, plain):
    picture = PIL.Image.fromarray(noise(7, 11, len(mode)))
    picture.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(io.read(tmp_path / f"a{suffix}"), picture.convert(plain))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_png_loses_no_bits(tmp_path, channels):
    values = noise(7, 11, channels, dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    expected = values[..., :3] if channels > 2 else values[..., 0]
    np.testing.assert_array_equal(io.read(tmp_path / "a.png"), expected, strict=True)


@pytest.mark.parametrize(("magic", "shape"), [(b"P5", (7, 11)), (b"P6", (7, 11, 3))])
@pytest.mark.parametrize("top", [2, 4095, 65535])
def test_ppm_keeps_its_stored_numbers(tmp_path, magic, shape, top):
    values = noise(*shape, dtype=np.uint16) % top
    content = values.astype(">u2" if top > 255 else "u1").tobytes()
    (tmp_path / "a.ppm").write_bytes(b"%s 11 7 %d\n%s" % (magic, top, content))
    np.testing.assert_array_equal(io.read(tmp_path / "a.ppm"), values)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_mask_overlays_the_picture_as_a_viewer_shows_it(tmp_path, suffix, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(noise(7, 11, 3)).save(tmp_path / f"a{suffix}", exif=exif)
    with PIL.Image.open(tmp_path / f"a{suffix}") as picture:
        viewed = np.asarray(PIL.ImageOps.exif_transpose(picture))
    image = io.read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(image, viewed)
    io.write_mask(tmp_path / "mask.png", image.with_array(image.array[..., 0]))
    with PIL.Image.open(tmp_path / "mask.png") as picture:
        np.testing.assert_array_equal(PIL.ImageOps.exif_transpose(picture), viewed[..., 0])


@pytest.mark.parametrize("shape", [(7, 11), (584, 565), (275, 800), (5, 7), (1, 9)])
def test_a_corner_mark_stays_in_its_corner(tmp_path, shape):
    values = np.zeros(shape, np.uint8)
    values[0, -1] = 255
    PIL.Image.fromarray(values).save(tmp_path / "a.tif", compression="tiff_lzw")
    image = io.read(tmp_path / "a.tif")
    path = tmp_path / f"mask{io.mask_suffix(image)}"
    io.write_mask(path, image.with_array(io.from_canonical(io.to_canonical(image.array, image), image)))
    with PIL.Image.open(path) as picture:
        assert picture.format == "PNG"
        np.testing.assert_array_equal(picture, values)


@pytest.mark.parametrize("suffix", [".png", ".gif", ".bmp", ".tif"])
def test_a_palette_is_colour_in_an_image_and_indices_in_a_mask(tmp_path, suffix):
    colours, indices = np.array([(4, 2, 4), (252, 254, 252), (200, 0, 0)], np.uint8), noise(7, 11) % 3
    picture = PIL.Image.fromarray(indices)
    picture.putpalette(colours.tobytes())
    picture.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(io.read(tmp_path / f"a{suffix}"), colours[indices])
    mask = io.read_mask(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(mask, indices)
    np.testing.assert_array_equal(mask.palette[:3], colours)
    io.write_mask(tmp_path / "copy.png", mask)
    np.testing.assert_array_equal(io.read(tmp_path / "copy.png"), colours[indices])


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_one_bit_is_0_and_255(tmp_path, suffix):
    bits = noise(7, 11) > 127
    PIL.Image.fromarray(bits).save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(io.read_mask(tmp_path / f"a{suffix}"), bits * np.uint8(255), strict=True)


def test_black_ink_on_a_transparent_layer_is_not_an_empty_mask(tmp_path):
    layer = np.zeros((7, 11, 4), np.uint8)
    layer[2:4, 3:8, 3] = 255
    PIL.Image.fromarray(layer).save(tmp_path / "a.png")
    np.testing.assert_array_equal(io.read_mask(tmp_path / "a.png"), layer[..., 3])


@pytest.mark.parametrize(("name", "content"), [("a.jpg", "PNG"), ("a.png", "TIFF"), ("a.tif", "BMP")])
def test_content_counts_for_more_than_the_suffix(tmp_path, name, content):
    PIL.Image.fromarray(noise(7, 11)).save(tmp_path / name, content)
    np.testing.assert_array_equal(io.read(tmp_path / name), noise(7, 11))


def test_cmyk_jpeg_is_rgb(tmp_path):
    PIL.Image.new("RGB", (8, 8), (200, 40, 10)).convert("CMYK").save(tmp_path / "a.jpg")
    np.testing.assert_allclose(io.read(tmp_path / "a.jpg").array[0, 0], (200, 40, 10), atol=3)


def test_an_animation_is_refused(tmp_path):
    first, second = (PIL.Image.fromarray(frame) for frame in noise(2, 7, 11))
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    with pytest.raises(UnetkitError, match=r"a\.gif is an animation"):
        io.read(tmp_path / "a.gif")


def test_a_png_mask_keeps_a_measured_spacing_and_16_bits(tmp_path):
    metadata = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", noise(7, 11, dtype=np.uint16), metadata=metadata)
    io.write_mask(tmp_path / "mask.png", io.read(tmp_path / "a.ome.tif"))
    mask = io.read_mask(tmp_path / "mask.png")
    np.testing.assert_array_equal(mask, noise(7, 11, dtype=np.uint16), strict=True)
    assert mask.spacing == pytest.approx((0.0005, 0.00025))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *((".png", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")),
        *((".jpg", mode) for mode in ("L", "RGB", "CMYK")),
        *((".bmp", mode) for mode in ("1", "L", "P", "RGB")),
    ],
)
@pytest.mark.parametrize("limit", [10, 50])
def test_pillows_pixel_limit_changes_nothing_and_stays(tmp_path, monkeypatch, suffix, mode, limit):
    exif, path = PIL.Image.Exif(), tmp_path / f"a{suffix}"
    exif[274] = 6
    picture = PIL.Image.fromarray(noise(7, 11, dtype=np.uint16) if mode == "I;16" else noise(7, 11, 3))
    (picture.quantize(5) if mode == "P" else picture.convert(mode)).save(path, exif=exif)
    image, mask = io.read(path), io.read_mask(path)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", limit)
    np.testing.assert_allclose(io.read(path), image, atol=2 * (suffix == ".jpg"), strict=True)
    np.testing.assert_allclose(io.read_mask(path), mask, atol=2 * (suffix == ".jpg"), strict=True)
    np.testing.assert_array_equal(io.read_mask(path).palette, mask.palette)
    assert limit == PIL.Image.MAX_IMAGE_PIXELS


def test_a_large_gif_is_read_and_a_large_jpeg_that_is_cut_is_refused(tmp_path, monkeypatch):
    picture = PIL.Image.fromarray(noise(40, 50, 3))
    picture.save(tmp_path / "a.gif")
    picture.save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-200])
    expected = io.read(tmp_path / "a.gif")
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(io.read(tmp_path / "a.gif"), expected)
    with pytest.raises(UnetkitError, match="cut short"):
        io.read(tmp_path / "a.jpg")


def test_a_cameras_jpeg_with_a_preview_and_a_12_bit_jpeg_are_read(tmp_path):
    first, second = (PIL.Image.new("RGB", (8, 6), colour) for colour in ("white", "black"))
    first.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[second])
    np.testing.assert_array_equal(io.read(tmp_path / "a.jpg"), first)
    deep = np.full((6, 8), 3000, np.uint16)
    (tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg8_encode(deep, level=100, bitspersample=12))
    np.testing.assert_array_equal(io.read(tmp_path / "a.jpg"), deep)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"P2\n# made by hand 9\n3 1 # size\n2\n0 1\n# more\n2", [[0, 1, 2]]),
        (b"P3 1 1 65535 1000 1001 1002\n", [[[1000, 1001, 1002]]]),
        (b"P1\r\n3 2\r\n011\r\n1 0 0\r\n", [[255, 0, 0], [0, 255, 255]]),
        (b"P4 3 2\n\x60\x80", [[255, 0, 0], [0, 255, 255]]),
        (b"P5 2 1 255\n\n#", [[10, 35]]),
    ],
)
def test_every_kind_of_pnm_gives_its_stored_numbers(tmp_path, content, expected):
    (tmp_path / "a.pnm").write_bytes(content)
    assert io.read(tmp_path / "a.pnm").array.tolist() == expected
