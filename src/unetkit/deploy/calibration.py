"""Calibration for int8: the range of each layer's input, and the layers that rounding harms most."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from torch import nn

from unetkit.config.model_metadata import ModelMetadata
from unetkit.geometry.image import Image
from unetkit.inference.predictor import Predictor
from unetkit.progress import track
from unetkit.runtime.compiling import compile_onnx
from unetkit.runtime.graph import convert, int8, nodes, onnx_file
from unetkit.runtime.graph.nodes import Node, op
from unetkit.runtime.int8_weights import int8_layer
from unetkit.runtime.interface import Runtime
from unetkit.runtime.torch_runtime import build_network
from unetkit.util.tensor_file import Weights

_MOST_PATCHES, _MOST_VOXELS = 64, 2**22
_RANKING_VOXELS = 2**19


def patches(card: ModelMetadata, runtime: Runtime, images: Iterable[Image], count: int) -> list[np.ndarray]:
    """Return patches of the network's input for `count` images. Two in three lie around foreground."""
    wanted = math.ceil(min(_MOST_PATCHES, _MOST_VOXELS / math.prod(card.patch)) / count)
    size, rng, found = card.network.valid_input(card.patch), np.random.default_rng(0), []
    for image in images:
        watcher = _Watcher(runtime, size, wanted, rng)
        Predictor(card, [watcher]).scores(image)
        found += watcher.kept()
    return [found[index] for index in rng.permutation(len(found))]


class _Watcher:
    """A runtime that keeps pieces of its inputs."""

    def __init__(self, runtime: Runtime, size: Sequence[int], wanted: int, rng: np.random.Generator) -> None:
        self.geometry, self.max_voxels, self.batch_voxels = (
            runtime.geometry,
            runtime.max_voxels,
            runtime.batch_voxels,
        )
        self._runtime, self._size, self._wanted, self._rng = runtime, size, wanted, rng
        self._best: dict[int, tuple[float, np.ndarray]] = {}

    def __call__(self, images: np.ndarray) -> np.ndarray:
        scores = self._runtime(images)
        foreground = np.flatnonzero(scores.max(1) > 0.5)
        for slot in range(self._wanted):
            choices = foreground if slot % 3 < 2 and foreground.size else None
            # Every voxel of the kind is as likely, whichever call it came in.
            draw = self._rng.random() ** (1 / (scores[:, 0].size if choices is None else choices.size))
            draw += choices is not None
            if draw > self._best.get(slot, (0.0,))[0]:
                at = self._rng.integers(scores[:, 0].size) if choices is None else self._rng.choice(choices)
                index, *centre = np.unravel_index(at, scores[:, 0].shape)
                self._best[slot] = draw, self._piece(images[index], np.add(centre, self.geometry.margin))
        return scores

    def kept(self) -> list[np.ndarray]:
        return [piece for _, piece in self._best.values()]

    def _piece(self, image: np.ndarray, centre: np.ndarray) -> np.ndarray:
        for axis, (at, side) in enumerate(zip(centre, self._size, strict=True), start=1):
            start = max(min(at - side // 2, image.shape[axis] - side), 0)
            image = image.take(range(start, start + side), axis, mode="clip")
        return image


class Int8Calibration:
    """The calibration of one network, on patches of a size that it takes without padding."""

    def __init__(self, card: ModelMetadata, weights: Weights, samples: Sequence[np.ndarray]) -> None:
        self._weights, self._samples = weights, samples
        self._image = op("Input", channels=card.network.in_channels)
        network = build_network(card, weights)
        self._scores = convert.network_graph(network, self._image, card.softmax)
        modules = dict(network.named_modules())
        self._layers = {
            node.layer: node
            for node in nodes.in_order(self._scores)
            if node.layer in modules and f"{node.layer}.weight" in weights
        }
        transposed = (nn.ConvTranspose2d, nn.ConvTranspose3d)
        self._output_axes = {name: int(isinstance(modules[name], transposed)) for name in self._layers}
        self._ranges = self._measured_ranges()

    @property
    def layers(self) -> list[str]:
        """The names of the layers that can run in int8."""
        return list(self._ranges)

    def weights(self, int8_layers: Iterable[str]) -> Weights:
        """Return weights in which every layer is stored in 8 bits, and `int8_layers` also run in int8."""
        ranges = {layer: self._ranges[layer] for layer in int8_layers}
        stored = dict(self._weights)
        for layer, axis in self._output_axes.items():
            stored |= int8_layer(layer, stored[f"{layer}.weight"], axis, ranges.get(layer))
        return stored

    def most_harmful_first(self) -> list[str]:
        """Return the layers, ordered by how far each one alone moves the probabilities in int8."""
        samples = self._samples[: max(_RANKING_VOXELS // self._samples[0][0].size, 2)]
        (exact,) = self._run([self._scores], samples)

        def harm(layer: str) -> float:
            (scores,) = self._run([int8.quantised(self._scores, {layer: self._ranges[layer]})], samples)
            return float(np.square(scores - exact).mean())

        harms = {layer: harm(layer) for layer in track(self.layers, "Ranking layers", len(self.layers))}
        return sorted(harms, key=harms.__getitem__, reverse=True)

    def _measured_ranges(self) -> Weights:
        """Return the extremes. Clipping them gains a little on most images, and loses much on rare ones."""
        layers = {name: node for name, node in self._layers.items() if int8.has_int8_form(node)}
        inputs = [_rows_of_channels(node) for node in layers.values()]
        ends = [op(end, rows, axes=[0]) for rows in inputs for end in ("ReduceMin", "ReduceMax")]
        found = self._run(ends, self._samples, rank=2)
        return {
            name: np.stack([low.min(0), high.max(0)])
            for name, low, high in zip(layers, found[::2], found[1::2], strict=True)
            if (low < high).any()  # this leaves out a gate on channel means, which costs nothing
        }

    def _run(self, outputs: Sequence[Node], samples: Sequence[np.ndarray], rank: int = 0) -> list[np.ndarray]:
        axes = [1, *samples[0].shape]
        named = {
            f"output_{index}": (node, [None] * (rank or len(axes))) for index, node in enumerate(outputs)
        }
        compiled = compile_onnx(onnx_file.to_onnx(self._image, axes, named))
        results = [compiled(sample[None]) for sample in samples]
        return [np.concatenate([result[name] for result in results]) for name in named]


def _rows_of_channels(layer: Node) -> Node:
    """Return the input of a layer as (positions, channels)."""
    rank = layer.weight.ndim
    last = (
        layer.source if layer.op == "MatMul" else op("Transpose", layer.source, perm=[0, *range(2, rank), 1])
    )
    return op("Flatten", last, axis=-1)
