"""Measuring every class of one case."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np

from unetkit import notes
from unetkit.evaluation.case_score import Classes
from unetkit.evaluation.measurement import axial, containment, shape
from unetkit.evaluation.measurement.grid import MeasuringGrid
from unetkit.evaluation.measurement.hulls import find_sections, object_hulls
from unetkit.evaluation.measurement.intensity import intensity_columns
from unetkit.evaluation.measurement.objects import Objects, find_objects
from unetkit.evaluation.measurement.tables import Measurements, count_column, parent_column, rows_of
from unetkit.findings import Finding, option
from unetkit.geometry import spacing
from unetkit.geometry.image import Image
from unetkit.labels.scheme import IGNORE, Annotation
from unetkit.metrics.overlap import ratio

Columns = dict[str, Any]
# With a microscope, these columns are given in micrometres and also in mm.
_ALSO_IN_MM = (
    "area", "volume", "mean_uncut_area", "mean_uncut_volume", "diameter", "equivalent_diameter",
    "largest_diameter", "centroid_x", "centroid_y", "centroid_z", "length", "width",
)  # fmt: skip


def class_objects(
    annotation: Annotation,
    scheme: Classes,
    grid: MeasuringGrid,
    min_size: int = 0,
    numbers: Mapping[str, np.ndarray] | None = None,
) -> dict[str, Objects]:
    """Return the objects of each class. The arguments are those of `measure_case`."""
    found = {}
    for index, name in enumerate(scheme.names):
        instances = (numbers or {}).get(name, annotation.instances)
        found[name] = find_objects(*_class_array(annotation, scheme, index), instances, grid, min_size)
    return found


def measure_case(
    name: str,
    annotation: Annotation,
    scheme: Classes,
    grid: Image,
    image: Image | None = None,
    min_size: int = 0,
    numbers: Mapping[str, np.ndarray] | None = None,
    *,
    vessels: bool = False,
    containers: Mapping[str, Objects] | None = None,
) -> Measurements:
    """Measure the objects of each class in `annotation`, which lies on `grid`, and return the tables.

    Args:
        name: The name of the case. A frame of a time series gets the name of the series and its number.
        image: The image whose intensities are measured.
        min_size: The fewest pixels of an object. Objects are instances, or else a class's connected parts.
        numbers: The object numbers of classes that have their own.
        vessels: Also measure lengths, widths and tortuosity along centrelines.
        containers: Objects of other masks on the same grid, by class, in which these objects may lie.
            They are measured too.

    Example: `measure_case("case 1", annotation, scheme, grid).objects[0]["solidity"]`.
    """
    result, first = Measurements(), {"case": name, **(grid.frame.columns if grid.frame else {})}
    found = class_objects(annotation, scheme, MeasuringGrid(grid), min_size, numbers)
    related = _relations(found, containers or {}, scheme.label_kind.has_planes, result.nested)
    everything = {**found, **(containers or {})}
    unknown = _not_annotated(annotation, scheme)
    for index, (class_name, objects) in enumerate(everything.items()):
        if index in unknown:  # A size of 0 would say that the class is absent.
            continue
        tables = _tables(objects, image)
        tables["objects"] |= related[class_name]
        if vessels and class_name in found:
            from unetkit.evaluation.measurement.vessels import vessel_columns

            annotated = _annotated_voxels(_class_array(annotation, scheme, index)[0], objects.grid)
            tables["segments"], whole = vessel_columns(objects, annotated)
            tables["classes"] |= whole
        for table, columns in tables.items():
            rows = rows_of(first | {"class": class_name}, columns | _in_mm(columns))
            getattr(result, table).extend(rows)
    return result


def _class_array(annotation: Annotation, scheme: Classes, index: int) -> tuple[np.ndarray, int]:
    """Return the array that holds a class, and the value that the class has in it."""
    if scheme.label_kind.has_planes:
        return annotation.classes[..., index], 1
    return annotation.classes, index + 1


def _not_annotated(annotation: Annotation, scheme: Classes) -> list[int]:
    """Return the indices of the classes that nobody drew in a case in which others were drawn."""
    planes = range(len(scheme.names)) if scheme.label_kind.has_planes else ()
    found = [index for index in planes if (annotation.classes[..., index] == IGNORE).all()]
    return found if len(found) < len(planes) else []


def _annotated_voxels(classes: np.ndarray, grid: MeasuringGrid) -> float:
    is_annotated = grid.reordered(classes) != IGNORE
    if grid.depths is None or grid.slice_axis is None:
        return int(np.count_nonzero(is_annotated))
    return np.moveaxis(is_annotated, grid.slice_axis, 0).sum(axis=(1, 2)) @ np.gradient(grid.depths)


def _relations(
    found: Mapping[str, Objects],
    containers: Mapping[str, Objects],
    may_overlap: bool,
    nested: set[tuple[str, str]],
) -> dict[str, Columns]:
    """Return each class's columns on what lies inside what, and add the pairs of classes to `nested`."""
    everything = {**found, **containers}
    pairs = {
        (child, parent): containment.find_parents(found[child], containers[parent])
        for child in found
        for parent in containers
    }
    for child, parent in permutations(found, 2) if may_overlap else ():
        parents = containment.find_larger_parents(found[child], found[parent])
        if (parents != containment.NOWHERE).any():
            pairs[child, parent] = parents
    columns: dict[str, Columns] = {name: {} for name in everything}
    for (child, parent), parents in pairs.items():
        columns[child][parent_column(parent)] = containment.parent_numbers(parents, everything[parent])
        columns[parent][count_column(child)] = containment.child_counts(parents, everything[parent])
    nested.update(pairs)
    return columns


def _tables(objects: Objects, image: Image | None) -> dict[str, Columns]:
    """Return the columns that one class adds to each table of `Measurements`."""
    grid, units = objects.grid, objects.grid.units
    size, diameter = f"{units.extent}_{units.size}", f"diameter_{units.length}"
    sections = find_sections(objects)
    hulls, (is_cut, may_be_cut) = object_hulls(objects, sections), _cut_by_edge(objects)
    centroids, centre = _centroids(objects)
    each: Columns = {
        "object": objects.numbers,
        size: objects.amounts * units.pixel_size,
        diameter: shape.longest_diameters(objects, hulls),
        f"equivalent_{diameter}": units.equivalent_diameter(objects.amounts),
        "cut_by_edge": np.where(may_be_cut, np.array(None), is_cut.astype(object)),
        **centroids,
    }
    whole: Columns = {
        "count": len(objects),
        "cut_by_edge": np.nan if may_be_cut.any() else is_cut.sum(),
        size: each[size].sum(),
        # An object that is cut has an unknown size.
        f"mean_uncut_{size}": ratio(each[size][~is_cut].sum(), (~is_cut).sum()),
        f"largest_{diameter}": _largest(each[diameter]),
        **centre,
    }
    tables = {"objects": each, "classes": whole}
    if image is not None:
        for columns, more in zip((each, whole), intensity_columns(objects, image), strict=True):
            columns |= more
    each |= shape.shape_columns(objects, hulls)
    if units.length == "mm" or (grid.dims == 3 and units.length == "px"):
        each |= axial.axial_diameters(objects, sections)
        whole[f"largest_axial_{diameter}"] = _largest(each[f"axial_{diameter}"])
        if grid.dims == 3:
            tables["slices"] = axial.slice_areas(objects, sections)
    return tables


def _largest(values: np.ndarray) -> float:
    return values.max() if len(values) else np.nan


def _centroids(objects: Objects) -> tuple[Columns, Columns]:
    """Return the columns with the centre of each object, and those with the centre of all together."""
    grid = objects.grid
    each = grid.index_columns("centroid_{}_px", objects.means(objects.middles))
    if grid.image.spacing is not None:
        places = objects.means(spacing.positions(grid.image, grid.in_file_order(objects.middles)))
        for axis, values in zip("xyz", places.T * grid.scale, strict=False):
            each[f"centroid_{axis}_{grid.units.length}"] = values
    return each, {key: ratio(each[key] @ objects.amounts, objects.amounts.sum()) for key in each}


def _cut_by_edge(objects: Objects) -> tuple[np.ndarray, np.ndarray]:
    """Return which objects are cut, and for which the mask does not show that."""
    grid, is_cut, may_be_cut = objects.grid, objects.touches_ignored.copy(), np.zeros(len(objects), bool)
    has_unknown_ends = grid.image.source is not None and grid.image.source.may_omit_slices
    for axis in range(grid.dims):
        if has_unknown_ends and axis == grid.slice_axis:
            may_be_cut = objects.touches_end(axis)
        else:
            is_cut |= objects.touches_end(axis)
    may_be_cut &= ~is_cut
    if may_be_cut.any():  # the text names no file, so that a job over many masks shows it once
        found = (
            "A DICOM SEG without its empty slices does not show where the scan ends. For objects on its "
            "first or last slice, cut_by_edge is left empty, and they count towards the mean size of uncut "
            "objects."
        )
        remedy = f"Give the scans with {option('images')}."
        notes.tell(Finding("scan_ends_unknown", found, remedy, [grid.image.name]))
    return is_cut, may_be_cut


def _in_mm(columns: Columns) -> Columns:
    """Return those columns in micrometres that are also given in mm, converted."""
    conversions = {"um": ("mm", 1e3), "um2": ("mm2", 1e6), "um3": ("ml", 1e12)}
    converted = {}
    for key, values in columns.items():
        name, _, unit = key.rpartition("_")
        if name in _ALSO_IN_MM and unit in conversions:
            converted[f"{name}_{conversions[unit][0]}"] = values / conversions[unit][1]
    return converted
