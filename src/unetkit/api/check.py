"""Looking at a data set before training on it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.api.out_folder import unused_name
from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset, load_dataset
from unetkit.dataset.source import DataSource, as_source
from unetkit.errors import UnetkitError
from unetkit.util.threads import for_each

SHEET_CASES = 12
_KEPT_BYTES = 2**28  # so that a small set is not decoded again for its sheet


@dataclass(frozen=True)
class Check:
    """What training would find. The data is fit to train on if `faults` is empty."""

    dataset: Dataset
    contact_sheet: Path | None = None

    @property
    def faults(self) -> list[str]:
        return self.dataset.faults

    def classes(self) -> list[dict[str, Any]]:
        """The background, then each class, with its share of the annotated voxels."""
        scheme, cases = self.dataset.scheme, self.dataset.cases
        if not cases:
            return []
        voxels = np.array([case.class_voxels for case in cases])
        values = (scheme.background, *scheme.file_values)
        return [
            {
                "name": name,
                "value": f"#{value:06x}" if scheme.colours else value,
                "share": float(counts.sum() / max(voxels.sum(), 1)),
                "cases": int(np.count_nonzero(counts)),
            }
            for name, value, counts in zip(("background", *scheme.names), values, voxels.T, strict=True)
        ]

    def groups(self) -> list[list[str]]:
        members = defaultdict(list)
        for case in self.dataset.cases:
            members[case.group].append(case.name)
        return list(members.values())

    def to_dict(self) -> dict[str, Any]:
        found = self.dataset
        return {
            "layout": found.layout,
            "spatial_dims": found.spatial_dims,
            "channels": found.channels,
            "modality": found.modality,
            "label_kind": found.scheme.kind,
            "classes": self.classes(),
            "shape": _range([case.shape for case in found.cases]),
            "spacing_mm": _range([case.spacing for case in found.cases if case.spacing]),
            "no_flip_axes": ["zyx"[axis - found.spatial_dims] for axis in found.no_flip_axes],
            "groups": self.groups(),
            "duplicates": found.duplicates,
            "cases": [self._case(case) for case in found.cases],
            "notes": found.notes,
            "faults": found.faults,
            "contact_sheet": self.contact_sheet and str(self.contact_sheet),
        }

    def _case(self, case: CaseInfo) -> dict[str, Any]:
        files = self.dataset.files(case)
        return {
            "name": case.name,
            "images": list(map(str, files.images)),
            "labels": list(map(str, files.labels.sources)),
            "roi": files.roi and str(files.roi),
            "group": case.group,
            "shape": case.shape,
            "spacing_mm": case.spacing,
            "class_voxels": case.class_voxels,
        }


def check(data: str | Path | DataSource, out: str | Path | None = None) -> Check:
    """Pair and read every case as `train` does. Faults are returned, not raised.

    With `out`, a contact sheet of overlays is written in that folder, under a name that is not taken.
    """
    found = load_dataset(as_source(data), max_kept_bytes=0 if out is None else _KEPT_BYTES)
    if out is None or not found.cases:
        return Check(found)
    if _lies_in_data(Path(out).resolve(), found):
        raise UnetkitError(
            f"{out} lies in the data, where a picture would pass for a case. Choose another --out."
        )
    return Check(found, _write_sheet(found, Path(out)))


def _lies_in_data(folder: Path, found: Dataset) -> bool:
    if found.source.path is not None and folder.is_relative_to(found.source.path.resolve()):
        return True
    sources = (s for case in map(found.files, found.cases) for s in (*case.images, *case.labels.sources))
    folders = {source.parent if isinstance(source, Path) else source.folder for source in sources}
    return any(folder == each.resolve() for each in folders)


def _write_sheet(found: Dataset, folder: Path) -> Path:
    from unetkit.report.overlay import Preview, preview, write_contact_sheet

    def draw(case: CaseInfo) -> Preview:
        image, annotation = found.load(case)
        return preview(case.name, image, None, annotation)

    path = unused_name(folder / "contact-sheet.png")
    write_contact_sheet(path, for_each(draw, _examples(found.cases), "Drawing"))
    return path


def _examples(cases: list[CaseInfo]) -> list[CaseInfo]:
    """From the least labelled case to the most, since wrong masks gather at both ends."""
    ranked = sorted(cases, key=lambda case: sum(case.class_voxels[1:]) / np.prod(case.shape))
    return [ranked[at] for at in np.unique(np.linspace(0, len(ranked) - 1, SHEET_CASES).round().astype(int))]


def _range(rows: list[tuple[float, ...]]) -> dict[str, list[float]] | None:
    if not rows:
        return None
    return {
        "min": np.min(rows, axis=0).tolist(),
        "median": np.median(rows, axis=0).tolist(),
        "max": np.max(rows, axis=0).tolist(),
    }
