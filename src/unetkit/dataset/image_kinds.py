"""Giving all images of a data set the same axes and channels, and finding their modality."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from unetkit.dataset.case_reading import ReadCase
from unetkit.dataset.cases import CaseFiles
from unetkit.dataset.diagnostics import not_in_hounsfield_units
from unetkit.dataset.discovery.channels import channel_order, choose_channels
from unetkit.dataset.record.content import DatasetRecord
from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image
from unetkit.labels.dataset_json import DatasetJson
from unetkit.util.text import counted, some


def with_channel_files(case: CaseFiles, chosen: Sequence[str], model_names: Sequence[str]) -> CaseFiles:
    """Return the case with the channel files that the user chose, in the order that a model takes them."""
    if len(case.images) == 1 or not (chosen or model_names):
        return case
    order, names = choose_channels(case.channel_names, len(case.images), chosen, case.images[0])
    if model_names:
        inner = channel_order(names, len(order), model_names, names if chosen else (), case.images[0])
        order, names = tuple(order[at] for at in inner), tuple(names[at] for at in inner if names)
    return replace(case, images=tuple(case.images[at] for at in order), channel_names=names)


def with_channels_by_name(
    cases: Sequence[ReadCase],
    default_names: Sequence[str],
    chosen: Sequence[str],
    model_names: Sequence[str],
    faults: list[Finding],
) -> tuple[list[ReadCase], tuple[str, ...]]:
    """Choose and order the channels inside each file, and return the cases with the names of their channels.

    `default_names` stand for the channels of files that name none. The order is that of the user's choice, or
    else that of the model, or else the commonest one. A case whose names conflict is added to `faults`.
    """
    stated = Counter(case.grid.channel_names for case in cases if case.grid.channel_names)
    wanted = model_names or (stated.most_common(1)[0][0] if stated and not chosen else ())
    kept, all_names = [], Counter[tuple[str, ...]]()
    for case in cases:
        names, count = case.files.channel_names, case.grid.channels
        if len(case.files.images) == 1 and (count == 1 or not names):
            own = names or case.grid.channel_names or default_names
            try:
                order, names = choose_channels(own, count, chosen, case.files.images[0])
                if len(order) > 1 and wanted and names != tuple(wanted):
                    inner = channel_order(
                        names, len(order), wanted, names if chosen else (), case.files.images[0]
                    )
                    order, names = tuple(order[at] for at in inner), tuple(names[at] for at in inner if names)
            except UnetkitError as error:
                faults += error.faults
                continue
            if order != tuple(range(count)):
                case = replace(case, channel_order=order)
        kept.append(case)
        all_names[names] += bool(names)
    return kept, all_names.most_common(1)[0][0] if kept else ()


def as_grey(case: ReadCase) -> ReadCase:
    """Return the case with one channel, if it is a grey picture that was saved as RGB."""
    array = case.image.array if case.image and case.image.channels == 3 else None
    is_grey = array is not None and (array == array[..., :1]).all()
    return replace(case, channel_order=(0,)) if is_grey else case


def in_channel_order(image: Image, order: tuple[int, ...] | None) -> Image:
    """Return the image with the channels that `ReadCase.channel_order` names."""
    if order is None:
        return image
    return image.with_array(image.array[..., order[0] if len(order) == 1 else list(order)])


def of_the_usual_kind(cases: Sequence[ReadCase], faults: list[Finding]) -> tuple[list[ReadCase], int, int]:
    """Return the cases with the commonest numbers of axes and channels, and those two numbers.

    Grey pictures in a colour set count as three channels. Each of the other cases is added to `faults`.
    """
    has_colour = any(_channels(case) == 3 and len(case.files.images) == 1 for case in cases)

    def kind(case: ReadCase) -> tuple[int, int]:
        is_grey_copy = has_colour and case.grid.spatial_dims == 2 and _channels(case) == 1
        return case.grid.spatial_dims, 3 if is_grey_copy else _channels(case)

    kinds = list(map(kind, cases))
    dims, channels = usual = Counter(kinds).most_common(1)[0][0]
    kept = [case for case, own in zip(cases, kinds, strict=True) if own == usual]
    faults += [
        Finding(
            "unlike_image",
            f"{case.files.images[0]} is {own[0]}D with {counted(_channels(case), 'channel')}, but most "
            f"images, such as {kept[0].files.images[0]}, are {dims}D with {channels}.",
            "Convert it or move it away.",
            case.files.images,
        )
        for case, own in zip(cases, kinds, strict=True)
        if own != usual
    ]
    return kept, dims, channels


def find_modality(
    cases: Sequence[ReadCase], description: DatasetJson, stored: DatasetRecord | None
) -> tuple[str | None, str]:
    """Return the modality of all images, if they have one, and the evidence."""
    if stored and stored.modality:
        return stored.modality, "The record states it."
    stated: set[str | None] = {name.upper() for name in description.channel_names}
    evidence = "dataset.json states it." if stated else "The images state it."
    stated = stated or {case.grid.modality for case in cases}
    if len(stated) > 1:
        return None, f"The images are of several kinds: {some(sorted(each or 'unknown' for each in stated))}."
    if stated == {"CT"} and not_in_hounsfield_units(cases):
        return None, "The images are called CT, but only some are in Hounsfield units, so no window is used."
    modality = stated.pop()
    return modality, evidence if modality else "The images state none. Write CT for Hounsfield units."


def _channels(case: ReadCase) -> int:
    return len(case.channel_order) if case.channel_order else case.grid.channels
