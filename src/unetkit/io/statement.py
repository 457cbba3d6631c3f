"""The statement that unetkit stores in each mask: its label kind, its class names, and who made it.

It is JSON, percent-encoded into one word of ASCII, because every format's header can hold such a word.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.geometry.image import Image, StatedLabels
from unetkit.geometry.orientation import in_axis_order
from unetkit.io.options import ReadRequest
from unetkit.io.spill import slabs

KEY = "unetkit"
_MOST_ADDED_CLASSES = 8


def pixel_digest(mask: Image) -> str:
    """Return a hash of the values. It does not depend on the array's type or its order in memory."""
    array, digest = in_axis_order(mask, "zyx"), hashlib.sha256()
    for plane in np.moveaxis(array, -1, 0) if mask.axes.endswith("c") else [array]:
        for slab in slabs(plane.squeeze()):
            smallest = np.min_scalar_type(int(np.nan_to_num(slab.max()).clip(0).astype(np.uint32)))
            if slab.dtype != smallest and np.array_equal(smaller := slab.astype(smallest), slab):
                slab = smaller
            digest.update(np.ascontiguousarray(slab).data)
    return digest.hexdigest()[:32]


def encode(image: Image, digest: Callable[[Image], str] = pixel_digest) -> str | None:
    """Return the statement of a mask or a probability map, or None if it has nothing to state."""
    fields = _fields(image, digest)
    return _as_word(fields) if fields else None


def encode_frames(first: Image, digests: Sequence[str], times_s: Sequence[float] | None) -> str:
    """Return the statement of a time series. Each frame has its own hash, because users correct only some."""
    return _as_word(_fields(first, lambda _: "") | {"frames": digests, "times_s": times_s})


class FrameStatements:
    """What the statement of a file says about each of its frames."""

    def __init__(self, text: str | None) -> None:
        self._text, self._digests, self._times_s = text, [], []
        with suppress(ValueError, TypeError, AttributeError):  # `apply` reports a damaged statement.
            self._fields = json.loads(unquote(text or "{}", errors="surrogatepass"))
            self._digests = list(self._fields.pop("frames", ()))
            self._times_s = list(map(float, self._fields.pop("times_s", None) or ()))

    @property
    def is_of_frames(self) -> bool:
        return bool(self._digests)

    @property
    def is_of_one_image(self) -> bool:
        return bool(self._text) and not self._digests

    def of(self, index: int, count: int) -> str | None:
        """Return the statement of one of `count` frames."""
        if len(self._digests) != count or "digest" not in self._fields:
            return self._text
        return _as_word(self._fields | {"digest": self._digests[index]})

    def times_s(self, count: int) -> tuple[float, ...] | None:
        """Return the time of each frame. Most formats hold only the mean step."""
        return tuple(self._times_s) if len(self._times_s) == count else None


def _fields(image: Image, digest: Callable[[Image], str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if labels := image.stated_labels:
        current = digest(image)
        fields = {
            "kind": labels.kind,
            "names": [(int(value), name) for value, name in labels.names],
            "background": None if labels.background is None else int(labels.background),
            "by_model": labels.by_model and labels.digest in (None, current),
            "digest": current,
        }
    if image.channel_names:
        fields["channels"] = image.channel_names
    return fields


def _as_word(fields: dict[str, Any]) -> str:
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return quote(text, safe='{}[]:,"', errors="surrogatepass")


def apply(
    image: Image, text: str | None, request: ReadRequest, digest: Callable[[Image], str] = pixel_digest
) -> Image:
    """Return the image with the `stated_labels` and `channel_names` that the statement gives."""
    if not text:
        return image
    labels, channel_names = _decode(text, image.name)
    if len(channel_names) != image.channels:
        channel_names = ()
    if labels is None:  # It was a probability map. Whole numbers mean that only its header was copied.
        is_intact = channel_names and image.array.dtype.kind == "f"
        return replace(image, channel_names=channel_names) if is_intact else image
    with np.errstate(invalid="ignore"):
        is_edited = request.pixels and digest(image) != labels.digest
    if is_edited and image.channels == 1:
        painted = set(np.unique(image.array).tolist()) - {labels.background or 0}
        if channel_names and len(painted) > 1:  # As a plane, it would merge the new values with the old.
            labels, channel_names = replace(labels, kind=None, names=((1, channel_names[0]),)), ()
        if painted and not channel_names and _is_about_other_values(labels, painted):
            return image
    labels = replace(labels, by_model=labels.by_model and request.pixels and not is_edited)
    image = replace(image, stated_labels=labels, channel_names=channel_names or image.channel_names)
    if channel_names and not image.axes.endswith("c"):
        return replace(image, array=image.array[..., None], axes=image.axes + "c")
    return image


def _is_about_other_values(labels: StatedLabels, painted: set[float]) -> bool:
    """Return whether a changed mask is another mask that was saved with the same header."""
    if not labels.names:  # Only objects have no names. If they are all 1 or all 255, they were thresholded.
        return labels.kind is not None and painted in ({1}, {255})
    unnamed = painted - dict(labels.names).keys()
    return unnamed == painted or len(unnamed) > max(len(labels.names), _MOST_ADDED_CLASSES)


def _decode(text: str, file_name: str) -> tuple[StatedLabels | None, tuple[str, ...]]:
    try:
        fields = json.loads(unquote(text, errors="surrogatepass"))
        channel_names = tuple(map(str, fields.get("channels", ())))
        if "digest" not in fields:
            return None, channel_names
        names = tuple((int(value), str(name)) for value, name in fields["names"])
        labels = StatedLabels(
            fields["kind"], names, fields["background"], fields["by_model"], fields["digest"]
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        finding = f"The class names that unetkit stored in {file_name} are damaged."
        remedy = f"Write the mask again, or remove the '{KEY}' entry from its header."
        raise UnetkitError(Finding("damaged_file", finding, remedy, [file_name])) from error
    return labels, channel_names
