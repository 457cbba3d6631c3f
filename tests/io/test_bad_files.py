"""Damaged files, claims beyond the limits, and a full disk."""

import gzip
import json
import struct
import subprocess
import sys
import zlib

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from pydicom import uid

from unetkit import io
from unetkit.errors import UnetkitError
from unetkit.io import limits

needs_rlimits = pytest.mark.skipif(sys.platform != "linux", reason="caps a process with Linux's rlimits")
NOISE = np.random.default_rng(0).integers(0, 256, (10, 32, 40)).astype(np.uint8)
ZYX = {"axes": "ZYX"}


def save_pages(path):
    first, *others = map(PIL.Image.fromarray, NOISE)
    first.save(path, save_all=True, append_images=others)


def save_dicom(path, dicom_slice, syntax):
    dataset = dicom_slice(NOISE, None)
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)


WRITERS = {
    **{
        f"a.{suffix}": lambda path, _: PIL.Image.fromarray(NOISE[0]).save(path)
        for suffix in ("png", "jpg", "bmp", "gif", "ppm", "tif")
    },
    "deep.png": lambda path, _: path.write_bytes(imagecodecs.png_encode(NOISE[0] * np.uint16(257))),
    "pages.tif": lambda path, _: save_pages(path),
    "shaped.tif": lambda path, _: tifffile.imwrite(path, NOISE),
    "imagej.tif": lambda path, _: tifffile.imwrite(path, NOISE, imagej=True, metadata=ZYX),
    "lzw.tif": lambda path, _: tifffile.imwrite(path, NOISE, compression="lzw", tile=(16, 16)),
    "a.ome.tif": lambda path, _: tifffile.imwrite(path, NOISE, metadata=ZYX),
    **{
        f"a.{suffix}": lambda path, _: sitk.WriteImage(sitk.GetImageFromArray(NOISE), path)
        for suffix in ("nii", "nii.gz", "nrrd", "mha")
    },
    **{
        f"zipped.{suffix}": lambda path, _: sitk.WriteImage(sitk.GetImageFromArray(NOISE), path, True)
        for suffix in ("nrrd", "mha")
    },
    "a.dcm": lambda path, make: save_dicom(path, make, uid.ExplicitVRLittleEndian),
    "rle.dcm": lambda path, make: save_dicom(path, make, uid.RLELossless),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_refused_or_whole(tmp_path, dicom_slice, name):
    path = tmp_path / name
    WRITERS[name](path, dicom_slice)
    content, whole, refused = path.read_bytes(), io.read(path), 0
    for size in [*np.linspace(0, len(content), 40, endpoint=False).astype(int), 9, -30, -5, -1]:
        path.write_bytes(content[:size])
        try:
            image = io.read(path)
        except UnetkitError as error:
            assert name in str(error)
            refused += 1
        else:
            np.testing.assert_array_equal(image, whole, err_msg=f"cut at {size}")
    assert refused > 30


@pytest.mark.parametrize("name", ["a.png", "deep.png", "a.nii.gz", "zipped.nrrd", "zipped.mha"])
def test_a_checksum_is_heeded(tmp_path, name):
    WRITERS[name](tmp_path / name, None)
    content = bytearray((tmp_path / name).read_bytes())
    content[-200] ^= 0x10
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnetkitError, match=name):
        io.read(tmp_path / name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".png", ".tif", ".nii", ".nii.gz", ".nrrd", ".mha", ".dcm", ".txt"])
@pytest.mark.parametrize("content", [b"<html>Not found</html>", NOISE.tobytes()], ids=["text", "noise"])
def test_a_foreign_file_is_refused(tmp_path, suffix, content):
    (tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(UnetkitError, match=f"a{suffix}"):
        io.read(tmp_path / f"a{suffix}")


def test_a_missing_file_and_a_folder_without_dicom_are_named(tmp_path):
    with pytest.raises(UnetkitError, match=r"a\.png does not exist"):
        io.read(tmp_path / "a.png")
    with pytest.raises(UnetkitError, match="no DICOM images"):
        io.read(tmp_path)
    assert io.find_series(tmp_path) == []


def run_capped(limit, amount, code, *arguments):
    """Run `attempt(argument)` for each argument under an rlimit. Returns the errors' messages."""
    script = f"""
import json, resource, signal, sys
from pathlib import Path
import numpy as np
from unetkit import io
from unetkit.errors import UnetkitError
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
resource.setrlimit(resource.{limit}, ({amount}, {amount}))
{code}
messages = {{}}
for argument in map(Path, sys.argv[1:]):
    try:
        attempt(argument)
    except UnetkitError as error:
        messages[argument.name] = str(error)
print("\\n" + json.dumps(messages))
"""
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr.decode()
    return json.loads(result.stdout.splitlines()[-1])


def png_claiming(side):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")


def nifti_claiming(shape, offset=352):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header["vox_offset"] = offset
    return gzip.compress(header.binaryblock + bytes(999))


def write_tiff_claiming(path, side):
    tifffile.imwrite(path, NOISE[0], metadata=None, compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(side, dtype=4)


@needs_rlimits
def test_huge_claims_are_refused_within_a_cap_on_memory_and_time(tmp_path, dicom_slice):
    voxels, short = f"the limit is {limits.MAX_VOXELS:,}", "cut short"
    nrrd = "NRRD0004\ntype: float\ndimension: 3\nsizes: {0} {0} {0}\nendian: big\nencoding: gzip\n\nxx"
    mha = "NDims = 3\nDimSize = {0} {0} {0}\nElementType = MET_FLOAT\nElementDataFile = LOCAL\nxx"
    files = {
        "huge.png": (png_claiming(100_000), voxels),
        "huge.ppm": (b"P5 100000 100000 255\nxx", voxels),
        "huge.nii.gz": (nifti_claiming((30_000,) * 3), voxels),
        "huge.nrrd": (nrrd.format(30_000).encode(), voxels),
        "huge.mha": (mha.format(30_000).encode(), voxels),
        "channels.nii.gz": (nifti_claiming((9, 9, 9, 30_000)), "30,000 channels"),
        "values.nii.gz": (nifti_claiming((1000,) * 4), f"{limits.MAX_VALUES:,} values"),
        "metadata.nii.gz": (nifti_claiming((9, 9, 9), offset=2**31), "bytes of metadata"),
        # These sizes are allowed, but the files are far too small to hold them.
        "short.png": (png_claiming(30_000), short),
        "short.nii.gz": (nifti_claiming((512, 512, 3000)), short),
        "short.nrrd": (nrrd.format(1200).encode(), short),
        "short.mha": (mha.format(1200).encode(), short),
    }
    expected = {name: cause for name, (_, cause) in files.items()}
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    for name, side, frames in (("huge", 65_535, 10**9), ("short", 40_000, 1)):
        write_tiff_claiming(tmp_path / f"{name}.tif", side)
        dataset = dicom_slice(NOISE[0] * np.uint16(1), None, Rows=side, Columns=side, NumberOfFrames=frames)
        dataset.save_as(tmp_path / f"{name}.dcm", enforce_file_format=True)
        expected |= dict.fromkeys([f"{name}.tif", f"{name}.dcm"], voxels if name == "huge" else short)
    ome = '<OME><Image><Pixels SizeX="40" SizeY="32" SizeZ="900000000" SizeC="1" SizeT="1"/></Image></OME>'
    for name, text in (("huge.ome.tif", ome), ("imagej.tif", "ImageJ=1.54\nimages=900000000\n")):
        tifffile.imwrite(tmp_path / name, NOISE[0], description=text, metadata=None)
    expected |= {"huge.ome.tif": voxels, "imagej.tif": short}
    messages = run_capped("RLIMIT_DATA", 2**30, "attempt = io.read", *tmp_path.iterdir())
    for name, cause in expected.items():
        assert name in messages[name] and cause in messages[name], messages[name]


def test_a_picture_beyond_pillows_own_limit_is_read(tmp_path, monkeypatch):
    for suffix in (".png", ".jpg", ".bmp"):
        PIL.Image.fromarray(NOISE[0]).save(tmp_path / f"a{suffix}")
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    assert [io.read(path).spatial_shape for path in tmp_path.iterdir()] == [(32, 40)] * 3


@needs_rlimits
@pytest.mark.parametrize("free_bytes", [100, 9000])
def test_a_full_disk_leaves_no_file(tmp_path, write_series, free_bytes):
    write_series(tmp_path / "ct", np.random.default_rng(0).integers(0, 3, (4, 260, 260)).astype(np.uint8))
    code = """
def attempt(path):
    image = io.read(path.parents[1] / "ct")
    io.write_mask(path, io.Image(image.array[0], "yx") if path.suffix == ".png" else image)
"""
    names = [f"mask.{suffix}" for suffix in ("png", "tif", "nii", "nii.gz", "nrrd", "mha", "dcm")]
    messages = run_capped("RLIMIT_FSIZE", free_bytes, code, *(tmp_path / "out" / name for name in names))
    assert [
        name for name in names if f"Cannot write {tmp_path}/out/{name}" in messages.get(name, "")
    ] == names
    assert not list((tmp_path / "out").iterdir())
