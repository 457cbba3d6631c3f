"""The tables of file formats. A new format is one module in `formats` or `annotations` and one entry here.

Functions are named as "module:function" and imported on first use, so this module loads no library.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option

ZARR = ".ome.zarr"
ZARR_CHUNKS = {2: 1024, 3: 64}
"""The side of the OME-Zarr chunks that are written, for pictures and for volumes."""


@dataclass(frozen=True, kw_only=True)
class Writer:
    """How masks are written in a format, and what the format can hold."""

    name: str
    """The value of the `format` option."""
    suffixes: tuple[str, ...]
    """The suffixes that it writes. The first is the usual one."""
    function: str
    """It takes a path and an `Image`, whose `stated_labels` and `channel_names` it stores too.

    The writer of an annotation format takes a path and `MaskRuns`.
    """
    copies: float
    """The peak memory of writing, in units of the array. It is 0 for a writer that streams."""
    copies_per_class: float = 0.0
    frames_function: str | None = None
    """It takes a path and `FramesToWrite`. A format without a time axis has none."""
    holds_volumes: bool = True
    holds_pictures: bool = True
    holds_several_classes: bool = True
    needs_series: bool = False
    """Whether the image must be DICOM slices with positions."""
    holds_planes: bool = True
    """Whether it holds one channel for each of several overlapping classes."""
    holds_types: bool = True
    """Whether it holds objects that each have a class, as a channel of numbers and one of classes."""
    holds_probabilities: bool = True
    holds_uneven_gaps: bool = False
    largest_value: int = 2**32 - 1
    most_objects: float = math.inf


@dataclass(frozen=True, kw_only=True)
class Format:
    """One file format: how its files are recognised, read and written."""

    name: str
    suffixes: tuple[str, ...]
    reader: str | None
    """It takes a path and a `ReadRequest`, and returns an `Image`. A format that is only written has none."""
    raster_reader: str | None = None
    """It takes a path and `ReadOptions`, and returns a header-only `Image` and a `Raster` of its pixels."""
    frames_reader: str | None = None
    """It takes a path and a `ReadRequest`, and is a context manager for a `FrameReader` or None."""
    position_counter: str | None = None
    """It takes a path, and returns how many separate images the file holds."""
    writer: Writer | None = None
    signatures: tuple[bytes, ...] = ()
    """How its files begin. Among the formats that have signatures, the content overrules the suffix."""
    is_folder: bool = False
    is_annotation: bool = False
    """Whether its files always hold labels, and never an image."""


@dataclass(frozen=True, kw_only=True)
class AnnotationFormat:
    """A format that holds outlines or run lengths. Other files share its suffixes, so the content decides."""

    name: str
    suffixes: tuple[str, ...] | None
    """None means that a file may have any name, as a DICOM file may."""
    recogniser: str
    """It takes a path, and quickly returns whether the file is in this format."""
    reader: str
    """It takes a path and the image or None, and returns `Outlines`."""
    index: str | None = None
    """For a format that lists many images: it takes a path, and returns an `ImageIndex`."""
    writer: Writer | None = None


FILE_FORMATS = (
    Format(
        name="picture",
        suffixes=(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"),
        signatures=(b"\x89PNG", b"\xff\xd8", b"BM", b"GIF8", *(b"P%d" % number for number in range(1, 7))),
        reader="pictures.pillow:read_picture",
        writer=Writer(
            name="png",
            suffixes=(".png",),
            function="pictures.pillow:write_png",
            copies=3,
            holds_volumes=False,
            holds_planes=False,
            holds_types=False,
            holds_probabilities=False,
            largest_value=2**16 - 1,
        ),
    ),
    Format(
        name="tiff",
        suffixes=(".tif", ".tiff", ".ome.tif", ".ome.tiff", ".svs"),
        signatures=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
        reader="tiff.reading:read_tiff",
        raster_reader="tiff.tiled:open_tiff",
        frames_reader="tiff.frames:open_frames",
        writer=Writer(
            name="tiff",
            suffixes=(".tif", ".tiff", ".ome.tif", ".ome.tiff"),
            function="tiff.writing:write_tiff",
            frames_function="tiff.frames:write_frames",
            copies=2,
        ),
    ),
    Format(
        name="nifti",
        suffixes=(".nii.gz", ".nii"),
        reader="nifti:read_nifti",
        frames_reader="nifti_frames:open_frames",
        writer=Writer(
            name="nifti",
            suffixes=(".nii.gz", ".nii"),
            function="nifti:write_nifti",
            frames_function="nifti_frames:write_frames",
            copies=0,
        ),
    ),
    Format(
        name="nrrd",
        suffixes=(".nrrd", ".nhdr"),
        reader="itk.reading:read_itk",
        writer=Writer(name="nrrd", suffixes=(".nrrd",), function="itk.writing:write_nrrd", copies=1),
    ),
    Format(
        name="slicer",
        suffixes=(".seg.nrrd", ".seg.nhdr"),
        reader="itk.reading:read_itk",
        is_annotation=True,
        writer=Writer(
            name="slicer",
            suffixes=(".seg.nrrd",),
            function="itk.writing:write_segmentation",
            holds_types=False,
            copies=2,
            holds_probabilities=False,
        ),
    ),
    Format(
        name="metaimage",
        suffixes=(".mha", ".mhd"),
        reader="itk.reading:read_itk",
        writer=Writer(name="mha", suffixes=(".mha",), function="itk.writing:write_metaimage", copies=1),
    ),
    Format(
        name="dicom",
        suffixes=(".dcm", ".dicom", ".ima"),
        reader="dicom:read_dicom",
        frames_reader="dicom:open_frames",
        writer=Writer(
            name="dicom-seg",
            suffixes=(".dcm",),
            function="dicom:write_dicom_seg",
            copies=4,
            copies_per_class=0.25,
            holds_probabilities=False,
            holds_uneven_gaps=True,
            holds_types=False,
            most_objects=1024,
        ),
    ),
    Format(
        name="microscope",
        suffixes=(".nd2", ".lif", ".czi"),
        reader="microscope.reading:read_microscope",
        frames_reader="microscope.reading:open_frames",
        position_counter="microscope.reading:count_positions",
    ),
    Format(
        name="zarr",
        suffixes=(ZARR, ".zarr"),
        reader="ome_zarr.reading:read_zarr",
        raster_reader="ome_zarr.reading:open_zarr",
        frames_reader="ome_zarr.frames:open_frames",
        is_folder=True,
        writer=Writer(
            name="ome-zarr",
            suffixes=(ZARR, ".zarr"),
            function="ome_zarr.writing:write_zarr",
            frames_function="ome_zarr.frames:write_frames",
            copies=2,
        ),
    ),
)
_OutlineWriter = partial(Writer, copies=2, holds_probabilities=False)
ANNOTATION_FORMATS = (
    AnnotationFormat(
        name="rtstruct",
        suffixes=None,
        recogniser="annotations.recognise:is_structure_set",
        reader="annotations.formats.rtstruct:read_rtstruct",
        writer=_OutlineWriter(
            name="rtstruct",
            suffixes=(".rtstruct.dcm",),
            function="annotations.formats.write_rtstruct:write_rtstruct",
            needs_series=True,
            holds_types=False,
            holds_uneven_gaps=True,
        ),
    ),
    AnnotationFormat(
        name="labelme",
        suffixes=(".json",),
        recogniser="annotations.recognise:is_labelme",
        reader="annotations.formats.labelme:read_labelme",
    ),
    AnnotationFormat(
        name="geojson",
        suffixes=(".geojson", ".json"),
        recogniser="annotations.recognise:is_geojson",
        reader="annotations.formats.geojson:read_geojson",
        writer=_OutlineWriter(
            name="geojson",
            suffixes=(".geojson",),
            function="annotations.formats.geojson:write_geojson",
            holds_volumes=False,
        ),
    ),
    AnnotationFormat(
        name="imagej",
        suffixes=(".zip", ".roi"),
        recogniser="annotations.recognise:is_imagej",
        reader="annotations.formats.imagej:read_imagej",
        writer=_OutlineWriter(
            name="imagej", suffixes=(".zip",), function="annotations.formats.imagej:write_imagej"
        ),
    ),
    AnnotationFormat(
        name="coco",
        suffixes=(".json",),
        recogniser="annotations.recognise:is_coco",
        reader="annotations.formats.coco:read_coco",
        index="annotations.formats.coco:index_coco",
        writer=_OutlineWriter(
            name="coco",
            suffixes=(".coco.json", ".json"),
            function="annotations.formats.coco:write_coco",
            holds_volumes=False,
        ),
    ),
    AnnotationFormat(
        name="aperio",
        suffixes=(".xml",),
        recogniser="annotations.recognise:is_aperio",
        reader="annotations.formats.aperio:read_aperio",
    ),
    AnnotationFormat(
        name="kaggle",
        suffixes=(".csv", ".tsv"),
        recogniser="annotations.formats.kaggle:is_run_length_table",
        reader="annotations.formats.kaggle:read_table",
        index="annotations.formats.kaggle:index_table",
    ),
    AnnotationFormat(
        name="stl",
        suffixes=(".stl",),
        recogniser="annotations.recognise:is_own_mesh",
        reader="annotations.formats.stl:read_stl",
        writer=_OutlineWriter(
            name="stl",
            suffixes=(".stl",),
            function="annotations.formats.stl:write_stl",
            copies=6,
            holds_pictures=False,
            holds_several_classes=False,
            holds_types=False,
            holds_uneven_gaps=True,
            largest_value=2**16 - 1,
        ),
    ),
)
OUTLINE_WRITERS = {
    suffix: each.writer for each in ANNOTATION_FORMATS if each.writer for suffix in each.writer.suffixes
}
BY_NAME = {each.name: each for each in FILE_FORMATS}
BY_SUFFIX = {suffix: each for each in FILE_FORMATS for suffix in each.suffixes}
WRITERS = {each.writer.name: each.writer for each in FILE_FORMATS if each.writer}
WRITERS |= {writer.name: writer for writer in OUTLINE_WRITERS.values()}


@cache
def load(function: str) -> Callable[..., Any]:
    """Import and return a function that the table names, such as "nifti:read_nifti"."""
    package = "unetkit.io" if function.startswith("annotations.") else "unetkit.io.formats"
    return resolve_name(f"{package}.{function}")


def annotation_formats_of(suffix: str) -> list[AnnotationFormat]:
    """Return the annotation formats that use a suffix. For example, three use ".json"."""
    return [each for each in ANNOTATION_FORMATS if suffix.lower() in (each.suffixes or ())]


def writer_named(name: str) -> Writer:
    """Return the writer for a value of the `format` option, such as "nifti"."""
    if name not in WRITERS:
        remedy = f"For {option('format')}, choose from {', '.join(WRITERS)}."
        raise UnetkitError(Finding("unknown_format", f"There is no mask format '{name}'.", remedy))
    return WRITERS[name]


def format_help() -> str:
    """Return the help text of the `format` option."""
    *others, last = WRITERS
    return f"The file format of the masks: {', '.join(others)} or {last}."
