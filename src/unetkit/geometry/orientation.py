"""The one orientation used inside: (z, y, x), increasing towards superior, anterior and right."""

from itertools import permutations

import numpy as np

from unetkit.geometry.image import Image

ORIENTATION_TAG = 274
"""The number of the Orientation tag, in EXIF and in TIFF."""


def to_canonical(array: np.ndarray, image: Image) -> np.ndarray:
    """Return a view of `array` in canonical order. It lies on the image's grid, with any channels last.

    Example:
        >>> axial_slices = to_canonical(image.array, image)
    """
    return reordered(array, *_canonical_order(image))


def from_canonical(array: np.ndarray, image: Image) -> np.ndarray:
    """Return a view of a canonical array in the image's own axis order. This undoes `to_canonical`.

    Example:
        >>> mask = image.with_array(from_canonical(axial_slices > 300, image))
    """
    order, flipped = _canonical_order(image)
    return reordered(np.flip(array, flipped), tuple(np.argsort(order)), ())


def canonical_shape(image: Image) -> tuple[int, ...]:
    """Return the image's size along (z,) y and x of the canonical orientation."""
    return to_canonical(image.array, image).shape[: image.spatial_dims]


def canonical_spacing(image: Image) -> tuple[float, ...] | None:
    """Return the spacing in mm along (z,) y and x of the canonical orientation, if it is known."""
    if image.spacing is None:
        return None
    return tuple(image.spacing[axis] for axis in _canonical_order(image)[0])


def reordered(array: np.ndarray, order: tuple[int, ...], flipped: tuple[int, ...]) -> np.ndarray:
    """Transpose the leading axes, then flip some of the new ones."""
    return np.flip(array.transpose(*order, *range(len(order), array.ndim)), flipped)


def in_axis_order(image: Image, letters: str) -> np.ndarray:
    """Return a view of the array with its spatial axes in the order of `letters`, such as "zyx"."""
    return reordered(image.array, tuple(image.axes.index(each) for each in letters if each in image.axes), ())


def without_shear(affine: np.ndarray, slice_axis: int) -> np.ndarray:
    """Return the affine by which ITK places a tilted series: its slices are stacked along their normal."""
    step = affine[:3, slice_axis]
    normal = np.cross(*np.delete(affine[:3, :3], slice_axis, axis=1).T)
    upright = affine.copy()
    upright[:3, slice_axis] = normal * np.sign(normal @ step) * np.linalg.norm(step) / np.linalg.norm(normal)
    return upright


def exif_turn(orientation: int) -> tuple[bool, tuple[int, ...]]:
    """Return whether an EXIF or TIFF Orientation swaps rows and columns, and which of them it then flips."""
    flipped = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    return orientation in (5, 6, 7, 8), flipped


def as_viewed(array: np.ndarray, orientation: int, plane: tuple[int, int] = (0, 1)) -> np.ndarray:
    """Apply an EXIF or TIFF Orientation to the two axes `plane`, which are the rows and the columns."""
    if orientation == 1 and array.flags.c_contiguous:
        return array
    is_swapped, flipped = exif_turn(orientation)
    array = array.swapaxes(*plane) if is_swapped else array
    is_placeholder = not any(array.strides)
    return (
        array
        if is_placeholder
        else np.ascontiguousarray(np.flip(array, tuple(plane[each] for each in flipped)))
    )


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
