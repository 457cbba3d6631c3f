"""The clean-ups that are safe to try. A few validation cases cannot show that, so the true masks must."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

from unetkit.config.plan import PostProcessing
from unetkit.dataset.cases import CaseInfo
from unetkit.inference.decode import Decoder
from unetkit.inference.postprocess import ArrayComponents, protecting_objects
from unetkit.preprocessing.targets import Targets
from unetkit.training.store import PreprocessedCases

_MOST_VOXELS, _FEWEST_CASES = 8_000_000, 8
_FRAGMENT_FRACTIONS = (0.4, 0.0, 0.7)  # of a small true object's size
_CORE_FRACTION = 0.5  # of a small object
_NARROW_VOXELS = {2: 5, 3: 3}  # a network is apt to leave a gap in anything narrower
_THICK_FRACTION = {2: 0.9, 3: 0.8}  # even a solid object loses its edges, and more of them in 3D


def clean_ups_to_try(store: PreprocessedCases, cases: Sequence[CaseInfo]) -> list[PostProcessing]:
    """Return the clean-ups that are safe for these true masks. The first is the best guess."""
    samples, targets = store.samples(cases), store.targets
    if targets.scheme.label_kind.has_objects:
        found = object_clean_ups(np.concatenate([sample.object_sizes for sample in samples]), targets)
    else:
        first = store.preprocessing.working_channels
        masks = (sample.planes[first : first + targets.planes].astype(np.float32) for sample in samples)
        found = [PostProcessing(), *safe_clean_ups(masks, targets)]
    return [protecting_objects(each, store.preprocessing.image_dims) for each in found]


def object_clean_ups(true_sizes: np.ndarray, targets: Targets) -> list[PostProcessing]:
    """Return limits for fragments, which all lie well below the sizes of the small true objects."""
    # The smallest tenth may be mere slivers, cut off by the image's edge.
    small = (np.percentile(true_sizes, [10, 25]) / [1, 2]).max() if len(true_sizes) else 0
    limits = [fraction * small for fraction in _FRAGMENT_FRACTIONS]
    by_objects = [PostProcessing(min_voxels=int(limit)) for limit in limits]
    by_cores = [PostProcessing(min_voxels=int(_CORE_FRACTION * limit)) for limit in limits]
    if targets.flow_planes:
        by_objects.append(by_cores[0].model_copy(update={"ignore_flows": True}))
    return list(dict.fromkeys(by_cores if targets.separation == "core" else by_objects))


def safe_clean_ups(true_masks: Iterable[np.ndarray], targets: Targets) -> list[PostProcessing]:
    """Return those that would leave the true masks alone, also with the small gaps that a prediction has."""
    sizes, sturdy, voxels = [], [], 0
    for planes in true_masks:
        foreground = Decoder(targets).foreground(planes)
        found = ArrayComponents(foreground, corners=True).sizes()
        if found.size:
            sizes.append(found)
            sturdy.append(_is_solid(foreground, found))
        voxels += foreground.size
        if voxels > _MOST_VOXELS and len(sizes) >= _FEWEST_CASES:
            break
    if not sizes or np.mean(sturdy) < 0.75:
        return []
    if np.mean([found.max() >= 0.98 * found.sum() for found in sizes]) >= 0.95:
        return [PostProcessing(largest_component=True)]
    # The smallest tenth may be mere slivers, cut off by the image's edge.
    min_voxels = int((np.percentile(np.concatenate(sizes), [10, 25]) / [4, 8]).max())
    return [PostProcessing(min_voxels=min_voxels)] if min_voxels > 1 else []


def _is_solid(mask: np.ndarray, sizes: np.ndarray) -> bool:
    """Return whether the largest part stays nearly whole without its narrow parts, unlike a vessel tree."""
    thick = ndimage.grey_opening(mask, (_NARROW_VOXELS[mask.ndim],) * mask.ndim)
    parts = ndimage.label(thick, np.ones((3,) * mask.ndim))[0]
    return bool(np.bincount(parts[thick]).max(initial=0) >= _THICK_FRACTION[mask.ndim] * sizes.max())
