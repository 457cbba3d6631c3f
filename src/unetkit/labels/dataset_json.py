"""What a Decathlon or nnU-Net dataset.json says about classes and channels."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.io.sources import Source, files_of
from unetkit.labels.options import as_label, name_key


@dataclass(frozen=True)
class DatasetJson:
    """The entries of a dataset.json that unetkit uses."""

    class_names: dict[int, str] = field(default_factory=dict)
    """The name of each value that has one to itself. It includes the background."""
    ignore: int | None = None
    channel_names: tuple[str, ...] = ()
    regions: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Every foreground class with its values, if any class is an nnU-Net region of several values."""

    @property
    def background(self) -> int | None:
        """The value that is called background, if any."""
        return next((value for value, name in self.class_names.items() if is_background(name)), None)


NO_DESCRIPTION = DatasetJson()


def is_background(name: str) -> bool:
    """Return whether a name says that its label is the background."""
    return name_key(name) in ("background", "bg")


def dataset_json_near(mask: Source) -> DatasetJson:
    """Read the dataset.json beside a mask or beside its folder. The result is empty if there is none.

    Example: `dataset_json_near(Path("Task03/labelsTr/liver_0.nii.gz")).class_names[1]` is "liver".
    """
    if not (files := files_of(mask)):
        return NO_DESCRIPTION
    folder = files[0].parent.absolute()
    for path in (folder / "dataset.json", folder.parent / "dataset.json"):
        if path.is_file():
            return _read(path)
    return NO_DESCRIPTION


def _read(path: Path) -> DatasetJson:
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or not isinstance(content.get("labels", {}), dict):
            return NO_DESCRIPTION  # another program's file of that name
        classes = [_class(key, value) for key, value in content.get("labels", {}).items()]
        channels = content.get("channel_names") or content.get("modality") or {}
        if isinstance(channels, dict):
            channels = [channels[index] for index in sorted(channels, key=int)]
        channel_names = (channels,) if isinstance(channels, str) else tuple(map(str, channels))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        found = f"Cannot read {path}: {error}."
        raise UnetkitError(
            Finding("unreadable_dataset_json", found, "Correct the file or move it away.", [path])
        ) from error
    ignore = next((values[0] for name, values in classes if name_key(name) == "ignore"), None)
    classes = [(name, values) for name, values in classes if values != (ignore,)]
    has_regions = any(len(values) > 1 for _, values in classes)
    return DatasetJson(
        {values[0]: name for name, values in classes if len(values) == 1},
        ignore,
        channel_names,
        {name: values for name, values in classes if has_regions and not is_background(name)},
    )


def _class(key: str, entry: object) -> tuple[str, tuple[int, ...]]:
    """Return a class's name and values. Decathlon maps a value to a name, and nnU-Net a name to values."""
    is_decathlon = isinstance(entry, str) and isinstance(as_label(key), int)
    name, given = (str(entry), key) if is_decathlon else (key, entry)
    labels = [as_label(each) for each in (given if isinstance(given, list) else [given])]
    values = tuple(label for label in labels if isinstance(label, int))
    if not values or len(values) < len(labels):
        raise ValueError(f"the label '{key}' has no whole number as its value")
    return name.strip() or str(values[0]), values
