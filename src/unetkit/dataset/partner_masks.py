"""Further masks for the cases that `measure` measures: fields of view, and the objects that hold theirs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.discovery.for_evaluation import LoneMask, find_masks
from unetkit.dataset.discovery.pairing.name_matching import match
from unetkit.errors import raise_faults
from unetkit.findings import Finding
from unetkit.io.frames.reading import at_frame, find_frames
from unetkit.io.options import ReadOptions


def partner_masks(
    masks: Sequence[LoneMask], path: Path, reading: ReadOptions, one_for_all: bool = False
) -> list[LoneMask]:
    """Return for each mask the one in `path` that has its name, as the same case with that other mask.

    With `one_for_all`, a single file serves every case. A mask without a partner raises `UnetkitError`.
    """
    others = {other.name: other for other in find_masks([path], None, reading)}
    listed = {_listed_name(mask): mask for mask in masks}
    if path.is_file() and len(others) == 1 and (one_for_all or len(listed) == 1):
        others = dict.fromkeys(listed, *others.values())
    elif not listed.keys() <= others.keys():
        ours, theirs = (
            [ListedFile(mask.mask.sources[0], (), name) for name, mask in each.items()] for each in (listed, others)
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
