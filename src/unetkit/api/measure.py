"""Counting and measuring the objects in masks."""

from collections.abc import Sequence
from pathlib import Path

from unetkit import notes
from unetkit.api.out_folder import refuse_to_overwrite
from unetkit.dataset.discovery.for_evaluation import LoneMask
from unetkit.dataset.in_memory import Cases
from unetkit.dataset.scoring.evaluation_set import open_measurement_set
from unetkit.dataset.scoring.partner_masks import FieldsOfView, OuterMasks
from unetkit.evaluation.measurement.case import class_objects, measure_case
from unetkit.evaluation.measurement.grid import MeasuringGrid
from unetkit.evaluation.measurement.tables import Measurements
from unetkit.geometry.spacing import with_spacing
from unetkit.io.options import ReadOptions
from unetkit.labels.kinds import LabelKindName
from unetkit.labels.options import Label, LabelOptions, Merges
from unetkit.report.measurement import OUTPUTS, write_measurements
from unetkit.util.threads import for_each


def measure(
    masks: Cases,
    *,
    images: Cases = None,
    vessels: bool = False,
    inside: Cases = None,
    roi: Cases = None,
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
    """Count and measure the objects of each class.

    Args:
        masks: Masks, folders, manifests or a dataset.yaml.
        images: The images whose intensities are measured.
        vessels: Also measure lengths, widths, tortuosity, density and branch points along centrelines.
        inside: Other masks for the same cases, such as cells. Each object names the one that holds it.
        roi: Fields of view. What lies outside them is not measured, and densities refer to them.

    These may also be arrays or `Image`s: one, a list, or a dict by the names of the cases.
    The other arguments are the options of `unetkit measure`.

    Returns:
        Tables with a row for each class, object, slice, vessel segment and time series. A missing or
        unreadable file raises `UnetkitError`.

    Example: `measure("masks", images="scans", classes="tumour").objects[0]["volume_ml"]`.
    """
    if out is not None and not overwrite:
        refuse_to_overwrite(Path(out), OUTPUTS)
    options = LabelOptions.parse(
        label_kind=label_kind, ignore=ignore, background=background, classes=classes, merge=merge
    )

    def measure_one(mask: LoneMask) -> Measurements:
        annotation, grid = found.load(mask)
        views.restrict(annotation, mask, grid)
        grid, image, numbers = with_spacing(grid, spacing), found.image(mask), found.object_numbers(mask)
        containers = None
        if outer:
            labels, outer_numbers = outer.load(mask)
            views.restrict(labels, mask, grid)
            containers = class_objects(labels, outer.scheme, MeasuringGrid(grid), numbers=outer_numbers)
        return measure_case(
            mask.name,
            annotation,
            found.scheme,
            grid,
            image,
            min_size,
            numbers,
            vessels=vessels,
            containers=containers,
        )

    with notes.collected() as told:
        found = open_measurement_set(masks, options, images=images, channels=channels, axes=axes)
        views = FieldsOfView(found.masks, roi, ReadOptions(axes))
        outer = OuterMasks(found, inside, options, ReadOptions(axes)) if inside is not None else None
        result = Measurements.joined(for_each(measure_one, found.masks, "Measuring"), told)
    if out is not None:
        write_measurements(Path(out), result)
    return result
