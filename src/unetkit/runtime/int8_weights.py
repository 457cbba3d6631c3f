"""How a model file holds an int8 layer: integer weights, their scales and its input's range."""

import numpy as np

from unetkit.util.tensor_file import Weights

INT8_EXTRAS = _SCALE, _RANGE = ".weight_scale", ".input_range"


def rounded(weight: np.ndarray, axis: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights as integers, and a scale for each index of `axis`.

    Each kernel keeps its sum as nearly as it can. Neighbouring pixels are alike, so its errors then cancel.
    """
    others = tuple(each for each in range(weight.ndim) if each != axis)
    scale = np.maximum(np.abs(weight).max(others, keepdims=True) / largest, np.float32(1e-20))
    taps = (weight / scale).reshape(*weight.shape[:2], -1)
    lower = np.floor(taps)
    rests = taps - lower
    raised = (-rests).argsort(stable=True).argsort() < rests.sum(-1, keepdims=True).round()
    return (lower + raised).clip(-largest, largest).astype(np.int8).reshape(weight.shape), scale


def int8_layer(layer: str, weight: np.ndarray, axis: int, input_range: np.ndarray | None) -> Weights:
    """Return the arrays that store a layer in 8 bits. With an `input_range`, it also runs in int8."""
    values, scale = rounded(weight, axis, 127)
    stored = {f"{layer}.weight": values, layer + _SCALE: scale}
    return stored if input_range is None else stored | {layer + _RANGE: input_range}


def input_ranges(weights: Weights) -> Weights:
    """Return the input range of each layer that runs in int8."""
    return {name.removesuffix(_RANGE): array for name, array in weights.items() if name.endswith(_RANGE)}


def float_weights(weights: Weights) -> Weights:
    """Return the weights in floating point. Raises KeyError or ValueError if the arrays do not fit."""
    plain = {name: array for name, array in weights.items() if not name.endswith(INT8_EXTRAS)}
    for name, array in plain.items():
        if array.dtype == np.int8:
            plain[name] = array * weights[name.removesuffix(".weight") + _SCALE]
    for layer, limits in input_ranges(weights).items():
        if limits.shape not in [(2, channels) for channels in plain[f"{layer}.weight"].shape[:2]]:
            raise ValueError(f"the range of {layer} does not fit it")
    return plain
