"""The contact sheet of a data set: a few of its cases with their masks."""

import math
from pathlib import Path

import numpy as np

from unetkit.dataset.cases import CaseInfo
from unetkit.dataset.dataset import Dataset
from unetkit.report.overlay import Preview, preview, write_contact_sheet
from unetkit.util.threads import for_each

SHEET_CASES = 12


def write_dataset_sheet(path: Path, dataset: Dataset) -> None:
    """Draw cases from the least labelled to the most labelled, because wrong masks gather at both ends."""

    def draw(case: CaseInfo) -> Preview:
        image, annotation = dataset.load(case)
        return preview(case.name, image, None, annotation)

    ranked = sorted(dataset.cases, key=lambda case: sum(case.class_voxels[1:]) / math.prod(case.shape))
    shown = [ranked[at] for at in np.unique(np.linspace(0, len(ranked) - 1, SHEET_CASES).round().astype(int))]
    names = () if dataset.scheme.label_kind.stores_object_numbers else dataset.scheme.names
    write_contact_sheet(path, for_each(draw, shown, "Drawing"), class_names=names)
