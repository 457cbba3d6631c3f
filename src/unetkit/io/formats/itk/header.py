"""The text headers of NRRD and MetaImage. ITK passes on neither units nor whether a spacing was given."""

import re
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from unetkit.geometry.image import LPS_TO_RAS, Header
from unetkit.geometry.units import mm_per_unit
from unetkit.io import limits, statement

_SPACING_FIELDS = ("spacedirections", "spacings", "elementspacing", "elementsize")
_OLD_UNIT_KEY = "unetkit_unit"  # Masks of unetkit 0.1 state their unit under this key.
_STATEMENT_PIECE = 400  # MetaImage readers may stop at lines of 500 characters.


@dataclass(frozen=True, eq=False, kw_only=True)
class ItkHeader(Header):
    """The file's own numbers, in x, y, z order and in LPS."""

    size: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: tuple[float, ...]
    units: tuple[str, ...]
    """The unit of each coordinate. It is "pixel" if the file states no spacing."""

    @property
    def steps(self) -> np.ndarray:
        """The step from one voxel to the next along x, y and z, one in each column."""
        return np.reshape(self.direction, (len(self.size), -1)) * self.spacing

    @property
    def affine(self) -> np.ndarray | None:
        dims, scales = len(self.size), np.array([mm_per_unit(unit) for unit in self.units])
        if np.isnan(scales).any():
            return None
        affine = np.eye(4)
        affine[:dims, :dims], affine[:dims, 3] = self.steps[:, ::-1], self.origin
        affine[:dims] *= scales[:, None]
        return LPS_TO_RAS @ affine


@dataclass(frozen=True)
class TextHeader:
    is_nrrd: bool
    fields: dict[str, str]
    """The format's own fields. Their keys are in lower case and without spaces, as NRRD allows both."""
    entries: dict[str, str]
    """The free entries, with their keys as written."""
    size_bytes: int

    @property
    def data_file(self) -> str | None:
        """The name of the file that holds the voxels, if that is not the header's own file."""
        name = self.fields.get("datafile" if self.is_nrrd else "elementdatafile", "LOCAL")
        return None if name.upper() == "LOCAL" else name

    @property
    def encoding(self) -> str:
        if self.is_nrrd:
            return self.fields.get("encoding", "raw").lower()
        if self.is_true("compresseddata"):
            return "zlib"
        return "text" if self.fields.get("binarydata", "").lower() == "false" else "raw"

    @property
    def modality(self) -> str | None:
        named = {key.lower(): text for key, text in self.entries.items()}
        stated = (named.get("modality") or named.get("0008|0060", "")).upper().removeprefix("MET_MOD_")
        return None if stated in ("", "OTHER", "UNKNOWN") else stated

    @property
    def statement(self) -> str:
        pieces = (self.entries.get(f"{statement.KEY}_{number}", "") for number in count())
        return "".join(takewhile(bool, pieces))

    def is_true(self, key: str) -> bool:
        return self.fields.get(key, "").lower() in ("true", "t", "1")

    def units(self, dims: int) -> tuple[str, ...]:
        """Return the unit of each coordinate. A spacing with no unit is in millimetres."""
        if _OLD_UNIT_KEY in self.entries:
            return (self.entries[_OLD_UNIT_KEY],) * dims
        spacing = " ".join(self.fields.get(key, "") for key in _SPACING_FIELDS)
        if not re.search(r"\d", spacing):  # NRRD writes "nan" or "none" for what is unknown.
            return ("pixel",) * dims
        if not self.is_nrrd:
            return (self.fields.get("distanceunits", "").strip("?") or "mm",) * dims
        if "spacings" in self.fields and "spacedirections" not in self.fields:
            sizes = self.fields["spacings"].lower().split()
            stated = re.findall('"([^"]*)"', self.fields.get("units", "")) or [""] * len(sizes)
            units = [unit for unit, size in zip(stated, sizes, strict=False) if size != "nan"]
            units += ["pixel"] * dims
        else:
            units = re.findall('"([^"]*)"', self.fields.get("spaceunits", "")) + [""] * dims
        return tuple(unit or "mm" for unit in units[:dims])


def statement_entries(text: str | None) -> dict[str, str]:
    """Return the entries from which `TextHeader.statement` gives the text back."""
    text = text or ""
    pieces = (text[start : start + _STATEMENT_PIECE] for start in range(0, len(text), _STATEMENT_PIECE))
    return {f"{statement.KEY}_{number}": piece for number, piece in enumerate(pieces)}


def read_text_header(path: Path) -> TextHeader:
    fields: dict[str, str] = {}
    entries: dict[str, str] = {}
    with path.open("rb") as file:
        is_nrrd = file.peek(4).startswith(b"NRRD")
        while line := file.readline(limits.MAX_METADATA_BYTES + 1):
            limits.check_metadata(path, file.tell())
            text = line.decode(errors="surrogateescape").strip()
            if is_nrrd and not text:
                break
            parts = re.fullmatch(r"([^#].*?)(:=|:\s)(.*)" if is_nrrd else r"(.*?)([=:])(.*)", text)
            if parts is None:
                continue
            key, separator, value = (part.strip() for part in parts.groups())
            if separator == ":=":
                entries[key] = re.sub(r"\\([n\\])", lambda escape: escape[1].replace("n", "\n"), value)
                continue
            fields[key.lower().replace(" ", "")] = value
            if not is_nrrd:
                entries[key] = value
                if key == "ElementDataFile":
                    break
        if ("sizes" if is_nrrd else "dimsize") not in fields:
            raise limits.damaged(path, "it has no NRRD or MetaImage header")
        return TextHeader(is_nrrd, fields, entries, file.tell())
