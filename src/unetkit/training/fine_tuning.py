"""Starting a network from the weights of an earlier model, whose classes may differ."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unetkit.config.model_metadata import ModelMetadata
from unetkit.dataset.loading import ModelEvidence
from unetkit.errors import UnetkitError
from unetkit.findings import Finding, option
from unetkit.inference.model import Model
from unetkit.labels.options import is_placeholder, name_key
from unetkit.labels.scheme import LabelScheme
from unetkit.networks.base import Network
from unetkit.preprocessing.targets import Targets

_NEW_CLASS_LOGIT = -3.0
"""Relative to the background, so that a new class does not disturb the old ones at first."""


def evidence_of(card: ModelMetadata) -> ModelEvidence:
    """Return what a model says about the data that is given to it."""
    return ModelEvidence(card.labels, card.preprocessing.channels, card.channel_names)


def start_from(network: Network, init: Model, targets: Targets, out_channels: int) -> None:
    """Copy the weights of `init` into the network. Each class that stays keeps its part of the heads."""
    own, saved = network.state_dict(), init.network.state_dict()
    old_targets, old_channels = init.card.targets, init.card.network.out_channels
    rows = _same_classes(targets.scheme, old_targets.scheme)
    # The planes after the classes are matched by name, because typed objects have one more of them.
    old_rows = {
        name: at for at, name in enumerate(old_targets.plane_names) if at >= len(old_targets.scheme.names)
    }
    rows += [old_rows.get(name) for name in targets.plane_names[len(rows) :]]
    is_unchanged = rows == list(range(old_targets.planes)) and out_channels == old_channels
    weights = {name: tensor for name, tensor in saved.items() if not name.startswith("heads.")}
    for name in (name for name in own if name.startswith("heads.")):
        fresh, old = own[name], saved.get(name, own[name])
        if is_unchanged and old.shape == fresh.shape:
            weights[name] = old
        elif name in saved and (fresh.shape, old.shape[:1]) == (
            (out_channels, *old.shape[1:]),
            (old_channels,),
        ):
            weights[name] = _with_old_rows(fresh, old, rows, init.card.softmax)
        else:
            weights[name] = fresh
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        finding = f"The plan changes the network of the {option('init')} model."
        raise UnetkitError(
            Finding("init_does_not_fit", finding, "Delete the plan's `network` section.")
        ) from error


def _same_classes(new: LabelScheme, old: LabelScheme) -> list[int | None]:
    """Return the old index of each new class: by its name, or by its value if one of the two has no name."""
    by_name = {name_key(name): at for at, name in enumerate(old.names)}
    by_value = {value: at for at, value in enumerate(old.file_values)}

    def index(name: str, value: int) -> int | None:
        at = by_value.get(value)
        is_unnamed = at is not None and any(is_placeholder(each) for each in (name, old.names[at]))
        return by_name.get(name_key(name), at if is_unnamed else None)

    return [index(name, value) for name, value in zip(new.names, new.file_values, strict=True)]


def _with_old_rows(fresh: Tensor, old: Tensor, rows: Sequence[int | None], was_softmax: bool) -> Tensor:
    """Return a head's weight or bias with the old row of each output that has one.

    A softmax has a first row for the background, and a sigmoid's logit is a softmax's minus the background's.
    """
    if all(row is None for row in rows):
        return fresh
    background, classes = (old[0], old[1:]) if was_softmax else (torch.zeros_like(old[0]), old)
    if len(fresh) == len(rows):
        return torch.stack(
            [fresh[at] if row is None else classes[row] - background for at, row in enumerate(rows)]
        )
    new_class = background + _NEW_CLASS_LOGIT * (fresh.ndim == 1)
    return torch.stack([background, *(new_class if row is None else classes[row] for row in rows)])
