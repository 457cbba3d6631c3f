"""The clean-up, which erases small and unsure parts of the foreground from the scores.

One rule, `unwanted`, serves whole images and blocks. They differ only in how they find connected components.
"""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from unetkit.config.plan import PostProcessing
from unetkit.inference.decode import Decoder
from unetkit.inference.instances import CORE_THRESHOLD

Mask = TypeVar("Mask")

CONFIDENT = 0.85
"""The model is confident of a voxel whose probability is above this."""
SIZEABLE_VOXELS = {2: 50, 3: 125}
"""So many confident working voxels make an object, in 2D and in 3D. It is about 7×7, or 5×5×5."""


class Components(Protocol[Mask]):
    """The connected components of a mask."""

    def sizes(self, within: Mask | None = None) -> np.ndarray:
        """Return the voxels of each component, or only those that lie in another mask."""

    def where(self, chosen: np.ndarray) -> Mask:
        """Return the mask of the components that are true in `chosen`."""


class ArrayComponents:
    """The components of a mask in memory. With `corners`, voxels that touch diagonally are connected."""

    def __init__(self, mask: np.ndarray, corners: bool) -> None:
        from scipy import ndimage

        self._mask = mask
        self._numbers, self._count = ndimage.label(mask, np.ones((3,) * mask.ndim) if corners else None)

    def sizes(self, within: np.ndarray | None = None) -> np.ndarray:
        counted = self._numbers[self._mask if within is None else within]
        return np.bincount(counted, minlength=self._count + 1)[1:]

    def where(self, chosen: np.ndarray) -> np.ndarray:
        return np.r_[False, chosen][self._numbers] if chosen.any() else np.zeros_like(self._mask)


class Unwanted(NamedTuple, Generic[Mask]):
    """What a clean-up erases."""

    masks: list[Mask]
    """The unwanted cores, if the model has any, and then the unwanted foreground."""
    confident_objects: int
    """How many of the erased objects were confident and sizeable, although the settings allow it."""


def is_active(settings: PostProcessing) -> bool:
    """Return whether the settings can erase anything."""
    return settings.largest_component or settings.min_voxels > 0


def protecting_objects(settings: PostProcessing, dims: int) -> PostProcessing:
    """Return settings that spare confident, sizeable objects, unless they set their own size for that."""
    if settings.protected_voxels or not is_active(settings):
        return settings
    return settings.model_copy(update={"protected_voxels": SIZEABLE_VOXELS[dims]})


def clean(scores: np.ndarray, decoder: Decoder) -> int:
    """Erase the unwanted parts from the scores of a whole image, in place.

    Return how many confident, sizeable objects were among them.
    """
    if not is_active(decoder.clean_up):
        return 0
    found = unwanted(judged_masks(scores, decoder), decoder, ArrayComponents, scores.ndim - 1)
    erase(scores, found.masks, decoder)
    return found.confident_objects


def judged_masks(scores: np.ndarray, decoder: Decoder) -> list[np.ndarray]:
    """Return the masks that a clean-up looks at: the foreground, its confident voxels, and any cores."""
    masks = [decoder.foreground(scores), decoder.foreground_probability(scores) > CONFIDENT]
    if decoder.separation == "core":
        masks.append(decoder.object_planes(scores)[1] > CORE_THRESHOLD)
    return masks


def unwanted(
    judged: Sequence[Mask], decoder: Decoder, components: Callable[[Mask, bool], Components[Mask]], dims: int
) -> Unwanted[Mask]:
    """Decide what is erased, given the `judged_masks` of the whole working grid."""
    foreground, confident, *cores = judged
    settings = decoder.clean_up
    objects = components(foreground, not decoder.targets.separation)
    sizes, masks = objects.sizes(), []
    if cores:
        # A small core splits nothing off, and foreground that is left without a core goes.
        parts = components(cores[0], False)
        is_small = _is_small(parts.sizes(), settings)
        small_cores = is_small & ~_is_protected(parts.sizes(within=confident), settings)
        masks.append(parts.where(small_cores))
        goes = objects.sizes(within=parts.where(~small_cores)) == 0
    else:
        goes = _is_small(sizes, settings)
    # Counting is a pass over the image, and specks that are too small to be sizeable do not need it.
    limit = settings.protected_voxels or SIZEABLE_VOXELS[dims]
    confident_voxels = (
        objects.sizes(within=confident) if (sizes[goes] >= limit).any() else np.zeros_like(sizes)
    )
    goes &= ~_is_protected(confident_voxels, settings)
    sizeable = confident_voxels >= limit
    return Unwanted([*masks, objects.where(goes)], int((goes & sizeable).sum()))


def erase(scores: np.ndarray, masks: Sequence[np.ndarray], decoder: Decoder) -> None:
    """Erase the `Unwanted.masks` from scores that cover the same box, in place."""
    if decoder.separation == "core":
        np.copyto(decoder.object_planes(scores)[1], 0.5, where=masks[0])
    if masks[-1].any():
        np.copyto(decoder.class_planes(scores), 0, where=masks[-1])
        if decoder.targets.first_object_plane:
            np.copyto(decoder.object_planes(scores)[0], 0, where=masks[-1])


def _is_small(sizes: np.ndarray, settings: PostProcessing) -> np.ndarray:
    return sizes < max(settings.min_voxels, sizes.max(initial=0) if settings.largest_component else 0)


def _is_protected(confident_voxels: np.ndarray, settings: PostProcessing) -> np.ndarray:
    return confident_voxels >= (settings.protected_voxels or np.inf)
