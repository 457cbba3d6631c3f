"""From probabilities on the working grid to labels on the image's own grid."""

import numpy as np

from unetkit.data.labels import Annotation
from unetkit.data.preprocess import canonical_shape
from unetkit.data.resample import resize, resize_nearest, slabs
from unetkit.data.targets import Targets
from unetkit.io import Image, from_canonical
from unetkit.planning.plan import CleanUp

_CORE_THRESHOLD = 0.7  # a doubtful neck between two cores should part them


def annotate(scores: np.ndarray, image: Image, targets: Targets) -> Annotation:
    shape = canonical_shape(image)
    if targets.scheme.kind == "overlapping":
        planes = [decide(plane[None], shape) for plane in scores]
        return Annotation(from_canonical(np.stack(planes, axis=-1), image))
    classes = decide(class_planes(scores, targets), shape)
    if targets.scheme.kind != "instances":
        return Annotation(from_canonical(classes, image))
    objects = _objects(classes.view(bool), scores[1] if targets.separation == "core" else None)
    return Annotation(from_canonical(classes, image), from_canonical(objects, image))


def within(found: Annotation, inside: np.ndarray) -> Annotation:
    classes = found.classes * (inside[..., None] if found.classes.ndim > inside.ndim else inside)
    return Annotation(classes, None if found.instances is None else _renumbered(found.instances * inside))


def class_planes(scores: np.ndarray, targets: Targets) -> np.ndarray:
    return scores[: len(targets.scheme.names)]


def decide(scores: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Enlarge slab by slab with a running argmax, so that classes × voxels is never held."""
    classes = np.zeros(shape, np.uint8)
    for rows, slab in slabs(scores, shape[0]):
        size = (slab.shape[1], *shape[1:])
        if len(slab) == 1:
            classes[rows] = resize(slab[0], size) > 0.5
            continue
        # A winner holds at least an even share, and enlarging raises no value.
        contenders = [index for index, plane in enumerate(slab) if plane.max() >= 1 / (len(slab) + 1)]
        if not contenders:
            continue
        best = resize(1 - slab.sum(axis=0), size)
        for index in contenders:
            plane = resize(slab[index], size)
            np.copyto(classes[rows], index + 1, where=plane > best)
            np.maximum(best, plane, out=best)
    return classes


def components(scores: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """The connected parts of the foreground, or of the cores, numbered from 1; and the size of each."""
    from scipy import ndimage

    planes = class_planes(scores, targets)
    if targets.separation:
        parts = ndimage.label(
            scores[1] > _CORE_THRESHOLD if targets.separation == "core" else scores[0] > 0.5
        )[0]
    else:
        threshold = 0.5 if targets.independent or len(planes) == 1 else 1 - planes.sum(axis=0)
        parts = ndimage.label(planes.max(axis=0) > threshold, np.ones((3,) * (scores.ndim - 1)))[0]
    return parts, np.bincount(parts[parts > 0])[1:]


def clean(scores: np.ndarray, targets: Targets, settings: CleanUp) -> np.ndarray:
    """Erase the unwanted parts of the foreground."""
    if settings == CleanUp():
        return scores
    parts, sizes = components(scores, targets)
    least = max(settings.min_voxels, sizes.max(initial=0) if settings.largest_component else 0)
    unwanted = np.r_[False, sizes < least][parts]
    if targets.separation != "core":
        return np.where(unwanted, np.float32(0), scores)
    from scipy import ndimage

    # A small core splits nothing off, and foreground that is left without a core goes.
    bodies, count = ndimage.label(scores[0] > 0.5)
    has_core = np.bincount(bodies[(parts > 0) & ~unwanted], minlength=count + 1) > 0
    has_core[0] = True
    return np.stack([scores[0] * has_core[bodies], np.where(unwanted, np.float32(0.5), scores[1])])


def uncertainty(scores: np.ndarray, targets: Targets) -> float:
    """One less the Dice that the model itself expects of its mask, over the classes that it suspects."""
    doubts = []
    for plane in class_planes(scores, targets):
        # The faint haze over a large background would otherwise outweigh a small object.
        likely = plane[plane > 0.05]
        if likely.size:
            chosen = likely[likely > 0.5]
            doubts.append(1 - 2 * chosen.sum() / (likely.sum() + chosen.size))
    return float(np.mean(doubts)) if doubts else 0.0


def probabilities(scores: np.ndarray, image: Image, targets: Targets) -> Image:
    """On the image's own grid, with one channel for each foreground class."""
    planes = resize(class_planes(scores, targets), canonical_shape(image))
    return image.with_array(from_canonical(np.moveaxis(planes, 0, -1).clip(0, 1), image))


def _objects(mask: np.ndarray, cores: np.ndarray | None) -> np.ndarray:
    """Grow each core out to the mask's border. A part of the mask with no core is an object too."""
    from scipy import ndimage
    from skimage.segmentation import watershed

    if cores is None:
        return ndimage.label(mask)[0]
    seeds, count = ndimage.label(cores > _CORE_THRESHOLD)
    seeds = resize_nearest(seeds, mask.shape) * mask
    objects = watershed(-resize(cores, mask.shape), seeds, mask=mask)
    coreless = ndimage.label(mask & (objects == 0))[0]
    objects[coreless > 0] = coreless[coreless > 0] + count
    return _renumbered(objects)


def _renumbered(objects: np.ndarray) -> np.ndarray:
    present = np.bincount(objects.ravel(), minlength=1) > 0
    present[0] = False
    return np.cumsum(present, dtype=np.int32)[objects]
