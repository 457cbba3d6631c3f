"""Leica's LIF files, through the `liffile` library. Each image of a project and each tile is a position."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.errors import needing_extra
from unetkit.geometry.units import mm_per_unit, seconds_per_unit
from unetkit.io.formats.microscope.acquisition import EXTRA, Acquisition, check_axes

with needing_extra("Reading LIF files", EXTRA):
    import liffile

_DESCRIPTION = "./Data/Image/ImageDescription"
_X, _Y, _Z, _T = "1234"  # the DimID of each axis


@contextmanager
def acquisitions(path: Path) -> Iterator[list[Acquisition]]:
    with liffile.LifFile(path) as file:
        images = [image for image in file.images if not image.is_flim]
        yield [_acquisition(path, image, tile) for image in images for tile in range(image.sizes.get("M", 1))]


def _acquisition(path: Path, image: Any, tile: int) -> Acquisition:
    depth, height, width, channels, colours, frames = (image.sizes.get(axis, 1) for axis in "ZYXCST")
    # An axis states the length from its first to its last element.
    steps = {
        each.get("DimID"): (abs(float(each.get("Length"))) / (count - 1), each.get("Unit"))
        for each in image.xml_element.iterfind(f"{_DESCRIPTION}/Dimensions/DimensionDescription")
        if (count := int(each.get("NumberOfElements"))) > 1
    }
    z, y, x, time = (steps.get(axis, (math.nan, "")) for axis in (_Z, _Y, _X, _T))

    def fill(frame: int, out: np.ndarray) -> None:
        check_axes(path, image.sizes, "MTZCYXS")  # only now, so that the file's other images can be read
        for at, channel in np.ndindex(depth, channels):
            place = {"M": tile, "T": frame, "Z": at, "C": channel}
            plane = image.frame(**{axis: index for axis, index in place.items() if axis in image.sizes})
            out[at, ..., channel * colours : (channel + 1) * colours] = plane.reshape(height, width, colours)

    return Acquisition(
        shape_zyxc=(depth, height, width, channels * colours),
        dtype=image.dtype,
        frames=frames,
        fill=fill,
        spacing_mm=tuple(size * mm_per_unit(unit) for size, unit in (z, y, x)),
        channel_names=_channel_names(image.xml_element),
        times_s=lambda: [frame * time[0] * seconds_per_unit(time[1]) for frame in range(frames)],
    )


def _channel_names(element: Any) -> list[str | None]:
    """A confocal microscope names the dye of each channel, and a wide-field one the channel or its filter."""
    channels = sorted(
        element.iterfind(f"{_DESCRIPTION}/Channels/ChannelDescription"),
        key=lambda each: int(each.get("BytesInc")),
    )
    dyes = [each.findtext("ChannelProperty[Key='DyeName']/Value") for each in channels]
    if all(dyes):
        return [dye.removeprefix("Leica/") for dye in dyes]
    wide_field = element.find("./Data/Image//WideFieldChannelInfo/..")
    infos = [] if wide_field is None else wide_field.findall("WideFieldChannelInfo")
    return [each.get("UserDefName") or each.get("FluoCubeName") for each in infos]
