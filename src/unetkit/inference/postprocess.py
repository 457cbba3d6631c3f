"""From probabilities on the working grid to labels on the image's own grid, whole or for one box."""

from collections.abc import Sequence

import numpy as np

from unetkit.config.plan import PostProcessing
from unetkit.geometry.boxes import Crop, Shape, extent, inside, whole
from unetkit.geometry.image import Image
from unetkit.geometry.orientation import canonical_shape, from_canonical
from unetkit.geometry.resample import Resizing
from unetkit.inference.blockwise.components import BlockMask, ConnectedComponents, Packed
from unetkit.labels.scheme import Annotation
from unetkit.preprocessing.targets import Targets

_CORE_THRESHOLD = 0.7  # a doubtful neck between two cores should part them
_DECIDED_VOXELS = 2**19  # at once, which stays in the processor's cache


def annotate(scores: np.ndarray, image: Image, targets: Targets) -> Annotation:
    labels = label(scores, Resizing.whole(scores.shape[1:], canonical_shape(image)), targets)
    if targets.scheme.label_kind.has_objects:
        labels = np.cumsum(np.bincount(labels[labels > 0], minlength=1) > 0, dtype=np.int32)[labels]
    return annotation(from_canonical(labels, image), targets)


def annotation(labels: np.ndarray, targets: Targets) -> Annotation:
    return targets.scheme.label_kind.annotation(labels)


def label(scores: np.ndarray, resizing: Resizing, targets: Targets) -> np.ndarray:
    """Class indices, objects' numbers (with gaps), or a trailing 0/1 plane for each overlapping class."""
    if targets.scheme.label_kind.has_planes:
        planes = np.empty((len(scores), *extent(resizing.box)), np.uint8)
        for plane, out in zip(scores, planes, strict=True):
            out[...] = decide(plane[None], resizing)
        return np.moveaxis(planes, 0, -1)
    classes = decide(class_planes(scores, targets), resizing)
    if not targets.scheme.label_kind.has_objects:
        return classes
    return _objects(classes.view(bool), scores[1] if targets.separation == "core" else None, resizing)


def class_planes(scores: np.ndarray, targets: Targets) -> np.ndarray:
    return scores[: len(targets.scheme.names)]


def decide(scores: np.ndarray, resizing: Resizing) -> np.ndarray:
    """Enlarge piece by piece with a running argmax, so that classes × voxels is never held."""
    classes, held = np.zeros(extent(resizing.box), np.uint8), Crop(scores, resizing.source, resizing.old)
    for piece in resizing.pieces(_DECIDED_VOXELS):
        planes, out = held[piece.source], classes[inside(piece.box, resizing.box)]
        if len(planes) == 1:
            np.greater(piece(planes[0]), 0.5, out=out.view(bool))
            continue
        background, best = 1 - planes.sum(axis=0), None
        # Resizing takes weighted means, so a class that nowhere beats the background will not after it.
        for index in (index for index, plane in enumerate(planes) if (plane > background).any()):
            plane = piece(planes[index])
            best = np.array(piece(background)) if best is None else best
            np.maximum(out, (plane > best).view(np.uint8) * np.uint8(index + 1), out=out)
            np.maximum(best, plane, out=best)
    return classes


def marks(scores: np.ndarray, targets: Targets) -> list[Packed]:
    """What a clean-up judges: the foreground, or the cores and then the foreground."""
    planes = class_planes(scores, targets)
    if targets.separation == "core":
        return [Packed.of(scores[1] > _CORE_THRESHOLD), Packed.of(scores[0] > 0.5)]
    if len(planes) == 1:
        return [Packed.of(planes[0] > 0.5)]
    return [Packed.of(planes.max(axis=0) > (0.5 if targets.independent else 1 - planes.sum(axis=0)))]


def unwanted(marked: Sequence[BlockMask], targets: Targets, settings: PostProcessing) -> list[BlockMask]:
    """What is to go of each of the `marks`."""
    parts = ConnectedComponents(marked[0], corners=not targets.separation)
    sizes = parts.sizes()
    small = sizes < max(settings.min_voxels, sizes.max(initial=0) if settings.largest_component else 0)
    if targets.separation != "core":
        return [parts.where(small)]
    # A small core splits nothing off, and foreground that is left without a core goes.
    bodies = ConnectedComponents(marked[1], corners=False)
    return [parts.where(small), bodies.where(bodies.sizes(within=parts.where(~small)) == 0)]


def erase(scores: np.ndarray, masks: Sequence[np.ndarray], targets: Targets) -> None:
    """`masks` are the `unwanted` ones."""
    if targets.separation == "core":
        np.copyto(scores[1], 0.5, where=masks[0])
    np.copyto(class_planes(scores, targets), 0, where=masks[-1])


def clean(
    scores: np.ndarray, targets: Targets, settings: PostProcessing, in_place: bool = False
) -> np.ndarray:
    """Erase the unwanted parts of the foreground."""
    if settings == PostProcessing():
        return scores
    masks = [mask[whole(mask.shape)] for mask in unwanted(_whole_marks(scores, targets), targets, settings)]
    scores = scores if in_place else scores.copy()
    erase(scores, masks, targets)
    return scores


def part_sizes(scores: np.ndarray, targets: Targets) -> np.ndarray:
    """Of the connected parts of the foreground, or of the cores."""
    return ConnectedComponents(_whole_marks(scores, targets)[0], corners=not targets.separation).sizes()


def _whole_marks(scores: np.ndarray, targets: Targets) -> list[BlockMask]:
    shape = scores.shape[1:]
    return [BlockMask(shape, [(whole(shape), packed)]) for packed in marks(scores, targets)]


def tally(scores: np.ndarray, targets: Targets) -> np.ndarray:
    """For each class, the overlap and the sizes that the model expects of its mask. Boxes' tallies add up."""
    sums = []
    for plane in class_planes(scores, targets):
        # The faint haze over a large background would otherwise outweigh a small object.
        likely = plane[plane > 0.05]
        chosen = likely[likely > 0.5]
        sums.append((chosen.sum(), likely.sum() + chosen.size))
    return np.array(sums, np.float64)


def uncertainty(tallied: np.ndarray) -> float:
    """One less the Dice that the model itself expects of its mask, over the classes that it suspects."""
    doubts = [1 - 2 * overlap / sizes for overlap, sizes in tallied if sizes]
    return float(np.mean(doubts)) if doubts else 0.0


def first_voxels(objects: np.ndarray, count: int, corner: Sequence[int], shape: Shape) -> np.ndarray:
    """Where on the whole grid each of a box's objects begins, as a flat index; beyond it for absent ones."""
    begins = objects > 0
    begins[..., 1:] &= objects[..., 1:] != objects[..., :-1]
    places = np.unravel_index(np.flatnonzero(begins), begins.shape)
    flat = np.ravel_multi_index(tuple(axis + at for axis, at in zip(places, corner, strict=True)), shape)
    first = np.full(count + 1, np.prod(shape, dtype=np.int64))
    np.minimum.at(first, objects[places], flat)
    return first[1:]


def _objects(mask: np.ndarray, cores: np.ndarray | None, resizing: Resizing) -> np.ndarray:
    """Grow each core out to the mask's border. A part of the mask with no core is an object too."""
    from scipy import ndimage

    if cores is None:
        return ndimage.label(mask)[0]
    from skimage.segmentation import watershed

    seeds, count = ndimage.label(cores > _CORE_THRESHOLD)
    seeds = resizing.nearest(seeds) * mask
    # Only seeds beside an unseeded voxel can grow, and flooding from the others would be most of the time.
    unseeded = mask & (seeds == 0)
    open_ground = _with_neighbours(unseeded) & mask
    objects = np.maximum(seeds, watershed(-resizing(cores), seeds * open_ground, mask=open_ground))
    if (coreless := unseeded & (objects == 0)).any():
        objects[coreless] = ndimage.label(coreless)[0][coreless] + count
    return objects


def _with_neighbours(mask: np.ndarray) -> np.ndarray:
    """As SciPy's dilation, which takes twenty times as long."""
    wider = mask.copy()
    for axis in range(mask.ndim):
        source, target = mask.swapaxes(0, axis), wider.swapaxes(0, axis)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return wider
