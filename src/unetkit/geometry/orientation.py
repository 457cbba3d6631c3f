"""The one orientation used inside: (z, y, x), increasing towards superior, anterior and right."""

from itertools import permutations

import numpy as np

from unetkit.geometry.image import Image


def to_canonical(array: np.ndarray, image: Image) -> np.ndarray:
    """A view of `array`, which lies on the image's grid and may have trailing channels."""
    return reordered(array, *_canonical_order(image))


def from_canonical(array: np.ndarray, image: Image) -> np.ndarray:
    """The inverse of `to_canonical`."""
    order, flipped = _canonical_order(image)
    return reordered(np.flip(array, flipped), tuple(np.argsort(order)), ())


def canonical_shape(image: Image) -> tuple[int, ...]:
    return to_canonical(image.array, image).shape[: image.spatial_dims]


def canonical_spacing(image: Image) -> tuple[float, ...] | None:
    if image.spacing is None:
        return None
    return tuple(image.spacing[axis] for axis in _canonical_order(image)[0])


def reordered(array: np.ndarray, order: tuple[int, ...], flipped: tuple[int, ...]) -> np.ndarray:
    """Transpose the leading axes, then flip some of the new ones."""
    return np.flip(array.transpose(*order, *range(len(order), array.ndim)), flipped)


def _canonical_order(image: Image) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if image.affine is None or image.spatial_dims == 2:
        return tuple(image.axes.index(letter) for letter in "zyx"[-image.spatial_dims :]), ()
    directions_sar = image.affine[2::-1, :3] / np.linalg.norm(image.affine[:3, :3], axis=0)

    def fit(order: tuple[int, ...]) -> list[float]:
        turned = directions_sar[:, order] * np.sign(directions_sar[:, order].diagonal())
        # At 45° two orders fit equally. The directions break the tie, since the storage order must not.
        return np.round([turned.trace(), *turned.flat], 4).tolist()

    order = max(permutations(range(3)), key=fit)
    return order, tuple(axis for axis in range(3) if directions_sar[axis, order[axis]] < 0)
