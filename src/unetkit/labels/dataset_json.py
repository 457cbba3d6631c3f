"""What a Decathlon or nnU-Net dataset.json says about classes and channels."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.io import Series, Source


@dataclass(frozen=True)
class DatasetJson:
    class_names: dict[int, str] = field(default_factory=dict)
    ignore: int | None = None
    channel_names: tuple[str, ...] = ()


def dataset_json_near(mask: Source) -> DatasetJson:
    """From the dataset.json beside a mask or beside its folder; empty if there is none."""
    folder = (mask.folder if isinstance(mask, Series) else mask.parent).absolute()
    for path in (folder / "dataset.json", folder.parent / "dataset.json"):
        if path.is_file():
            return _read(path)
    return DatasetJson()


def _read(path: Path) -> DatasetJson:
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or not isinstance(content.get("labels", {}), dict):
            return DatasetJson()  # some other program's file of that name
        names = _class_names(content.get("labels", {}))
        channels = content.get("channel_names") or content.get("modality") or {}
        if isinstance(channels, dict):
            channels = [channels[index] for index in sorted(channels, key=int)]
        channel_names = (channels,) if isinstance(channels, str) else tuple(map(str, channels))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise UnetkitError(f"Cannot read {path}: {error}. Mend the file or move it away.") from error
    ignore = next((value for value, name in names.items() if name.casefold() == "ignore"), None)
    return DatasetJson({v: name for v, name in names.items() if v != ignore}, ignore, channel_names)


def _class_names(labels: dict[str, object]) -> dict[int, str]:
    """Decathlon maps values to names, nnU-Net names to values. Its regions of several values name none."""
    names = {}
    for key, value in labels.items():
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, int) or (isinstance(value, str) and value.isdecimal() and not key.isdecimal()):
            names[int(value)] = key
        elif isinstance(value, str):
            names[int(key)] = value
    return names
