"""Writing masks and probability maps on the grid of the image that they belong to."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from unetkit import notes
from unetkit.atomic import atomic_path
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image, StatedLabels
from unetkit.geometry.spacing import on_file_grid
from unetkit.io import limits, registry
from unetkit.io.annotations.origin import TYPED_INSTANCES
from unetkit.io.dicom.source import DicomHeader
from unetkit.io.names import suffix
from unetkit.io.registry import BY_SUFFIX, OUTLINE_WRITERS, WRITERS, ZARR, Writer


def check_format(format: str | None) -> None:
    """Raise an error if `format` names no mask format."""
    if format is not None:
        registry.writer_named(format)


def mask_suffix(
    image: Image,
    format: str | None = None,
    *,
    planes: int = 0,
    largest_value: int = 0,
    objects: int = 0,
    has_types: bool = False,
) -> str:
    """Return the suffix for a mask of `image`. The default format can always hold the mask.

    Args:
        image: The image that the mask belongs to. Its header is enough.
        format: The format that the user chose. It is an error if that cannot hold the mask.
        planes: The number of overlapping classes, each of which has a channel.
        largest_value: The largest label value. Colours do not count.
        objects: The number of objects in a mask of instances.
        has_types: Whether each object also has a class.

    Example:
        >>> mask_suffix(read("cells.png")), mask_suffix(read("cells.png"), objects=70_000)
        ('.png', '.tif')
    """
    largest_value = max(largest_value, objects)
    if format is not None:
        writer = registry.writer_named(format)
        _check_holds_types(f"a mask of {image.name}", writer, has_types)
        _check_holds(f"a mask of {image.name}", writer, image, planes, largest_value, objects)
        return writer.suffixes[0]
    usual = image.source.mask_suffix if image.source else ".png" if image.spatial_dims == 2 else ".nii.gz"
    writer = _writer_of(usual)
    is_held = not _what_does_not_fit(writer, image, planes, largest_value, objects)
    is_held &= writer.holds_types or not has_types
    return usual if is_held and (planes <= 1 or writer.holds_planes) else _general_suffix(image, usual)


def probabilities_suffix(image: Image, format: str | None = None) -> str:
    """Return the suffix for a probability map of `image`, whose mask is written in `format`.

    It is the default mask suffix if that format holds fractions, and OME-Zarr if the mask is.

    Example:
        >>> probabilities_suffix(read("cells.png"))
        '.tif'
    """
    if format is not None and registry.writer_named(format).suffixes[0] == ZARR:
        return ZARR
    usual = mask_suffix(image)
    return usual if _writer_of(usual).holds_probabilities else _general_suffix(image, usual)


def writing_copies(suffix: str, classes: int) -> float:
    """Return the memory that writing a file with this suffix takes, in units of the array."""
    writer = _writer_of(suffix)
    return writer.copies + writer.copies_per_class * classes


def write_mask(
    path: Path | str, mask: Image, class_names: Mapping[int, str] | None = None, background: int | None = 0
) -> None:
    """Write a mask in the format of the path's suffix. The file keeps the mask's class names.

    Args:
        path: The file to write. It appears only when it is complete.
        mask: Labels, RGB colours, or one 0/1 channel for each class. Make it with `image.with_array`.
        class_names: The name of each label value. A colour's value is 0xRRGGBB. Without it, the mask's
            own `stated_labels` and `channel_names` are written.
        background: The value that is no class, if the mask has no `stated_labels` that say so.

    Example:
        >>> write_mask("bone.nii.gz", image.with_array(image.array > 300), {1: "bone"})
    """
    path = Path(path)
    writer = outline_writer(path) or _writer_of(suffix(path), path)
    mask = _with_names(replace(mask, array=_as_labels(path, mask.array)), class_names, background)
    is_wide = mask.array.dtype != np.uint8 and np.iinfo(mask.array.dtype).max > writer.largest_value
    _check_holds_types(path, writer, bool(mask.stated_labels and mask.stated_labels.kind == TYPED_INSTANCES))
    _check_holds(path, writer, mask, mask.channels, int(mask.array.max()) if is_wide else 0, objects=0)
    if mask.source is not None and mask.source.slice_origins is not None and not writer.holds_uneven_gaps:
        finding = f"The slices of {mask.name} have uneven gaps, but those of {path} lie at the mean gap."
        remedy = f"{option('format', 'dicom-seg')} keeps the true positions."
        notes.tell(Finding("uneven_gaps_not_kept", finding, remedy, [path]))
    _write(path, writer, mask)


def mask_paths(path: Path, class_names: Sequence[str]) -> list[Path]:
    """Return the files of one mask. A format that holds one class has a file for each, named for it.

    Example:
        >>> [each.name for each in mask_paths(Path("ct.stl"), ["liver", "left kidney"])]
        ['ct_liver.stl', 'ct_left_kidney.stl']
    """
    writer = outline_writer(path)
    if writer is None or writer.holds_several_classes or len(class_names) < 2:
        return [path]
    words = [re.sub(r"\W+", "_", name).strip("_") for name in class_names]
    if len({each.casefold() for each in words}) < len(words):
        words = [f"{each}_{place}" for place, each in enumerate(words, start=1)]
    return [path.with_stem(f"{path.stem}_{each}") for each in words]


def write_mask_files(paths: Sequence[Path], mask: Image, object_name: str | None = None) -> None:
    """Write a mask to the files that `mask_paths` names. Outlines of objects get the class `object_name`."""
    if (writer := outline_writer(paths[0])) and object_name:
        mask = _with_names(mask, {1: object_name}, 0)
    if writer is None or len(paths) == 1:
        write_mask(paths[0], mask)
        return
    from unetkit.io.annotations.traced_mask import mask_runs

    for path, runs in zip(paths, mask_runs(on_file_grid(mask)).by_class(), strict=True):
        with atomic_path(path) as partial:
            registry.load(writer.function)(partial, runs)


def write_probabilities(path: Path | str, image: Image) -> None:
    """Write a probability map with one float32 channel for each class, named by `image.channel_names`.

    Example:
        >>> write_probabilities("p.nii.gz", replace(image.with_array(values), channel_names=("liver",)))
    """
    path = Path(path)
    writer = _writer_of(suffix(path), path)
    if not writer.holds_probabilities:
        raise _does_not_fit(path, writer, "probabilities")
    array = image.array.astype(np.float32, copy=False)
    _write(path, writer, replace(image, array=array, palette=None, stated_labels=None))


def outline_writer(path: Path) -> Writer | None:
    """Return the writer of the annotation format that the path's suffix names, if it names one."""
    return next(
        (each for ending, each in OUTLINE_WRITERS.items() if path.name.lower().endswith(ending)), None
    )


def _writer_of(suffix: str, path: Path | None = None) -> Writer:
    writer = BY_SUFFIX[suffix].writer if suffix in BY_SUFFIX else OUTLINE_WRITERS.get(suffix)
    if writer is None or suffix not in writer.suffixes:
        remedy = f"Its name must end in {', '.join(each.suffixes[0] for each in WRITERS.values())}."
        raise UnetkitError(Finding("unknown_format", f"Cannot write {path}.", remedy, [path]))
    return writer


def _general_suffix(image: Image, usual: str) -> str:
    """Return the suffix of a format that holds any mask or probability map of the image."""
    return ".tif" if usual == ".png" and image.spatial_dims == 2 else ".nii.gz"


def _what_does_not_fit(writer: Writer, grid: Image, planes: int, largest_value: int, objects: int) -> str:
    if grid.spatial_dims == 3 and not writer.holds_volumes:
        return "a volume"
    if grid.spatial_dims == 2 and not writer.holds_pictures:
        return "a picture"
    is_series = isinstance(grid.source, DicomHeader) and grid.source.slices and grid.affine is not None
    if writer.needs_series and not is_series:
        return "the mask of anything but DICOM slices that have positions"
    if planes not in (0, 1, 3) and not writer.holds_planes:  # Three channels can be stored as colours.
        return f"{planes} overlapping classes"
    if largest_value > writer.largest_value:
        return f"the value {largest_value:,}"
    has_plane_for_each_object = math.isfinite(writer.most_objects)
    values = objects * math.prod(grid.spatial_shape)
    if objects > writer.most_objects or (has_plane_for_each_object and values > limits.MAX_VALUES):
        return f"{objects:,} objects"
    return ""


def _check_holds_types(subject: Path | str, writer: Writer, has_types: bool) -> None:
    if has_types and not writer.holds_types:
        raise _does_not_fit(subject, writer, "objects that each have a class")


def _check_holds(
    subject: Path | str, writer: Writer, grid: Image, planes: int, largest_value: int, objects: int
) -> None:
    if content := _what_does_not_fit(writer, grid, planes, largest_value, objects):
        raise _does_not_fit(subject, writer, content)


def _does_not_fit(subject: Path | str, writer: Writer, content: str) -> UnetkitError:
    finding = f"Cannot write {subject}: {writer.name.upper()} cannot hold {content}."
    remedy = f"Use {option('format', 'tiff')} or {option('format', 'nifti')}."
    return UnetkitError(Finding("format_cannot_hold", finding, remedy, [subject] * isinstance(subject, Path)))


def _as_labels(path: Path, array: np.ndarray) -> np.ndarray:
    """Keep an unsigned type, and turn any other into the smallest unsigned type that holds the values."""
    if array.dtype in (np.uint8, np.uint16, np.uint32):
        return array
    if array.min() >= 0 and array.max() < 2**32:
        labels = array.astype(np.min_scalar_type(int(array.max())))
        if np.array_equal(labels, array):
            return labels
    finding = f"Cannot write {path}: a mask holds whole numbers from 0 to {2**32 - 1:,}."
    raise UnetkitError(Finding("not_labels", finding, "Round or threshold the values first.", [path]))


def _with_names(mask: Image, class_names: Mapping[int, str] | None, background: int | None) -> Image:
    """Return the mask with everything that its file is to state in `stated_labels` and `channel_names`."""
    labels, has_channels = mask.stated_labels, mask.axes.endswith("c")
    channel_names = mask.channel_names if has_channels or labels else None
    if labels is None and (class_names or channel_names or background):
        labels = StatedLabels(background=background)
    if labels and class_names:
        labels = replace(labels, names=tuple(class_names.items()))
        is_colour = mask.channels == 3 and mask.array.max() > 1
        if mask.channels == len(class_names) and (mask.channels > 1 or channel_names) and not is_colour:
            channel_names = tuple(class_names.values())
    return replace(mask, stated_labels=labels, channel_names=channel_names)


def _write(path: Path, writer: Writer, image: Image) -> None:
    if image.axes.endswith("c") and image.channels == 1:
        image = replace(image, array=image.array[..., 0], axes=image.spatial_axes)
    write = registry.load(writer.function)
    if outline_writer(path):
        from unetkit.io.annotations.traced_mask import mask_runs

        with atomic_path(path) as partial:
            write(partial, mask_runs(on_file_grid(image)))
        return
    # A format that is a folder makes itself atomic, because it can also be written in parts.
    with nullcontext(path) if BY_SUFFIX[suffix(path)].is_folder else atomic_path(path) as partial:
        write(partial, on_file_grid(image))
