"""Further masks for the cases that `measure` measures: fields of view, and the objects that hold theirs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.discovery.for_evaluation import LoneMask, find_masks
from unetkit.dataset.discovery.pairing.name_matching import match
from unetkit.errors import raise_faults
from unetkit.findings import Finding
from unetkit.io.options import ReadOptions


def partner_masks(
    masks: Sequence[LoneMask], path: Path, reading: ReadOptions, one_for_all: bool = False
) -> list[LoneMask]:
    """Return for each mask the one in `path` that has its name, as the same case with that other mask.

    With `one_for_all`, a single file serves every case. A mask without a partner raises `UnetkitError`.
    """
    others = find_masks([path], None, reading)
    by_name = {other.name: other for other in others}
    if path.is_file() and len(others) == 1 and (one_for_all or len(masks) == 1):
        by_name = dict.fromkeys((mask.name for mask in masks), others[0])
    elif not all(mask.name in by_name for mask in masks):
        ours, theirs = ([ListedFile(m.mask.sources[0], (), m.name) for m in each] for each in (masks, others))
        by_name = {
            pair.images[0].entry.stem: by_name[pair.masks[0].entry.stem]
            for pair in match(ours, theirs, by_folder=False).pairs
            if len(pair.images) == len(pair.masks) == 1
        }
    raise_faults(
        [
            Finding("no_partner", f"{path} has no mask for {mask.name}.", "Add one.", mask.mask.sources)
            for mask in masks
            if mask.name not in by_name
        ]
    )
    # The first mask gives the grid where there is no image, so that both masks are read on the same one.
    return [replace(m, mask=by_name[m.name].mask, images=m.images or m.mask.sources[:1]) for m in masks]
