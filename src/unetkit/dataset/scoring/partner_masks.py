"""Further masks for the cases that `measure` measures: fields of view, and the objects that hold theirs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.discovery.for_evaluation import LoneMask, find_masks
from unetkit.dataset.discovery.pairing.name_matching import match
from unetkit.dataset.in_memory import Cases, holds_arrays, partners_of
from unetkit.dataset.scoring.evaluation_set import MeasurementSet, load_measurement_set
from unetkit.errors import raise_faults
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.io import stem
from unetkit.io.frames.reading import at_frame, find_frames
from unetkit.io.options import ReadOptions
from unetkit.labels.annotation import IGNORE, Annotation
from unetkit.labels.options import LabelOptions
from unetkit.labels.reading.raw_mask import read_roi


class FieldsOfView:
    """The field of view of each mask. Without a `path`, everything is in view."""

    def __init__(self, masks: Sequence[LoneMask], path: Cases, reading: ReadOptions) -> None:
        partners = _partner_masks(masks, path, reading, one_for_all=True) if path is not None else []
        self._sources, self._reading = {each.name: each.mask.sources[0] for each in partners}, reading

    def restrict(self, annotation: Annotation, mask: LoneMask, grid: Image) -> None:
        """Mark what lies outside the mask's field of view as not annotated, in place."""
        if source := self._sources.get(mask.name):
            view = read_roi(source, grid, self._reading)
            annotation.classes[view.expand(view.values != 1)] = IGNORE


class OuterMasks:
    """The masks in `path` whose objects may hold those of the measured masks, as cells hold nuclei."""

    def __init__(
        self, inner: MeasurementSet, path: Cases, options: LabelOptions, reading: ReadOptions
    ) -> None:
        partners = _partner_masks(inner.masks, path, reading)
        self._found = load_measurement_set(partners, LabelOptions(label_kind=options.label_kind), reading)
        self._by_name = {mask.name: mask for mask in self._found.masks}
        # Both sets may call their class "foreground", so a name that is taken is replaced by the folder's.
        names, taken = self._found.scheme.names, inner.scheme.names
        folder = "outer" if holds_arrays(path) else stem(Path(path).absolute())
        is_free = len(names) == 1 and folder not in taken
        self._names = {n: n if n not in taken else folder if is_free else f"outer_{n}" for n in names}
        self.scheme = self._found.scheme.model_copy(update={"names": tuple(self._names.values())})

    def load(self, mask: LoneMask) -> tuple[Annotation, dict[str, np.ndarray]]:
        """Return the annotation that belongs to an inner mask, and the object numbers of its classes."""
        own = self._by_name[mask.name]
        numbers = {self._names[name]: each for name, each in self._found.object_numbers(own).items()}
        return self._found.load(own)[0], numbers


def _partner_masks(
    masks: Sequence[LoneMask], path: Cases, reading: ReadOptions, one_for_all: bool = False
) -> list[LoneMask]:
    """Return for each mask the one in `path` that has its name, as the same case with that other mask.

    With `one_for_all`, a single file serves every case. A mask without a partner raises `UnetkitError`.
    """
    if holds_arrays(path):
        return partners_of(masks, path, "field of view" if one_for_all else "outer mask", reading)
    path = Path(path)
    others = {other.name: other for other in find_masks([path], None, reading)}
    listed = {_listed_name(mask): mask for mask in masks}
    if path.is_file() and len(others) == 1 and (one_for_all or len(listed) == 1):
        others = dict.fromkeys(listed, *others.values())
    elif not listed.keys() <= others.keys():
        ours, theirs = (
            [ListedFile(mask.mask.sources[0], (), name) for name, mask in each.items()]
            for each in (listed, others)
        )
        others = {
            pair.images[0].entry.stem: others[pair.masks[0].entry.stem]
            for pair in match(ours, theirs, by_folder=False).pairs
            if len(pair.images) == len(pair.masks) == 1
        }
    raise_faults(
        [
            Finding("no_partner", f"{path} has no mask for {name}.", "Add one.", mask.mask.sources)
            for name, mask in listed.items()
            if name not in others
        ]
    )

    def partner(mask: LoneMask) -> LoneMask:
        files = others[_listed_name(mask)].mask
        if mask.frame:
            frames = [find_frames(source, reading, as_mask=True) for source in files.sources]
            files = replace(files, sources=at_frame(files.sources, frames, mask.frame.index))
        # The first mask gives the grid where there is no image, so that both are read on the same one.
        return replace(mask, mask=files, images=mask.images or mask.mask.sources[:1])

    return list(map(partner, masks))


def _listed_name(mask: LoneMask) -> str:
    return mask.frame.sequence if mask.frame else mask.name
