"""What a few sample files show where names are not enough: masks, photographs and copies of the labels.

A file that cannot be read as pixels gives no evidence here. Reading its case reports any fault.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np

from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image
from unetkit.io import read_header_only
from unetkit.io.frames.reading import first_frame
from unetkit.io.options import ReadOptions
from unetkit.io.reading import read_sample

_MIN_FAMILY_FRACTION = 1 / 32
_FEW_FILES = 8
_SAMPLES = 3
_SAMPLE_VOXELS = 300_000
_MAX_MASK_VALUES = 8
_MAX_COLOUR_CHANNELS = 4
_MIN_REGION_VOXELS = 16
_RIM_VOXELS = 2
_MIN_CHANGES = 50
_STEADY = 0.7
"""Steps that agree less steps that disagree, as a fraction of all. It is near 0 for an image."""


def families(entries: Sequence[ListedFile]) -> list[list[ListedFile]]:
    """Group the files that are named alike, and so probably play the same part in their cases."""
    counts = Counter(chunk for entry in entries for chunk in set(entry.chunks))
    often = max(2, _MIN_FAMILY_FRACTION * len(entries)) if len(entries) > _FEW_FILES else 1
    usual = {chunk for chunk, count in counts.items() if count >= often and chunk.isalpha()}
    found = defaultdict(list)
    for entry in entries:
        shared = tuple(filter(usual.__contains__, entry.chunks))
        found[shared, len(entry.folders), len(entry.chunks), entry.suffix.lower()].append(entry)
    return list(found.values())


def are_masks(family: Sequence[ListedFile], reading: ReadOptions) -> bool:
    """Return whether the files are made of flat regions. Files that hold only zeros are empty masks."""
    is_empty = False
    for image in _samples(family, reading):
        values = _middle_channel(image)
        if image.stated_labels is not None or values.min() != values.max():
            return image.stated_labels is not None or _is_flat(_lines(values))
        is_empty = not values.any()
    return is_empty


def are_photographs(family: Sequence[ListedFile], reading: ReadOptions) -> bool:
    """Return whether the files are clearly images. A blurred or JPEG mask is neither flat nor an image."""
    for image in _samples(family, reading):
        lines = _lines(_middle_channel(image)).astype(np.float32)
        if (span := np.ptp(lines)) > 0:
            levels = (lines - lines.min()) / span
            is_two_toned = np.mean((levels < 0.05) | (levels > 0.95)) > 0.8 and np.mean(lines == 0) > 0.2
            is_two_toned &= np.mean(levels > 0.95) > np.mean((levels > 0.25) & (levels < 0.75))
            is_busy = np.mean(lines[:, 1:] != lines[:, :-1]) > 0.3 if lines.shape[1] > 1 else False
            return bool(is_busy and not is_two_toned and not _is_flat(lines))
    return False


def dimensions(entry: ListedFile, reading: ReadOptions) -> tuple[int, int] | None:
    """Return the numbers of axes and channels that the header states. Grey and colour count as one kind."""
    try:
        image = read_header_only([first_frame(entry.source, reading)], reading)
    except UnetkitError:
        return None
    is_picture = image.spatial_dims == 2 and image.channels <= _MAX_COLOUR_CHANNELS
    return image.spatial_dims, 1 if is_picture else image.channels


def computed_from_labels(
    cases: Sequence[tuple[Sequence[ListedFile], ListedFile]], reading: ReadOptions
) -> set[int]:
    """Return which of each case's image files give the labels away, judging by a few cases.

    `cases` holds the image files and a mask of each case. Flows, distance maps and masked images are constant
    away from the labels and nowhere else. Or, as weight maps do, they rise or fall steadily with the distance
    from the labels. An overlay equals another file there and nowhere else.
    """
    suspects: set[int] | None = None
    for files, mask in cases[:: max(1, len(cases) // _SAMPLES)][:_SAMPLES]:
        regions = _regions(mask, reading)
        images = [next(_samples([file], reading), None) for file in files] if regions else []
        arrays = [_channels_last(image) for image in images if image is not None]
        if not regions or [array.shape[:-1] for array in arrays] != [regions[0].shape] * len(files):
            continue
        found = {at for at in range(len(arrays)) if _shows_labels(arrays, at, *regions)}
        suspects = found if suspects is None else suspects & found
        if not suspects:
            break
    return suspects if suspects and len(suspects) < len(cases[0][0]) else set()


def _regions(mask: ListedFile, reading: ReadOptions) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the labelled voxels, and the voxels that lie well away from them."""
    from scipy import ndimage

    if (image := next(_samples([mask], reading), None)) is None:
        return None
    values = _channels_last(image).max(axis=-1)
    inside = values != values.flat[0]
    away = ~ndimage.maximum_filter(inside, 2 * _RIM_VOXELS + 1)
    return (inside, away) if min(inside.sum(), away.sum()) >= _MIN_REGION_VOXELS else None


def _shows_labels(arrays: list[np.ndarray], at: int, inside: np.ndarray, away: np.ndarray) -> bool:
    own_inside, own_away = arrays[at][inside], arrays[at][away]
    if ((own_away == own_away[0]).all(axis=0) & (own_inside != own_away[0]).any(axis=0)).any():
        return True
    if _follows_distance(arrays[at], away):
        return True
    return any(
        other.shape[-1] == 1 < own_away.shape[-1]
        and (other[away] == own_away).all()
        and (other[inside] != own_inside).any()
        for other in arrays
    )


def _follows_distance(array: np.ndarray, away: np.ndarray) -> bool:
    """Noise makes an image go up and down from voxel to voxel. A map of the labels goes one way."""
    from scipy import ndimage

    step = ceil((away.size / _SAMPLE_VOXELS) ** (1 / away.ndim))
    sample = (slice(None, None, step),) * away.ndim
    distance, values = ndimage.distance_transform_edt(away[sample]), array[sample].astype(np.float32)
    agreements = np.concatenate(
        [
            (np.sign(np.diff(values, axis=axis)) * np.sign(further)[..., None])[np.abs(further) > 0.5]
            for axis in range(away.ndim)
            for further in [np.diff(distance, axis=axis)]
        ]
    )
    changes = np.count_nonzero(agreements, axis=0)
    return bool(((changes >= _MIN_CHANGES) & (np.abs(agreements.sum(axis=0)) > _STEADY * changes)).any())


def _samples(family: Sequence[ListedFile], reading: ReadOptions) -> Iterator[Image]:
    for entry in family[:: max(1, len(family) // _SAMPLES)][: _SAMPLES + 1]:
        try:
            yield read_sample(first_frame(entry.source, reading), reading)
        except UnetkitError:
            continue


def _channels_last(image: Image) -> np.ndarray:
    return image.array if "c" in image.axes else image.array[..., None]


def _middle_channel(image: Image) -> np.ndarray:
    return _channels_last(image)[..., image.channels // 2]


def _lines(values: np.ndarray) -> np.ndarray:
    lines = values.reshape(-1, values.shape[-1], order="A")
    return lines[:: max(1, lines.size // _SAMPLE_VOXELS)]


def _is_flat(lines: np.ndarray) -> bool:
    """A mask has a handful of values, or its value seldom changes except at the rim of the background."""
    distinct, counts = np.unique(lines, return_counts=True)
    if len(distinct) <= _MAX_MASK_VALUES:
        return True
    background = lines == distinct[counts.argmax()]
    changes = (lines[:, 1:] != lines[:, :-1]) & ~background[:, 1:] & ~background[:, :-1]
    return bool(changes.sum() < 0.15 * (~background).sum())
