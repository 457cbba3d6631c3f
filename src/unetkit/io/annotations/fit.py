"""Whether outlines belong to an image, and the errors for those that do not."""

from pathlib import Path

import numpy as np

from unetkit import notes
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.image import Image, size_text
from unetkit.io.annotations.outlines import Outlines
from unetkit.io.annotations.traced_mask import downsampling_yx
from unetkit.util.text import counted, some


def image_needed(path: Path) -> UnetkitError:
    """Return the error for an annotation file that is read without its image."""
    finding = f"{path} holds annotations that have no grid of their own."
    remedy = f"Give the image that they belong to, with {option('images')}, or to `read_mask` as `like`."
    return UnetkitError(Finding("image_needed", finding, remedy, [path]))


def other_image(path: Path, grid: Image, reason: str) -> UnetkitError:
    """Return the error for an annotation file that does not belong to the image."""
    remedy = "Pair it with the image that it was drawn on, at that image's full size."
    finding = f"{path} does not fit {grid.name}: {reason}."
    return UnetkitError(Finding("outlines_of_another_image", finding, remedy, [path, grid.name]))


def check_fits(outlines: Outlines, grid: Image, shape_zyx: tuple[int, ...]) -> None:
    """Refuse outlines that state another size than the grid has, or that mostly lie outside it."""
    path, scale = outlines.path, np.array(downsampling_yx(grid))
    size = scale * shape_zyx[1:]
    if grid.spatial_dims == 3 and not outlines.has_slices:
        raise other_image(path, grid, "it describes a picture, but the image is a volume")
    if outlines.size_yx and (np.abs(size - outlines.size_yx) >= scale).any():
        sizes = (
            f"{size_text(outlines.size_yx)} pixels, but the image has {size_text(tuple(size.astype(int)))}"
        )
        raise other_image(path, grid, f"it was drawn on {sizes}")
    if not (count := len(outlines.object_classes)):
        return
    # For each part, whether some corner lies on the inner side of each of the image's four borders.
    reaches = (outlines.part_slices >= 0) & (outlines.part_slices < shape_zyx[0])
    for values, end in ((outlines.edges[:, 1], size[0]), (outlines.edges[:, 0], size[1])):
        for is_beyond in (values < 0, values > end):
            if is_beyond.any():
                reaches &= np.bincount(outlines.edge_parts[~is_beyond], minlength=len(reaches)) > 0
    is_outside = np.bincount(outlines.part_objects, reaches, count) == 0
    is_outside &= np.bincount(outlines.part_objects, minlength=count) > 0
    outside = int(is_outside.sum())
    # A structure set often covers more of the body than a second scan does.
    if outside == count or (2 * outside > count and not outlines.are_structures):
        raise other_image(path, grid, f"{outside:,} of its {counted(count, 'outline')} lie outside the image")
    if outside:
        names = some(outlines.names[at] for at in np.unique(outlines.object_classes[is_outside]))
        finding = f"{outside:,} of the {count:,} outlines in {path} lie outside {grid.name} ({names})."
        notes.tell(Finding("outlines_outside", finding, "Check that the two belong together.", [path]))
