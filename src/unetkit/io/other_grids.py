"""Bringing channels and masks that lie on other grids onto the grid of their image, where that is safe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unetkit import notes
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.alignment import align
from unetkit.geometry.image import Image, placeholder
from unetkit.geometry.regrid import are_inside, fraction_inside, is_same_field_of_view, resampled, voxel_size
from unetkit.geometry.spacing import on_file_grid, slice_origins
from unetkit.io.dicom.source import DicomHeader

_LEAST_OVERLAP = 0.5
"""At least this much of the smaller of two channels must lie within the other."""
_FINER = 0.99
_LOST_AT_BORDERS = 0.01


def on_finest_grid(channels: Sequence[Image]) -> list[Image]:
    """Return the images of one case's channel files, all on the grid with the smallest voxels.

    Of equal grids, the first one counts. Images that are only headers stay headers.
    """
    finest = channels[0]
    if all(each.affine is not None and each.spatial_dims == finest.spatial_dims for each in channels):
        for each in channels:
            finest = each if voxel_size(each) < _FINER * voxel_size(finest) else finest
    placed, other_grids = [], []
    for each in channels:
        try:
            placed.append(each if each is finest else align(each, finest))
        except UnetkitError:
            if not _may_resample(each, finest) or each.spatial_dims != finest.spatial_dims:
                raise
            placed.append(_resampled_channel(each, finest))
            other_grids.append(each.with_array(placeholder(each.spatial_shape, np.uint8)))
    if not (other_grids and finest.source):
        return placed
    source = replace(finest.source, channel_grids=tuple(other_grids))
    return [replace(each, source=source) for each in placed]


def placed_mask(mask: Image, like: Image) -> Image:
    """Return the mask on the grid of `like`. It is resampled only on evidence that it belongs there."""
    try:
        return align(mask, like)
    except UnetkitError:
        own, grid = on_file_grid(mask), on_file_grid(like)
        if not (_may_resample(own, grid) and (evidence := _evidence(own, grid))):
            raise
    labelled = np.argwhere(own.array.reshape(*own.spatial_shape, -1).any(axis=-1))
    inside = are_inside(labelled, own, grid)
    if len(labelled) and not inside.any():
        raise _no_overlap(mask, like, f"All labels of {mask.name} lie outside {like.name}.")
    if (inside.mean() if len(labelled) else 1) < 1 - _LOST_AT_BORDERS:
        finding = f"{1 - inside.mean():.0%} of the labelled voxels of {mask.name} lie outside {like.name}."
        notes.tell(Finding("labels_outside", finding, "They are left out.", [mask.name, like.name]))
    # The text names no file, so that a job over many such cases shows it once.
    finding = f"A mask lies on another grid than its image. It is placed by its position, because {evidence}."
    notes.tell(Finding("mask_resampled", finding, "Each voxel takes the nearest label.", [mask.name]))
    values = like.with_array(resampled(own, grid, as_labels=True))
    return replace(
        values, palette=mask.palette, channel_names=mask.channel_names, stated_labels=mask.stated_labels
    )


def _resampled_channel(image: Image, like: Image) -> Image:
    if max(fraction_inside(image, like), fraction_inside(like, image)) < _LEAST_OVERLAP:
        finding = f"The channels {image.name} and {like.name} do not overlap, or only in a small part."
        raise _no_overlap(image, like, finding)
    if len({_frame_of_reference(image), _frame_of_reference(like)} - {None}) > 1:
        finding = f"{image.name} and {like.name} state different frames of reference, so they may not match."
        remedy = "If the patient has moved between the scans, register them first."
        notes.tell(Finding("frames_of_reference_differ", finding, remedy, [image.name, like.name]))
    finding = "The channels of a case lie on different grids. They are resampled to the finest one."
    notes.tell(Finding("channels_resampled", finding, files=[image.name, like.name]))
    return replace(like.with_array(resampled(image, like)), channel_names=image.channel_names)


def _may_resample(image: Image, like: Image) -> bool:
    """A file that has lost its header lies at the origin with steps of 1, which is no position."""
    if image.affine is None or like.affine is None or len({image.patient_id, like.patient_id} - {None}) > 1:
        return False
    has_lost_header = any(np.array_equal(np.abs(each), np.eye(4)) for each in (image.affine, like.affine))
    return not (has_lost_header and sorted(image.spatial_shape) == sorted(like.spatial_shape))


def _evidence(mask: Image, like: Image) -> str | None:
    """Return why the mask belongs to the image. An overlap is no reason: any patient's mask overlaps."""
    if slice_origins(mask) is not None:  # Its missing slices would have to be made up.
        return None
    ours, theirs = _frame_of_reference(mask), _frame_of_reference(like)
    if ours and theirs:
        return "both state the same frame of reference" if ours == theirs else None
    for grid in like.source.channel_grids if like.source else ():
        try:
            align(mask, grid)
        except UnetkitError:
            continue
        return "it lies on the grid of one of the image's channels"
    is_same = mask.spatial_dims == like.spatial_dims and is_same_field_of_view(mask, like)
    return "both have the same field of view" if is_same else None


def _frame_of_reference(image: Image) -> str | None:
    return image.source.frame_of_reference_uid if isinstance(image.source, DicomHeader) else None


def _no_overlap(image: Image, like: Image, finding: str) -> UnetkitError:
    remedy = "Check that they belong together, and register them or correct their headers."
    return UnetkitError(
        Finding("geometry_disagrees", f"The geometry disagrees. {finding}", remedy, [image.name, like.name])
    )
