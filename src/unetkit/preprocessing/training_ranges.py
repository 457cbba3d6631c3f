"""The range of images that a model has seen, so that prediction can say when one lies outside it."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import Self

import numpy as np

from unetkit.geometry.image import Image
from unetkit.geometry.orientation import canonical_shape, canonical_spacing, to_canonical
from unetkit.settings import Settings

Ranges = tuple[tuple[float, float], ...]
_SAMPLES = 20_000
_SPACING_SLACK = 1.5
_SLACK = 2.0


class TrainingRanges(Settings):
    """Lowest and highest values, for each canonical axis or each channel."""

    size: Ranges
    spacing_mm: Ranges  # empty if unknown
    mean: Ranges
    std: Ranges

    @classmethod
    def of(cls, image: Image, channels: int, thumbnail: Image | None = None) -> Self:
        """Return the values of one image. If it has no pixels in memory, `thumbnail` gives intensities."""
        shape, shown = canonical_shape(image), thumbnail or image
        step = ceil((prod(shown.spatial_shape) / _SAMPLES) ** (1 / len(shape)))
        sample = to_canonical(shown.array, shown)[(slice(None, None, step),) * len(shape)]
        values = np.nan_to_num(sample.reshape(-1, image.channels).astype(np.float64), posinf=0, neginf=0)

        def points(numbers: Sequence[float] | np.ndarray) -> Ranges:
            return tuple((value, value) for value in (float(f"{number:.5g}") for number in numbers))

        return cls(
            size=points(shape),
            spacing_mm=points(canonical_spacing(image) or ()),
            mean=points(np.resize(values.mean(axis=0), channels)),
            std=points(np.resize(values.std(axis=0), channels)),
        )

    @classmethod
    def spanning(cls, domains: Sequence["TrainingRanges"]) -> Self:
        def span(name: str) -> Ranges:
            known = [getattr(domain, name) for domain in domains if getattr(domain, name)]
            return tuple(
                (min(r[0] for r in each), max(r[1] for r in each)) for each in zip(*known, strict=True)
            )

        return cls(**{name: span(name) for name in cls.model_fields})

    def departures(self, image: Image, size_matters: bool, thumbnail: Image | None = None) -> list[str]:
        """Return in words how the image differs from the training data, in size only if that matters."""
        seen = TrainingRanges.of(image, len(self.mean), thumbnail)
        found = [*_outside("spacing in mm", seen.spacing_mm, self.spacing_mm, _SPACING_SLACK)]
        if self.spacing_mm and not seen.spacing_mm:
            found.append("its spacing is unknown, so the training data's is assumed")
        if size_matters:
            found += _outside("size", seen.size, self.size, _SLACK)
        found += _outside("contrast (standard deviation)", seen.std, self.std, _SLACK)
        for (mean, _), (low, high), (_, std) in zip(seen.mean, self.mean, self.std, strict=True):
            if not low - std <= mean <= high + std:
                return [*found, _sentence("mean intensity", mean, low, high)]
        return found


def _outside(what: str, seen: Ranges, known: Ranges, slack: float) -> Iterator[str]:
    for (value, _), (low, high) in zip(seen, known, strict=False):
        if not low / slack <= value <= high * slack:
            yield _sentence(what, value, low, high)
            return


def _sentence(what: str, value: float, low: float, high: float) -> str:
    return f"its {what} is {value:.4g}, against {low:.4g} to {high:.4g} in training"
