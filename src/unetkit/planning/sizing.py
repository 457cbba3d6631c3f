"""Choosing the patch, the network's depth and width, and the batch, so that a step costs what it should."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from unetkit.networks.cost import cost
from unetkit.networks.spec import NetworkSpec
from unetkit.planning.compute import ComputeBudget, step_bytes, step_seconds
from unetkit.util.hardware import Machine

Strides = tuple[tuple[int, ...], ...]

_BASE_PATCH_VOXELS = {2: 96**2, 3: 37**3}
_PATCH_GROWTH = {2: 0.3, 3: 0.38}  # the power of the budget by which a patch grows
_MOST_PATCH_VOXELS = {2: 768**2, 3: 160**3}
_MOST_CONTEXT = {2: 4, 3: 1.5}  # times the usual patch, for thick objects
_LEAST_BATCH = 4
_LEAST_REPLICA_BATCH = 2  # batch norm on a single patch learns other statistics than prediction uses
_MOST_BATCH = {2: 32, 3: 8}
_WIDTHS = (32, 16, 8)  # oneDNN and tensor cores work in blocks of such sizes
_MEMORY_SHARE = 0.6


@dataclass(frozen=True)
class Size:
    network: NetworkSpec
    patch: tuple[int, ...]
    batch: int


def choose_patch(
    shape: np.ndarray, spacing: np.ndarray, thickness_voxels: float, compute_minutes: float
) -> tuple[int, ...]:
    """Return a patch that is near a cube in mm, and wide enough for an object and its surroundings."""
    dims = len(shape)
    usual = _BASE_PATCH_VOXELS[dims] * max(compute_minutes, 1) ** _PATCH_GROWTH[dims]
    context = np.clip((16 * thickness_voxels) ** dims, usual, _MOST_CONTEXT[dims] * usual)
    voxels = min(context, _MOST_PATCH_VOXELS[dims])
    patch = shape.astype(float)
    while patch.prod() > voxels:
        patch[np.argmax(patch * spacing)] *= 0.97
    return tuple(round(side) for side in patch)


def choose_strides(patch: Sequence[int], spacing: np.ndarray, smallest_side: float, most: int) -> Strides:
    """Halve the finer axes first, until the deepest map would be smaller than `smallest_side`."""
    size = np.array(patch, float)
    strides: list[tuple[int, ...]] = []
    while len(strides) < most:
        roomy = size >= 2 * min(smallest_side, 4)
        if not roomy.any() or size.max() < 2 * smallest_side:
            break
        step = 1 + (roomy & (spacing < 2 * spacing[roomy].min()))
        size, spacing = size / step, spacing * step
        strides.append(tuple(step.tolist()))
    return tuple(strides) or ((2,) * len(patch),)


def legal_patch(patch: Sequence[int], network: NetworkSpec) -> tuple[int, ...]:
    """Return the legal input whose labelled part is nearest to `patch`."""
    sides = zip(patch, network.stride, network.margin, strict=True)
    return network.valid_input([side - stride // 2 + 2 * margin + 1 for side, stride, margin in sides])


def fit_step(
    make: Callable[[int], NetworkSpec],
    patch_for: Callable[[NetworkSpec], tuple[int, ...]],
    compute: ComputeBudget,
    machine: Machine,
) -> Size:
    """Return the widest network that the budget can train, with the batch that fills a step."""
    for width in _WIDTHS[0 if compute.compute_minutes >= 16 else 1 :]:
        network = make(width)
        patch = patch_for(network)
        found, least = cost(network, patch), _LEAST_BATCH
        if network.output_level:  # the encoder is nearly all of the cost, and it sees large pictures
            break
        if step_seconds(found, least) <= 5 * compute.step_seconds:
            break
    spare = compute.step_seconds - step_seconds(found, 0)
    batch = round(spare / (step_seconds(found, 1) - step_seconds(found, 0)))
    batch = min(max(batch + batch % 2, least), _MOST_BATCH[network.spatial_dims])  # even, for two replicas
    while batch > 2 and step_bytes(found, batch, machine) > _MEMORY_SHARE * machine.memory_bytes:
        batch -= 1
    return Size(network, patch, batch)


def replicas(batch: int) -> int:
    """Return the most replicas that divide the batch evenly and that each have a core."""
    most = min(batch // _LEAST_REPLICA_BATCH, max(torch.get_num_threads(), 2))
    return max((count for count in range(1, most + 1) if batch % count == 0), default=1)
