"""The same results from fewer multiplications. The convolutions already run near the processor's peak."""

import math
from dataclasses import replace

import numpy as np

from unetkit.runtime.graph.nodes import Node, enlarged, joined, op, rewritten

_LANES = 16  # a convolution computes this many output channels at once, however few it has


def faster(output: Node, int8: bool = False) -> Node:
    # In int8, the sum of a merged layer's two parts costs more than merging saves.
    for rule in (_low_resolution, _in_runs) if int8 else (_merged_up, _low_resolution, _in_runs):
        output = rewritten(output, rule)
    return output


def _is_plain(node: Node) -> bool:
    """A convolution that keeps the size, by padding with zeros."""
    if node.op != "Conv":
        return False
    settings, kernel = node.attributes, node.weight.shape[2:]
    simple = {settings["group"], *settings["strides"], *settings["dilations"]} == {1}
    return simple and [2 * pad + 1 for pad in settings["pads"]] == [*kernel, *kernel]


def _conv(like: Node, source: Node, weight: np.ndarray, bias: np.ndarray, **changes: object) -> Node:
    attributes = {**like.attributes, "pads": [side // 2 for side in weight.shape[2:]] * 2, **changes}
    return replace(like, inputs=(source, weight, bias), attributes=attributes, channels=len(weight))


def _merged_up(conv: Node) -> Node | None:
    """A transposed convolution and its share of the convolution after it are one transposed convolution.

    In 3D that has 16 multiplications where the two had 29. In 2D, 8 for 11 does not repay the extra sum.
    """
    if not _is_plain(conv) or conv.source.op != "Concat":
        return None
    *skips, up = conv.source.sources
    if up.op != "ConvTranspose" or up.weight.shape[2:] != (2, 2, 2) or conv.weight.shape[2:] != (3, 3, 3):
        return None
    # Zero padding comes after the first bias, so that travels in channels of ones: two, as bf16 pairs up.
    ones = _conv(
        conv, up.source, np.zeros((2, up.source.channels, 1, 1, 1), np.float32), np.ones(2, np.float32)
    )
    first = np.concatenate(
        [up.weight, np.broadcast_to(up.bias.reshape(-1, 1, 1, 1) / 2, (2, up.channels, 2, 2, 2))]
    )
    second = np.flip(conv.weight[:, -up.channels :], (2, 3, 4))
    weight = np.zeros((len(first), conv.channels, 4, 4, 4), np.float32)
    for z, y, x in np.ndindex(2, 2, 2):
        weight[..., z : z + 3, y : y + 3, x : x + 3] += np.tensordot(first[..., z, y, x], second, (1, 1))
    source = joined([up.source, ones])
    merged = op("ConvTranspose", source, weight, channels=conv.channels, strides=[2] * 3, pads=[1] * 6)
    return op("Add", _conv(conv, joined(skips), conv.weight[:, : -up.channels], conv.bias), merged)


def _low_resolution(conv: Node) -> Node | None:
    """In a convolution of an enlarged map, each row of the kernel can run before the rows are enlarged.

    A second convolution, of ones and zeros, then shifts each row's result into place and adds them up.
    """
    if not _is_plain(conv) or conv.source.op != "Resize":
        return None
    factor, *others = np.asarray(conv.source.inputs[2])[2:]
    outputs, inputs, rows, *rest = conv.weight.shape
    saved, added = math.prod(rest) * inputs * (1 - 1 / factor), rows * max(outputs, _LANES)
    if rows == 1 or saved < 2 * added:
        return None
    weight = np.moveaxis(conv.weight, 2, 0).reshape(rows * outputs, inputs, 1, *rest)
    taps = _conv(conv, enlarged(conv.source.source, [1, *others]), weight, np.zeros(len(weight), np.float32))
    shifts = np.eye(rows * outputs, dtype=np.float32).reshape(rows, outputs, -1, *[1] * len(rest))
    total = _conv(conv, enlarged(taps, [factor, *[1] * len(rest)]), np.moveaxis(shifts, 0, 2), conv.bias)
    return replace(total, layer="")


def _in_runs(conv: Node) -> Node | None:
    """A convolution with few outputs fills its idle lanes with those of the next pixels in the row."""
    if not _is_plain(conv):
        return None
    *others, side = conv.weight.shape
    # A row must hold two runs: with one, oneDNN gives wrong sums.
    longest = min(_LANES // conv.channels, conv.grain // 2)
    run = next((run for run in (16, 8, 4) if run <= longest), None)
    if run is None or (side == 1 and conv.channels > 1):
        return None
    weight = np.zeros((run, *others, side + run - 1), np.float32)
    for at in range(run):
        weight[at, ..., at : at + side] = conv.weight
    dims = len(others) - 1
    window = {"strides": [*[1] * (dims - 1), run], "pads": conv.attributes["pads"]}
    runs = _conv(conv, conv.source, np.concatenate(weight), np.tile(conv.bias, run), **window)
    # Channels lie last in memory, so the pixels of a run are already in their places.
    pixels = op("Transpose", runs, perm=[0, *range(2, dims + 2), 1])
    if conv.channels == 1:
        return op("Reshape", op("Unsqueeze", pixels, [1]), [*[0] * (dims + 1), -1], channels=1)
    pixels = op("Reshape", pixels, [*[0] * dims, -1, conv.channels])
    return op("Transpose", pixels, perm=[0, dims + 1, *range(1, dims + 1)], channels=conv.channels)
