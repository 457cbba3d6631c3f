"""Measuring the objects in masks."""

from collections.abc import Sequence
from pathlib import Path

from unetkit import atomic
from unetkit.api.out_folder import refuse_to_overwrite
from unetkit.dataset.discovery.for_evaluation import LoneMask, find_masks
from unetkit.dataset.evaluation_set import load_measurement_set
from unetkit.errors import UnetkitError
from unetkit.evaluation.measurements import Measurements, measure_case
from unetkit.geometry.spacing import with_spacing
from unetkit.io.options import ReadOptions
from unetkit.io.reading import read_image
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.options import Label, LabelOptions, Merges
from unetkit.util.tables import to_json, write_csv
from unetkit.util.threads import for_each

OUTPUTS = ("classes.csv", "objects.csv", "measurements.json")


def measure(
    masks: str | Path | Sequence[str | Path],
    *,
    images: str | Path | None = None,
    merge: Merges = (),
    min_size: int = 0,
    spacing: float | tuple[float, ...] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    axes: str | None = None,
    label_kind: LabelKindName | None = None,
    ignore: Label | Sequence[Label] | None = None,
    background: Label | None = None,
    classes: Label | Sequence[Label] = (),
) -> Measurements:
    """Count and measure the objects of each class in masks (files or folders).

    The arguments are the options of `unetkit measure`; `merge` also takes `{"liver": [1, 2]}`.
    """
    paths = [Path(masks)] if isinstance(masks, str | Path) else [Path(each) for each in masks]
    if not paths:
        raise UnetkitError("There is nothing to measure. Give a mask, or a folder of them.")
    if out is not None and not overwrite:
        refuse_to_overwrite(Path(out), OUTPUTS)
    reading = ReadOptions(axes)
    options = LabelOptions.parse(
        label_kind=label_kind, ignore=ignore, background=background, classes=classes, merge=merge
    )
    found = find_masks(paths, None if images is None else Path(images), reading)
    dataset = load_measurement_set(found, options, reading)

    def measure_one(mask: LoneMask) -> Measurements:
        annotation, grid = dataset.load(mask)
        image = read_image(mask.image, reading) if mask.image else None
        return measure_case(
            mask.name, annotation, dataset.scheme, with_spacing(grid, spacing), image, min_size
        )

    cases = for_each(measure_one, found, "Measuring")
    result = Measurements(
        classes=[row for case in cases for row in case.classes],
        objects=[row for case in cases for row in case.objects],
    )
    if out is not None:
        class_table, objects, both = (Path(out) / name for name in OUTPUTS)
        write_csv(class_table, result.classes)
        write_csv(objects, result.objects, first_columns=("case", "class", "object"))
        atomic.write_text(both, to_json(result.to_dict()))
    return result
