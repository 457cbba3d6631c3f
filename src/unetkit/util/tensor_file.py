"""Named groups of arrays and one JSON text in a safetensors file: the form of models and checkpoints."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from unetkit.atomic import write_bytes

Weights = dict[str, np.ndarray]
UNREADABLE = (safetensors.SafetensorError, OSError, KeyError, ValueError, TypeError)


def write_groups(path: Path, groups: Mapping[str, Weights], key: str, text: str) -> None:
    """Write the groups of arrays, with `text` in the file's metadata under `key`."""
    tensors = {
        f"{group}.{name}": np.asarray(array, order="C")
        for group, weights in groups.items()
        for name, array in weights.items()
    }
    write_bytes(path, safetensors.numpy.save(tensors, {key: text}))


def read_groups(path: Path, key: str) -> tuple[dict[str, Weights], str]:
    """Return the groups and the text under `key`. A foreign or damaged file raises one of `UNREADABLE`."""
    groups: dict[str, Weights] = {}
    with safetensors.safe_open(path, "np") as file:
        text = (file.metadata() or {})[key]
        for full_name in file.keys():  # noqa: SIM118
            group, _, name = full_name.partition(".")
            groups.setdefault(group, {})[name] = file.get_tensor(full_name)
    return groups, text


def numbered(members: list[Weights]) -> dict[str, Weights]:
    """Return the networks of an ensemble as groups called "0", "1" and so on."""
    return {str(index): weights for index, weights in enumerate(members)}


def in_number_order(groups: Mapping[str, Weights]) -> list[Weights]:
    """Return the list that `numbered` was given."""
    return [groups[str(index)] for index in range(len(groups))]
