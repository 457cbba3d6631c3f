"""A box of a slide, with its outlines and its annotated area, as sources that are read like files."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unetkit.geometry.boxes import Box, extent, inside
from unetkit.geometry.image import Header, Image, placeholder
from unetkit.geometry.raster import Raster
from unetkit.io.annotations.drawing import Drawing
from unetkit.io.options import ReadRequest
from unetkit.io.sources import DerivedSource


@dataclass(frozen=True, eq=False)
class SlideRegion(DerivedSource):
    """The pixels in a box of y and x. `slide` is the header of the level that `raster` reads."""

    slide: Image
    raster: Raster
    box: Box

    @property
    def files(self) -> tuple[Path, ...]:
        return (Path(self.slide.name),)

    def read(self, request: ReadRequest) -> Image:
        slide, channels = self.slide, self.slide.array.shape[2:]
        array = (
            self.raster.pixels[self.box]
            if request.pixels
            else placeholder(extent(self.box) + channels, self.raster.dtype)
        )
        source = Header(
            path=self.files[0],
            mask_suffix=".png",
            downsampling=slide.source.downsampling if slide.source else None,
        )
        return replace(slide, array=array, source=source)

    def __str__(self) -> str:
        return f"{self.slide.name} ({_place(self.box)})"


@dataclass(frozen=True, eq=False)
class RegionOutlines(DerivedSource):
    """The outlines in a box of a slide."""

    whole: Drawing
    box: Box

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.whole.outlines.path,)

    @property
    def drawing(self) -> Drawing:
        """A new drawing each time, so that no region keeps its pixels in memory."""
        return self.whole.within(self.box)

    def read(self, request: ReadRequest) -> Image:
        return self.drawing.mask()

    def __str__(self) -> str:
        return f"{self.files[0]} ({_place(self.box)})"


@dataclass(frozen=True, eq=False)
class AnnotatedArea(RegionOutlines):
    """The part of a box that counts as annotated: all that is outlined, and the further `boxes`."""

    boxes: tuple[Box, ...] = ()

    def read(self, request: ReadRequest) -> Image:
        area = self.drawing.painted(np.ones(len(self.whole.outlines.object_classes), np.uint8))
        for box in self.boxes:
            area[inside(box, self.box)] = 1
        return Image(area, "yx")


def _place(box: Box) -> str:
    return f"x {box[1].start} to {box[1].stop}, y {box[0].start} to {box[0].stop}"
