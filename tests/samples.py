"""Small data sets that a network learns in seconds."""

import nibabel
import numpy as np
import PIL.Image

TINY = {"network": {"widths": [8, 16]}, "training": {"patch": [32, 32], "batch": 4}}
TINY_3D = {"network": {"widths": [8, 16]}, "training": {"patch": [16, 16, 16], "batch": 2}}


def with_settings(config, **sections):
    return config | {name: config.get(name, {}) | values for name, values in sections.items()}


def dice(a, b):
    return 2 * np.sum(a & b) / (a.sum() + b.sum())


def discs(rng, shape=(48, 56), count=3, radius=5):
    """A noisy grey picture, and its discs numbered from 1."""
    grid = np.indices(shape)
    objects = np.zeros(shape, np.uint16)
    for number in range(1, count + 1):
        centre = [rng.integers(radius, size - radius) for size in shape]
        objects[sum((axis - at) ** 2 for axis, at in zip(grid, centre, strict=True)) <= radius**2] = number
    return np.clip(60 + 110 * (objects > 0) + rng.normal(0, 12, shape), 0, 255).astype(np.uint8), objects


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(array).save(path)


def write_pictures(
    folder, count=8, seed=0, radius=5, mask_of=lambda objects: (objects > 0).astype(np.uint8) * 255
):
    rng = np.random.default_rng(seed)
    for number in range(count):
        picture, objects = discs(rng, radius=radius)
        save(folder / "images" / f"case_{number}.png", picture)
        save(folder / "masks" / f"case_{number}.png", mask_of(objects))
    return folder


def scan(rng, shape=(30, 28, 20), spacing=(1.0, 1.0, 1.5)):
    """CT-like values, labels (1 an organ, 2 a darker lesion in it) and an RAS affine."""
    position = np.indices(shape).T * spacing
    centre = np.multiply(shape, spacing) / 2 + rng.uniform(-3, 3, 3)
    labels = (np.linalg.norm(position - centre, axis=-1) < 9).astype(np.uint8)
    labels[np.linalg.norm(position - centre - [3, 2, 0], axis=-1) < 4.5] = 2
    values = np.array([-80, 120, 20])[labels.T] + rng.normal(0, 8, shape)
    values[:2] = -1000
    return values.astype(np.int16), labels.T, np.diag([*spacing, 1])


def write_scans(folder, count=5, seed=0, **geometry):
    rng = np.random.default_rng(seed)
    for number in range(count):
        values, labels, affine = scan(rng, **geometry)
        for name, array in {"images": values, "labels": labels}.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, affine), folder / name / f"scan_{number}.nii.gz")
    return folder
