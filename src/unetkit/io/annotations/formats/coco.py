"""COCO: one JSON file for any number of images, with polygons or with run lengths down the columns."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unetkit.geometry.image import Image
from unetkit.io import limits
from unetkit.io.annotations.collection import ImageIndex, parsed_once
from unetkit.io.annotations.origin import KEY, checksum
from unetkit.io.annotations.outlines import OutlineBuilder, Outlines, runs_in_lines
from unetkit.io.annotations.runs import counting
from unetkit.io.annotations.traced_mask import MaskRuns, full_size_yx


@dataclass(frozen=True)
class _Content:
    index: ImageIndex
    images: dict[str, Any]
    annotations: dict[str, list[Any]]
    """The annotations of each image, by its id."""
    categories: dict[str, str]
    stated: Any


def index_coco(path: Path) -> ImageIndex | None:
    """Return the images that the file lists. A file that unetkit wrote is one mask, and lists none."""
    content = parsed_once(_parse, path)
    return None if content.stated else content.index


def read_coco(path: Path, like: Image | None) -> Outlines:
    """Read the annotations of the image `like`, which is found in the file by its name."""
    content = parsed_once(_parse, path)
    is_one_mask = content.stated and len(content.images) == 1
    image = content.images[content.index.entry_of(None if is_one_mask else like)]
    size = (int(image["height"]), int(image["width"])) if image.get("height") and image.get("width") else None
    builder, encoded = OutlineBuilder(path), dict[int, Any]()
    for annotation in content.annotations.get(str(image["id"]), ()):
        if not (shape := annotation.get("segmentation")):
            builder.without_area["box without a segmentation"] += 1
            continue
        if (category := str(annotation["category_id"])) not in content.categories and content.categories:
            raise limits.damaged(path, f"an annotation has the category {category}, which is not listed")
        number = annotation.get("mask_value", 0) if content.stated else 0
        owner = builder.add_object(content.categories.get(category, f"class {category}"), number)
        if isinstance(shape, dict):
            size = size or tuple(shape["size"])
            if tuple(shape["size"]) != size:
                raise limits.damaged(path, f"some run lengths of {image['file_name']} are for another size")
            encoded[builder.add_part(owner)] = shape["counts"]
        else:
            for polygon in shape if isinstance(shape[0], list) else [shape]:
                builder.add_part(owner, [polygon])
    if encoded and size:
        _add_run_lengths(builder, encoded, size)
    return builder.finished(size_yx=size).with_origin(content.stated)


def write_coco(path: Path, mask: MaskRuns) -> None:
    """Write a file for one image, with polygons for each object or for each connected region of a class."""
    traced, (height, width) = mask.traced(keyholes=True), full_size_yx(mask.grid)
    points = traced.full_resolution_points()
    rings, boxes = traced.rings(points), traced.boxes(points)
    pixel_area = height * width / np.prod(mask.grid.spatial_shape).item()
    # Tools expect small ids from 1, which colours and grey values are not.
    ids = {value: place for place, value in enumerate(mask.class_names, start=1)}
    head = {
        "info": {"description": "Written by unetkit"},
        "licenses": [],
        KEY: mask.origin.to_dict()
        | {"size": (height, width), "checksum": checksum(points, traced.contours.values)},
        "images": [{"id": 1, "file_name": Path(mask.grid.name).name, "height": height, "width": width}],
        "categories": [
            {"id": ids[value], "name": name, "supercategory": "", "color": mask.colour(value)}
            for value, name in mask.class_names.items()
        ],
    }
    with path.open("w", encoding="ascii") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for place, (each, (left, top, right, bottom)) in enumerate(zip(traced.objects(), boxes, strict=True)):
            box = [left, top, right - left, bottom - top]
            polygons = [rings[at].ravel().tolist() for at in each.rings]
            file.write(
                f'{"," * bool(place)}\n{{"id":{place + 1},"image_id":1,"category_id":{ids[each.class_value]},'
                f'"iscrowd":0,"area":{each.area * pixel_area},"bbox":{box},'
                f'"mask_value":{each.value},"segmentation":{polygons}}}'
            )
        file.write("\n]}\n")


def _parse(path: Path) -> _Content:
    content, annotations = json.loads(path.read_bytes()), defaultdict(list)
    for annotation in content["annotations"]:
        annotations[str(annotation["image_id"])].append(annotation)
    images = {str(each["file_name"]): each for each in content["images"]}
    if len({str(each["id"]) for each in images.values()}) < len(content["images"]):
        raise limits.damaged(path, "two of its images have the same id or the same file name")
    categories = {str(each["id"]): str(each["name"]) for each in content.get("categories", ())}
    return _Content(ImageIndex(path, images), images, annotations, categories, content.get(KEY))


def _add_run_lengths(builder: OutlineBuilder, encoded: dict[int, Any], size: tuple[int, ...]) -> None:
    """Add the pixels of parts. Their counts take turns between background and object."""
    height, width = size
    for form, decode in ((str, _from_texts), (list, _from_lists)):
        if not (own := {part: counts for part, counts in encoded.items() if isinstance(counts, form)}):
            continue
        counts, sizes = decode(list(own.values()))
        owners, ends = np.repeat(np.arange(len(own)), sizes), np.cumsum(counts)
        if counts.min(initial=0) < 0 or (np.bincount(owners, counts, len(own)) != height * width).any():
            raise limits.damaged(builder.path, "some run lengths do not add up to the size of their image")
        firsts, is_object = ends - counts - owners * height * width, counting(sizes) % 2 == 1
        limits.check_outline_length(builder.path, int(counts[is_object].sum()) // height)
        parts = np.array(list(own))[owners[is_object]]
        builder.add_runs(runs_in_lines(parts, firsts[is_object], counts[is_object], height), are_columns=True)


def _from_lists(lists: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(lists).astype(np.int64), np.array(list(map(len, lists)))


def _from_texts(texts: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return all counts of the compressed form, and how many each text holds.

    A character holds five bits of a signed number, and a sixth bit that says whether more follow. From the
    fourth on, a number is the difference from the count two places before.
    """
    codes = np.frombuffer("".join(texts).encode("ascii"), np.uint8).astype(np.int64) - 48
    lasts = np.flatnonzero(codes & 32 == 0)
    digits = np.diff(lasts, prepend=-1)
    numbers = np.add.reduceat((codes & 31) << 5 * counting(digits), lasts - digits + 1)
    numbers -= (codes[lasts] >> 4 & 1) << 5 * digits
    sizes = np.diff(np.searchsorted(lasts, np.cumsum(list(map(len, texts)))), prepend=0)
    places = counting(sizes)
    for is_own in (places % 2 == 1, places % 2 == 0):
        own = numbers[is_own]
        sums = np.cumsum(own)
        restarts = np.maximum.accumulate(np.where(places[is_own] < 3, np.arange(len(own)), 0))
        numbers[is_own] = sums - (sums - own)[restarts]
    return numbers, sizes
