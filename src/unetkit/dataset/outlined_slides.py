"""Dividing slides into one case for each outlined region, so that no slide is ever read whole."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from unetkit import notes
from unetkit.dataset.cases import CaseFiles
from unetkit.dataset.discovery.for_evaluation import MaskPair
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.geometry.boxes import Box, extent
from unetkit.io import Image, read_header_only
from unetkit.io.annotations.drawing import Drawing, read_drawing
from unetkit.io.annotations.outlines import REGION_CLASS, UNNAMED, Outlines
from unetkit.io.annotations.traced_mask import downsampling_yx
from unetkit.io.frames.reading import find_frames
from unetkit.io.names import format_of, suffix
from unetkit.io.options import ReadOptions
from unetkit.io.reading import annotation_path, open_raster
from unetkit.io.slide_regions import AnnotatedArea, RegionOutlines, SlideRegion
from unetkit.labels.mask_files import MaskFiles
from unetkit.labels.options import name_key
from unetkit.util.threads import caught

_SLIDE_PIXELS = 2**26
"""A larger picture counts as a slide, even if it is no pyramid."""
_MOST_TRAINING_PIXELS = 2**27
"""If a slide's regions have more, they are read at a coarser level."""
_TILE_PIXELS, _LEAST_SIDE_PIXELS = 4096, 256
_SMALL_SIDE_PIXELS = 200
_MARGIN_FRACTION, _LEAST_MARGIN_PIXELS = 0.25, 16
_REGION_NAMES = ("region*", "region", "roi")
_CLOSED, _AROUND, _OUTLINED = (
    "Only the outlined regions are annotated. Within them, what has no outline is background.",
    "Only the outlines and a margin around each are annotated, and that margin is background.",
    "Only what lies within an outline is annotated.",
)


@dataclass(frozen=True, eq=False)
class _Slide:
    case: CaseFiles
    drawing: Drawing
    labels: Outlines
    """The outlines without those that only mark a completely annotated region."""

    @property
    def has_marked_regions(self) -> bool:
        return self.labels is not self.drawing.outlines

    @property
    def sides(self) -> np.ndarray:
        """The longer side of each outline, in pixels of the full resolution."""
        boxes = _boxes(self.labels)
        return np.asarray((boxes[:, 2:] - boxes[:, :2]).max(axis=1))


def with_slide_regions(
    cases: Sequence[CaseFiles], reading: ReadOptions, faults: list[Finding]
) -> list[CaseFiles]:
    """Return the cases, with each outlined slide replaced by its regions. Bad slides add to `faults`."""
    opened = {case.name: caught(_open, case, reading) for case in cases if _may_be_slide(case)}
    slides = [each for each in opened.values() if isinstance(each, _Slide)]
    are_small, has_margins = _are_small(slides), _need_margins(slides)
    found = []
    for case in cases:
        result: _Slide | list[CaseFiles] | UnetkitError = opened.get(case.name) or [case]
        if isinstance(result, _Slide):
            result = caught(
                _regions, result, reading, has_margins and not result.has_marked_regions, are_small
            )
        if isinstance(result, UnetkitError):
            faults += result.faults
        else:
            found += result
    return found


def with_annotated_areas(pairs: Sequence[MaskPair], reading: ReadOptions) -> list[MaskPair]:
    """Return the pairs, of which an outlined slide is scored only where it would be learned from."""
    cases = [CaseFiles(pair.name, pair.images, pair.truth, pair.roi) for pair in pairs if pair.images]
    slides = {case.name: slide for case in filter(_may_be_slide, cases) if (slide := _open(case, reading))}
    need_margins = _need_margins(list(slides.values()))

    def restricted(pair: MaskPair, slide: _Slide) -> MaskPair:
        drawing, has_margins = slide.drawing, need_margins and not slide.has_marked_regions
        tiles = _tiles(_annotated_boxes(slide, has_margins), drawing.grid) if has_margins else []
        _tell_rule(slide, has_margins)
        return replace(
            pair,
            truth=MaskFiles((RegionOutlines(replace(drawing, outlines=slide.labels), drawing.box),)),
            roi=AnnotatedArea(drawing, drawing.box, tuple(part for _, parts in tiles for part in parts)),
        )

    return [restricted(pair, slides[pair.name]) if pair.name in slides else pair for pair in pairs]


def _are_small(slides: Sequence[_Slide]) -> bool:
    sides = np.concatenate([[], *(slide.sides for slide in slides)])
    return not sides.size or bool(np.median(sides) <= _SMALL_SIDE_PIXELS)


def _need_margins(slides: Sequence[_Slide]) -> bool:
    """With one class, or between cells, the surroundings are all that shows what the background is."""
    return _are_small(slides) or len({name for slide in slides for name in slide.labels.names}) < 2


def _may_be_slide(case: CaseFiles) -> bool:
    path, labels = case.images[0], case.labels
    found = (
        format_of(path) if isinstance(path, Path) and len(case.images) == len(labels.sources) == 1 else None
    )
    return bool(found and found.raster_reader and not case.roi and annotation_path(labels.sources[0]))


def _open(case: CaseFiles, reading: ReadOptions) -> _Slide | None:
    path = annotation_path(case.labels.sources[0])
    if path is None or find_frames(case.images[0], reading):
        return None
    header = read_header_only(case.images, reading)
    is_large = math.prod(header.spatial_shape) > _SLIDE_PIXELS or suffix(Path(header.name)) == ".svs"
    if header.spatial_axes != "yx" or not (is_large or (header.source and header.source.is_pyramid)):
        return None
    drawing = read_drawing(path, header, keep_regions=True)
    is_region = _marks_region(drawing.outlines)
    return _Slide(case, drawing, drawing.outlines.only(~is_region) if is_region.any() else drawing.outlines)


def _marks_region(outlines: Outlines) -> np.ndarray:
    """Return which outlines mark a region: those that are named so, and unnamed rectangles around others."""
    keys = np.array([name_key(name) for name in outlines.names], str)[outlines.object_classes]
    is_region, boxes = np.isin(keys, _REGION_NAMES), outlines.boxes()
    owners, edges = outlines.part_objects[outlines.edge_parts], outlines.edges
    is_slanted = (edges[:, 0] != edges[:, 2]) & (edges[:, 1] != edges[:, 3])
    is_rectangle = (np.bincount(owners, is_slanted, len(keys)) == 0) & (
        np.bincount(owners, minlength=len(keys)) <= 5
    )
    is_large = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= _LEAST_SIDE_PIXELS / 4
    for at in np.flatnonzero(is_rectangle & is_large & (keys == UNNAMED)):
        is_region[at] = ((boxes[:, :2] > boxes[at, :2]) & (boxes[:, 2:] < boxes[at, 2:])).all(axis=1).any()
    # Where all outlines are named "ROI", they are the labels. "Region*" alone marks an area without any.
    return outlines.have_class(REGION_CLASS) if is_region.all() else is_region


def _check_scale(slide: _Slide, are_small: bool) -> None:
    """Without a pixel size, pictures of large objects are resized as a whole, which no slide can be."""
    if slide.drawing.grid.spacing is None and not are_small:
        finding = f"The slide {slide.case.images[0]} does not state the size of its pixels."
        remedy = f"Give it in mm, as in {option('spacing', 0.0005)} for 0.5 µm."
        raise UnetkitError(Finding("slide_without_spacing", finding, remedy, slide.case.images))


def _regions(slide: _Slide, reading: ReadOptions, has_margins: bool, are_small: bool) -> list[CaseFiles]:
    _check_scale(slide, are_small)
    case, outlines = slide.case, slide.drawing.outlines
    reading, tiles = _at_fitting_level(slide, reading, has_margins)
    header, raster = open_raster(Path(slide.drawing.grid.name), reading)
    drawing, regions = replace(slide.drawing, grid=header), list[CaseFiles]()
    by_model = outlines.origin is not None and outlines.origin.labels.by_model
    for box, surroundings in tiles:
        if has_margins or len(drawing.within(box).runs.owners):
            region = replace(
                case,
                name=f"{case.name}_region{len(regions) + 1:03}",
                images=(SlideRegion(header, raster, box),),
                labels=MaskFiles((RegionOutlines(replace(drawing, outlines=slide.labels), box),)),
                roi=AnnotatedArea(drawing, box, surroundings if has_margins else ()),
                labelled_by=case.labelled_by or ("model" if by_model else None),
                whole=case.name,
            )
            regions.append(region)
    if not regions:
        finding = f"{case.name} is left out, because {case.labels} has no outline on the slide."
        notes.tell(Finding("slide_without_outlines", finding, "Outline some regions.", case.labels.sources))
    elif header.source and header.source.downsampling:
        factor = header.source.downsampling[0]
        finding = (
            f"The regions of {case.name} are large, so they are read at 1/{factor:.0f} of the resolution."
        )
        notes.tell(Finding("slide_level", finding, "Outline less to learn from finer detail.", case.images))
    _tell_rule(slide, has_margins)
    return regions


def _tell_rule(slide: _Slide, has_margins: bool) -> None:
    rule = _CLOSED if slide.has_marked_regions else _AROUND if has_margins else _OUTLINED
    remedy = "To mark a region as completely annotated, outline it with the class 'Region*'."
    finding = f"A slide is taken to be partly annotated. {rule}"
    notes.tell(Finding("slide_regions", finding, remedy * (not slide.has_marked_regions), slide.case.images))


def _annotated_boxes(slide: _Slide, has_margins: bool) -> np.ndarray:
    """Return the left, top, right and bottom of each outline with its margin, at the full resolution."""
    boxes = _boxes(slide.drawing.outlines)
    margins = np.maximum(_MARGIN_FRACTION * (boxes[:, 2:] - boxes[:, :2]).min(axis=1), _LEAST_MARGIN_PIXELS)
    return boxes + margins[:, None] * [-1, -1, 1, 1] if has_margins else boxes


def _at_fitting_level(
    slide: _Slide, reading: ReadOptions, has_margins: bool
) -> tuple[ReadOptions, list[tuple[Box, tuple[Box, ...]]]]:
    """Return the options for the finest level at which the regions are small enough, and those regions."""
    header, boxes = slide.drawing.grid, _annotated_boxes(slide, has_margins)
    tiles, finest_mm = _tiles(boxes, header), header.spacing[-1] if header.spacing else None
    for factor in (2, 4, 8, 16, 32) if finest_mm else ():
        if sum(math.prod(extent(box)) for box, _ in tiles) <= _MOST_TRAINING_PIXELS:
            break
        reading = replace(reading, wanted_spacing=factor * (finest_mm or 0))
        tiles = _tiles(boxes, read_header_only(slide.case.images, reading))
    return reading, tiles


def _tiles(boxes: np.ndarray, level: Image) -> list[tuple[Box, tuple[Box, ...]]]:
    """Return for each tile of the level the box around what `boxes` cover of it, and those covered parts."""
    shape, scale = np.array(level.spatial_shape), downsampling_yx(level)
    starts = np.floor(boxes[:, 1::-1] / scale).astype(int).clip(0, shape)
    stops = np.ceil(boxes[:, :1:-1] / scale).astype(int).clip(0, shape)
    parts = defaultdict(list)
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        for y, x in product(*map(_cut_at_tiles, start, stop)):
            parts[y.start // _TILE_PIXELS, x.start // _TILE_PIXELS].append((y, x))
    return [
        (
            tuple(_spanning([part[axis] for part in own], level.spatial_shape[axis]) for axis in range(2)),
            tuple(own),
        )
        for _, own in sorted(parts.items())
    ]


def _cut_at_tiles(start: int, stop: int) -> list[slice]:
    firsts = range(start - start % _TILE_PIXELS, stop if start < stop else 0, _TILE_PIXELS)
    return [slice(max(first, start), min(first + _TILE_PIXELS, stop)) for first in firsts]


def _spanning(sides: Sequence[slice], size: int) -> slice:
    """Return a side that covers these. A short one grows within its tile, to give a network context."""
    start, stop = min(side.start for side in sides), max(side.stop for side in sides)
    first, length = start - start % _TILE_PIXELS, max(stop - start, _LEAST_SIDE_PIXELS)
    stop = min(max((start + stop + length) // 2, first + length), first + _TILE_PIXELS, size)
    return slice(max(stop - length, first), stop)


def _boxes(outlines: Outlines) -> np.ndarray:
    boxes = outlines.boxes()
    return np.asarray(boxes[np.isfinite(boxes).all(axis=1)])
