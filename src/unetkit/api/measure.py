"""Counting and measuring the objects in masks."""

from collections.abc import Sequence
from pathlib import Path

from unetkit import atomic, notes
from unetkit.api.out_folder import refuse_to_overwrite
from unetkit.dataset.discovery.for_evaluation import LoneMask
from unetkit.dataset.evaluation_set import open_measurement_set
from unetkit.evaluation.measurement.case import measure_case
from unetkit.evaluation.measurement.tables import Measurements
from unetkit.geometry.spacing import with_spacing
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
    channels: str | Sequence[str] = (),
) -> Measurements:
    """Count and measure the objects of each class, and return a row for each class and for each object.

    `masks` are masks, folders, manifests or a dataset.yaml. The other arguments are the options of
    `unetkit measure`. A missing or unreadable file raises `UnetkitError`.

    Example: `measure("masks", images="scans", classes="tumour").objects[0]["volume_ml"]`.
    """
    if out is not None and not overwrite:
        refuse_to_overwrite(Path(out), OUTPUTS)
    options = LabelOptions.parse(
        label_kind=label_kind, ignore=ignore, background=background, classes=classes, merge=merge
    )

    def measure_one(mask: LoneMask) -> Measurements:
        annotation, grid = found.load(mask)
        grid, image, numbers = with_spacing(grid, spacing), found.image(mask), found.object_numbers(mask)
        return measure_case(mask.name, annotation, found.scheme, grid, image, min_size, numbers)

    with notes.collected() as told:
        found = open_measurement_set(masks, options, images=images, channels=channels, axes=axes)
        result = Measurements.joined(for_each(measure_one, found.masks, "Measuring"), told)
    if out is not None:
        class_table, object_table, both = (Path(out) / name for name in OUTPUTS)
        write_csv(class_table, result.classes)
        write_csv(object_table, result.objects, first_columns=("case", "class", "object"))
        atomic.write_text(both, to_json(result.to_dict()))
    return result
