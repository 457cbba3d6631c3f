"""A model as one ONNX graph, from intensities on the working grid to probabilities."""

import json
from functools import partial

import numpy as np
import onnx
import torch
from scipy import ndimage

from unetkit.config.model_metadata import ModelMetadata
from unetkit.deploy import standalone
from unetkit.deploy.normalisation_graph import normalised
from unetkit.errors import UnetkitError
from unetkit.geometry.image import Image
from unetkit.inference.model import Model
from unetkit.inference.predictor import Predictor
from unetkit.preprocessing.preprocess import Window
from unetkit.runtime.compiling import compile_onnx
from unetkit.runtime.footprint import Footprint
from unetkit.runtime.graph import convert, nodes, onnx_file
from unetkit.runtime.int8_weights import float_weights
from unetkit.runtime.torch_runtime import TorchRuntime, build_network, pruned
from unetkit.util.hardware import Machine

_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes
_DESCRIPTION = """\
image: float32 (batch, channels, [z,] y, x). Finite intensities as in the files, resampled to the grid that \
`preprocessing` in the metadata names. Normalisation, padding and any windows or slices are in the graph.
probabilities: (batch, planes, [z,] y, x), for the foreground `planes` in the metadata. Fusing anatomical \
planes, the clean-up, resampling back and choosing the labels are left to the caller."""


def to_onnx(model: Model) -> onnx.ModelProto:
    card, settings = model.card, model.card.preprocessing
    if (size := sum(a.nbytes for each in model.members for a in float_weights(each).values())) > _MOST_BYTES:
        raise UnetkitError(f"its weights take {size / 2**30:.1f} GiB, and an ONNX file holds less than 2.")
    networks = [pruned(card, build_network(card, weights)) for weights in model.members]
    geometry = Footprint.of(networks[0], card.patch).geometry(card.network)

    def ensemble(images: nodes.Node) -> nodes.Node:
        return standalone.mean(
            [convert.network_graph(each, images, card.softmax, pads=True) for each in networks]
        )

    label: standalone.Labeller = ensemble
    if any(geometry.margin):
        label = partial(standalone.with_mirrored_edges, geometry=geometry, label=label)
    if geometry.needs_windows(card.prediction.window_step):
        label = partial(
            standalone.in_windows, patch=card.patch, step=card.prediction.window_step, label=label
        )
    if card.network.spatial_dims < settings.image_dims:
        label = partial(standalone.slice_by_slice, neighbours=settings.neighbour_slices, label=label)
    image, space = nodes.op("Input", channels=settings.channels), "zyx"[-settings.image_dims :]
    scores = label(normalised(image, settings))
    outputs = {"probabilities": (scores, ["batch", card.targets.planes, *space])}
    graph = onnx_file.to_onnx(image, ["batch", settings.channels, *space], outputs)
    graph.doc_string = _DESCRIPTION
    onnx.helper.set_model_props(graph, _metadata(card))
    return graph


def largest_difference(model: Model, graph: onnx.ModelProto) -> float:
    """From the PyTorch pipeline in float32, at other sizes than the traced ones. Refuses a wrong graph."""
    card, compiled = _on_any_grid(model.card), compile_onnx(graph)
    machine = Machine(torch.device("cpu"), torch.float32)
    runtimes = [TorchRuntime(card, build_network(card, each), machine, 2**40) for each in model.members]
    slices = (3,) * (card.preprocessing.image_dims - len(card.patch))
    small = tuple(side // 3 | 1 for side in card.patch)
    largest = 0.0
    for shape in (slices + small, (*slices, *small[:-1], card.patch[-1] * 5 // 4 | 1)):
        pixels = _test_pixels(card, shape)
        image = Image(np.moveaxis(pixels, 0, -1), "zyx"[-len(shape) :] + "c")
        expected = Predictor(card, runtimes).scores(image)
        difference = np.abs(compiled(pixels[None])[0][0] - expected)
        # Relative to the odds, or an image with nothing in it would let any graph pass.
        if not (difference <= 1e-5 + 0.02 * expected * (1 - expected)).all():
            raise UnetkitError(
                f"at size {shape} its graph differs from PyTorch by up to {difference.max():.2g}, so nothing "
                "was written. This is a fault of unetkit; `predict` can still run the model."
            )
        largest = max(largest, float(difference.max()))
    return largest


def _metadata(card: ModelMetadata) -> dict[str, str]:
    planes = card.targets.plane_names
    # The hashes of the training images would tell whether a given scan was among them.
    return {"unetkit": card.model_dump_json(exclude={"learned_from"}), "planes": json.dumps(planes)}


def _on_any_grid(card: ModelMetadata) -> ModelMetadata:
    preprocessing = card.preprocessing.model_copy(update=dict.fromkeys(("size", "spacing_mm", "scale")))
    prediction = card.prediction.model_copy(update={"planes": {"axial": 1.0}})
    return card.model_copy(update={"preprocessing": preprocessing, "prediction": prediction})


def _test_pixels(card: ModelMetadata, shape: tuple[int, ...]) -> np.ndarray:
    rng, channels = np.random.default_rng(0), []
    for each in card.preprocessing.normalisation:
        blobs = ndimage.gaussian_filter(rng.normal(size=shape), 2, mode="constant")
        mean, std = (each.mean, each.high - each.low) if isinstance(each, Window) else (100, 30)
        channels.append(mean + std * blobs / np.abs(blobs).max())
    return np.array(channels, np.float32)
