"""How a model file holds an int8 layer: whole weights, their scales, and the range of the layer's input."""

import numpy as np

from unetkit.inference.tensor_file import Weights

_SCALE, _RANGE = ".weight_scale", ".input_range"


def rounded(weight: np.ndarray, axis: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Integers, and a scale for each index of `axis`.

    Each kernel keeps its sum as nearly as it can. Neighbouring pixels are alike, so its errors then cancel.
    """
    others = tuple(each for each in range(weight.ndim) if each != axis)
    scale = np.maximum(np.abs(weight).max(others, keepdims=True) / largest, np.float32(1e-20))
    taps = (weight / scale).reshape(*weight.shape[:2], -1)
    lower = np.floor(taps)
    rests = taps - lower
    raised = (-rests).argsort(stable=True).argsort() < rests.sum(-1, keepdims=True).round()
    return (lower + raised).clip(-largest, largest).astype(np.int8).reshape(weight.shape), scale


def int8_layer(layer: str, weight: np.ndarray, axis: int, input_range: np.ndarray) -> Weights:
    values, scale = rounded(weight, axis, 127)
    return {f"{layer}.weight": values, layer + _SCALE: scale, layer + _RANGE: input_range}


def input_ranges(weights: Weights) -> Weights:
    """By layer, for those that are int8."""
    return {name.removesuffix(_RANGE): array for name, array in weights.items() if name.endswith(_RANGE)}


def float_weights(weights: Weights) -> Weights:
    """What the plain network loads."""
    plain = {name: array for name, array in weights.items() if not name.endswith((_SCALE, _RANGE))}
    for layer in input_ranges(weights):
        plain[f"{layer}.weight"] = plain[f"{layer}.weight"] * weights[layer + _SCALE]
    return plain
