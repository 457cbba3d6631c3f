"""Time `measure` on many objects, beside scikit-image's `regionprops_table` for the same columns.

python benchmarks/measure_objects.py [OBJECTS ...]

Both tools get the same arrays in memory, and the times are processor times. scikit-image runs twice: for all
the columns that `measure` gives, and without the three that need a convex hull or a median. It runs on at
most `--most-for-peer` objects, because it takes minutes for more.
"""

import argparse
import math
import time

import numpy as np
from skimage.measure import regionprops_table

from unetkit.evaluation.measurement.case import measure_case
from unetkit.geometry.image import Image
from unetkit.labels.scheme import Annotation, LabelScheme

CELL_PX = 16
QUICK_COLUMNS = (
    "label", "area", "centroid", "equivalent_diameter_area", "perimeter_crofton", "axis_major_length",
    "axis_minor_length", "eccentricity", "intensity_mean", "intensity_min", "intensity_max", "intensity_std",
)  # fmt: skip


def nuclei(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a picture and a mask of so many ellipses, each with its own size and angle."""
    rng, side = np.random.default_rng(0), math.isqrt(count - 1) + 1
    y, x = np.indices((CELL_PX, CELL_PX), np.float32) - (CELL_PX - 1) / 2
    long, short, angle = rng.uniform((4, 3, 0), (7.5, 5, np.pi), (side**2, 3)).T[..., None, None]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    numbers = np.arange(1, side**2 + 1, dtype=np.uint32)[:, None, None]
    tiles = (np.hypot(along / long, across / short) <= 1) * numbers * (numbers <= count)
    objects = tiles.reshape(side, side, CELL_PX, CELL_PX).swapaxes(1, 2).reshape(side * CELL_PX, -1)
    return rng.integers(0, 4096, objects.shape, np.uint16), objects


def median(mask: np.ndarray, values: np.ndarray) -> float:
    return np.median(values[mask])


def seconds(function, *arguments, **options) -> float:
    began = time.process_time()
    function(*arguments, **options)
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objects", nargs="*", type=int, default=[1_000, 10_000, 100_000])
    parser.add_argument("--most-for-peer", type=int, default=100_000)
    arguments = parser.parse_args()
    for count in arguments.objects:
        picture, objects = nuclei(count)
        image, annotation = Image(picture, "yx"), Annotation((objects > 0).astype(np.uint8), objects)
        ours = seconds(measure_case, "a", annotation, LabelScheme(kind="instances"), image, image)
        line = f"{count:>9,} objects: unetkit {ours:.2f} s ({1e6 * ours / count:.0f} µs each)"
        if count <= arguments.most_for_peer:
            quick = seconds(regionprops_table, objects, picture, QUICK_COLUMNS)
            columns = (*QUICK_COLUMNS, "solidity", "feret_diameter_max")
            same = seconds(regionprops_table, objects, picture, columns, extra_properties=[median])
            line += f", scikit-image {same:.1f} s ({same / ours:.0f}×), or {quick:.1f} s without hulls"
        print(line, flush=True)


if __name__ == "__main__":
    main()
