"""How a SEG describes its segments, and how a SEG of ours keeps the meaning of the mask's values.

It uses standard text attributes, because anonymisers and archives remove private ones.
"""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from unetkit.geometry.image import StatedLabels
from unetkit.io.colours import segment_colour

MAKER = "unetkit"
INSTANCES = "instances"
"""The label kind whose segments are single objects, not classes."""
_CONTENT = re.compile(r"Label kind: (\w+), background: (\w+)")
_SEGMENT = re.compile(r"Label value (\d+): (.*)", re.DOTALL)


class Segment(NamedTuple):
    value: int
    """The value that the segment has in the mask. A colour's value is 0xRRGGBB."""
    name: str
    """The name of its class."""


def item(**attributes: object) -> Dataset:
    """Return a data set with these attributes, to be an item of a sequence."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    """Return a sequence that holds one coded concept."""
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def describe(seg: Dataset, segments: Sequence[Segment], labels: StatedLabels, are_colours: bool) -> None:
    """Add the segments to `seg`, numbered from 1, with the label kind and whether a model made them."""
    background = "none" if labels.background is None else labels.background
    seg.ContentDescription = f"Label kind: {labels.kind or 'unstated'}, background: {background}"
    tissue = code("85756007", "SCT", "Tissue")
    common = {
        "SegmentedPropertyCategoryCodeSequence": tissue,
        "SegmentedPropertyTypeCodeSequence": tissue,
        "SegmentAlgorithmType": "AUTOMATIC" if labels.by_model else "SEMIAUTOMATIC",
        "SegmentAlgorithmName": MAKER,
    }
    if labels.by_model:
        family = code("123110", "DCM", "Artificial Intelligence")
        common["SegmentationAlgorithmIdentificationSequence"] = [
            item(AlgorithmFamilyCodeSequence=family, AlgorithmName=MAKER, AlgorithmVersion=version("unetkit"))
        ]
    colours = _display_colours([segment.value for segment in segments], are_colours)
    seg.SegmentSequence = [
        item(
            SegmentNumber=number,
            SegmentLabel=long_string(f"{name} {value}" if labels.kind == INSTANCES else name),
            SegmentDescription=f"Label value {value}: {name}"[:1024],
            RecommendedDisplayCIELabValue=colour,
            **common,
        )
        for number, ((value, name), colour) in enumerate(zip(segments, colours, strict=True), start=1)
    ]


def states_its_labels(seg: Dataset) -> bool:
    """Return whether `describe` made this SEG's descriptions."""
    return _content(seg) is not None


def read_segments(seg: Dataset) -> tuple[dict[int, Segment], StatedLabels]:
    """Return the segments by their numbers, in order, and what the SEG states of its labels."""
    content = _content(seg)
    # A label map describes its background as segment 0.
    items = sorted(
        (each for each in seg.SegmentSequence if each.SegmentNumber), key=lambda each: each.SegmentNumber
    )
    segments = {each.SegmentNumber: _segment(each, is_ours=content is not None) for each in items}
    names = tuple((segment.value, segment.name) for segment in segments.values())
    if content is None:
        return segments, StatedLabels(names=names, background=0)
    kind = None if content[1] == "unstated" else content[1]
    return segments, StatedLabels(
        kind=kind,
        names=((1, names[0][1]),) if kind == INSTANCES else names,
        background=int(content[2]) if content[2].isdigit() else None,
        by_model=all(each.get("SegmentAlgorithmType") == "AUTOMATIC" for each in items),
    )


def _content(seg: Dataset) -> re.Match[str] | None:
    """A program that edits a SEG names itself as the manufacturer, and may keep our outdated texts."""
    is_ours = seg.get("Manufacturer") == MAKER
    return _CONTENT.fullmatch(str(seg.get("ContentDescription") or "")) if is_ours else None


def _segment(description: Dataset, is_ours: bool) -> Segment:
    if is_ours and (match := _SEGMENT.fullmatch(str(description.get("SegmentDescription") or ""))):
        return Segment(int(match[1]), match[2])
    number = description.SegmentNumber
    return Segment(number, str(description.get("SegmentLabel") or number))


def long_string(name: str) -> str:
    """Fit a name into a Long String, which has 64 bytes, and no backslash or control character."""
    text = " ".join(name.replace("\\", "/").split())
    return text.encode()[:64].decode(errors="ignore") or "unnamed"


def _display_colours(values: list[int], are_colours: bool) -> list[list[int]]:
    """Return a colour for each value that depends on that value alone, as DICOM's CIELab (C.10.7.1.1)."""
    from skimage.color import rgb2lab

    if are_colours:
        rgb = (np.array(values)[:, None] >> [16, 8, 0] & 255) / 255
    else:
        rgb = np.array([segment_colour(value) for value in values])
    lab = (rgb2lab(rgb) + np.array([0, 128, 128])) / [100, 255, 255]
    return np.rint(lab.clip(0, 1) * 0xFFFF).astype(int).tolist()
