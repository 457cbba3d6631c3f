"""A data set as plain values, for `check` to print or to return as JSON."""

from collections import defaultdict
from typing import Any

import numpy as np

from unetkit.dataset.cases import CaseFiles, CaseInfo
from unetkit.dataset.dataset import Dataset


def summary(dataset: Dataset) -> dict[str, Any]:
    """Return everything that is known about a data set. docs/record.md lists the keys."""
    cases, record = dataset.cases, dataset.record
    recorded = record.cases if record else ()
    return {
        "layout": dataset.layout,
        "spatial_dims": dataset.spatial_dims,
        "channels": dataset.channels,
        "channel_names": list(dataset.channel_names),
        "modality": dataset.modality,
        "label_kind": dataset.scheme.kind,
        "classes": class_rows(dataset),
        "shape": _range([case.shape for case in cases]),
        "spacing_mm": _range([case.spacing for case in cases if case.spacing]),
        "no_flip_axes": ["zyx"[axis - dataset.spatial_dims] for axis in dataset.no_flip_axes],
        "groups": groups(dataset),
        "duplicates": dataset.duplicates,
        "cases": [_labelled_case(dataset.files(case), case) for case in cases],
        "test": [_case(case) for case in recorded if case.is_labelled and case.part == "test"],
        "unlabelled": [_case(case) for case in recorded if not case.is_labelled],
        "left_out": [
            {"kind": entry.kind, "reason": entry.reason, "files": list(map(str, entry.files))}
            for entry in dataset.left_out
        ],
        "evidence": dict(record.evidence) if record else {},
        "notes": dataset.notes,
        "faults": dataset.faults,
        "findings": [
            {"level": level} | finding.to_dict()
            for level, findings in (("fault", dataset.faults), ("note", dataset.notes))
            for finding in findings
        ],
    }


def class_rows(dataset: Dataset) -> list[dict[str, Any]]:
    """Return a row for the background and for each class, with its fraction of the annotated voxels."""
    scheme = dataset.scheme
    if not dataset.cases:
        return []
    voxels = np.array([case.class_voxels for case in dataset.cases])
    values = [
        f"#{value:06x}" if scheme.colours else value for value in (scheme.background, *scheme.file_values)
    ]
    return [
        {
            "name": name,
            "value": value,
            "share": float(counts.sum() / max(voxels.sum(), 1)),
            "cases": int(np.count_nonzero(counts)),
        }
        for name, value, counts in zip(
            ("background", *scheme.names),
            (values[0] if scheme.has_background else None, *values[1:]),
            voxels.T,
            strict=True,
        )
    ]


def groups(dataset: Dataset) -> list[list[str]]:
    """Return the names of the cases of each patient."""
    members = defaultdict(list)
    for case in dataset.cases:
        members[case.group].append(case.name)
    return list(members.values())


def _case(files: CaseFiles) -> dict[str, Any]:
    return {
        "name": files.name,
        "images": list(map(str, files.images)),
        "labels": list(map(str, files.labels.sources)),
        "roi": files.roi and str(files.roi),
        "patient": files.patient,
        "part": files.part,
    }


def _labelled_case(files: CaseFiles, case: CaseInfo) -> dict[str, Any]:
    return _case(files) | {
        "group": case.group,
        "patient": case.patient,
        "part": case.part,
        "status": case.status,
        "labelled_by": case.labelled_by,
        "shape": case.shape,
        "spacing_mm": case.spacing,
        "class_voxels": case.class_voxels,
    }


def _range(rows: list[tuple[float, ...]]) -> dict[str, list[float]] | None:
    if not rows:
        return None
    return {
        "min": np.min(rows, axis=0).tolist(),
        "median": np.median(rows, axis=0).tolist(),
        "max": np.max(rows, axis=0).tolist(),
    }
