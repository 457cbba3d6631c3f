"""Synthetic pictures for the demo: stained cells to find, among fibres of the same colour to leave out."""

from pathlib import Path

import numpy as np

from unetkit.geometry.image import Image
from unetkit.geometry.resample import resize
from unetkit.io import write_mask

_TISSUE, _STAIN = np.array([232.0, 200, 218]), np.array([112.0, 70, 150])


def phantom(rng: np.random.Generator, size: int = 192) -> tuple[np.ndarray, np.ndarray]:
    """An RGB picture and its mask."""
    y, x = np.mgrid[:size, :size]

    def texture(cells: int) -> np.ndarray:
        return resize(rng.normal(size=(cells, cells)), (size, size))

    mask, stain = np.zeros((size, size), bool), np.zeros((size, size))
    for _ in range(rng.integers(2, 6)):
        angle, offset = rng.uniform(0, np.pi), rng.uniform(-0.4, 0.4) * size
        across = (x - size / 2) * np.cos(angle) + (y - size / 2) * np.sin(angle) - offset + 6 * texture(4)
        stain = np.maximum(stain, rng.uniform(0.4, 0.8) * np.exp(-((across / rng.uniform(1.5, 3)) ** 2)))
    for _ in range(rng.integers(5, 14)):
        centre, radii, angle = rng.uniform(0, size, 2), rng.uniform(6, 16, 2), rng.uniform(0, np.pi)
        turned = ((x - centre[0]) + 1j * (y - centre[1])) * np.exp(1j * angle)
        radius = np.hypot(turned.real / radii[0], turned.imag / radii[1]) + 0.08 * texture(24)
        mask |= radius < 1
        stain = np.maximum(stain, rng.uniform(0.25, 0.8) * np.clip((1 - radius) * 4 + 0.5, 0, 1))
    stain = stain * (1 + 0.2 * texture(64)) + 0.08 * texture(6) + 0.06 * texture(48)
    picture = _TISSUE + stain[..., None] * (_STAIN - _TISSUE) + rng.normal(0, 9, (size, size, 3))
    return picture.clip(0, 255).astype(np.uint8), mask.astype(np.uint8) * 255


def write_phantoms(folder: Path, count: int, rng: np.random.Generator, size: int = 192) -> None:
    """Into `folder`/images and `folder`/masks."""
    for number in range(1, count + 1):
        picture, mask = phantom(rng, size)
        write_mask(folder / "images" / f"phantom_{number:02}.png", Image(picture, "yxc"))
        write_mask(folder / "masks" / f"phantom_{number:02}.png", Image(mask, "yx"))
