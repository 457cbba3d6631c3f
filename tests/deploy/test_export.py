import json
import os

import numpy as np
import onnx
import pytest
import torch
from any_network import NETWORKS, SMALL, model_of, noise, plain_probabilities

import unetkit
from unetkit import UnetkitError
from unetkit.deploy.normalisation_graph import normalised
from unetkit.preprocessing.normalisation import RobustZScore, Window, ZScore
from unetkit.preprocessing.preprocess import Preprocessing, WorkingView, preprocess
from unetkit.runtime.graph import convert
from unetkit.runtime.graph.nodes import op
from unetkit.runtime.graph.onnx_file import to_onnx
from unetkit.util import hardware

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

RUNTIME_ONLY = (
    "unet3+-3d",
    "unet++-softmax",
    "dra-unet-3d",
    "auto-3d",
    "densenet",
    "mobilenet",
    "convnext-v1",
)


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setattr(hardware, "_fast_dtype", lambda device: torch.float32)


def exported(model, tmp_path):
    """Run by ONNX Runtime, which has no part in making or checking the file."""
    assert unetkit.export(model, tmp_path / "model.onnx") < 1e-3
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    return lambda images: session.run(["probabilities"], {"image": images})[0]


def assert_as_in_pytorch(model, run, shape):
    images = 100 + 30 * noise(2, model.card.preprocessing.channels, *shape)
    images[1] *= 2
    predictor = model.predictor(device="cpu", compiled=False)
    for pixels, scores in zip(images, run(images), strict=True):
        image = unetkit.Image(np.moveaxis(pixels, 0, -1), "zyx"[-len(shape) :] + "c")
        np.testing.assert_allclose(scores, predictor.scores(image), atol=3e-4)


@pytest.mark.parametrize("name", [name for name in NETWORKS if name not in RUNTIME_ONLY])
def test_every_network_is_exported_with_free_sizes(name, tmp_path):
    model = model_of(*NETWORKS[name])
    run = exported(model, tmp_path)
    for shape in [(1, 2, 3), (17, 21, 43)]:
        assert_as_in_pytorch(model, run, shape[-model.card.network.spatial_dims :])


def test_normalisation_is_inside_the_graph(tmp_path):
    window = Window(low=-40, high=160, mean=50, std=25)
    model = model_of("unet", 2, 1, SMALL, grid={"normalisation": (window, ZScore(), ZScore())})
    raw = 300 * noise(1, 3, 30, 31)
    raw[0, 2] = 7.3
    by_hand = [
        (raw[0, 0].clip(-40, 160) - 50) / 25,
        (raw[0, 1] - raw[0, 1].mean()) / raw[0, 1].std(),
        0 * raw[0, 2],
    ]
    expected = plain_probabilities(model, np.array([by_hand]))
    np.testing.assert_allclose(exported(model, tmp_path)(raw), expected, atol=1e-4)


@pytest.mark.parametrize("prediction", [{}, {"window_step": 5}, {"level": 1}])
def test_an_ensemble_that_labels_slices_takes_the_whole_volume(prediction, tmp_path):
    options = {"grid": {"neighbour_slices": 1, "normalisation": (ZScore(),) * 2}, "prediction": prediction}
    folds = [model_of("unet++", 2, 2, SMALL, seed, image_dims=3, **options) for seed in (0, 1)]
    model = unetkit.Model(folds[0].card, [fold.members[0] for fold in folds])
    assert_as_in_pytorch(model, exported(model, tmp_path), (4, 23, 28))


def test_the_metadata_holds_the_pipeline_and_nothing_of_the_cases(scan_run, scans, tmp_path):
    unetkit.export(scan_run, tmp_path / "model.onnx")
    card = unetkit.load(scan_run).card
    metadata = {
        each.key: json.loads(each.value) for each in onnx.load(tmp_path / "model.onnx").metadata_props
    }
    assert metadata["unetkit"]["preprocessing"] == card.preprocessing.model_dump(mode="json")
    assert metadata["planes"] == list(card.labels.names)
    content = (tmp_path / "model.onnx").read_bytes()
    assert not [
        text
        for text in ("scan_", scans.name, "site-packages", *card.learned_from)
        if text.encode() in content
    ]


def test_a_graph_that_differs_from_pytorch_is_not_written(monkeypatch, tmp_path):
    def relu_that_is_exported_as(layer):
        monkeypatch.setattr(convert, "_graphs", {})
        monkeypatch.setattr(
            torch.nn.ReLU, "forward", lambda _, x: layer(x) if torch.jit.is_tracing() else x.relu()
        )

    relu_that_is_exported_as(lambda x: torch.nn.functional.leaky_relu(x, 0.05))
    with pytest.raises(UnetkitError, match="differs from PyTorch"):
        unetkit.export(model_of(*NETWORKS["unet"]), tmp_path / "model.onnx")
    relu_that_is_exported_as(torch.special.i0e)
    with pytest.raises(UnetkitError, match=r"cannot export it to ONNX.*i0e"):
        unetkit.export(model_of(*NETWORKS["unet"]), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_unasked(picture_run, tmp_path):
    (tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(UnetkitError, match="--overwrite"):
        unetkit.export(picture_run, tmp_path / "mine.onnx")
    with pytest.raises(UnetkitError, match=r"does not end in \.onnx"):
        unetkit.export(picture_run, picture_run / "model.safetensors", overwrite=True)
    unetkit.export(picture_run, tmp_path / "mine.onnx", overwrite=True)
    onnx.checker.check_model(tmp_path / "mine.onnx")


@pytest.mark.parametrize("shape", [(150, 131), (30, 41, 38)])
def test_the_graph_leaves_out_specks_and_glass_and_adds_windows(shape):
    windows = [Window(low=90, high=120, mean=100, std=10)]
    settings = Preprocessing(image_dims=len(shape), normalisation=[RobustZScore()], extra_windows=windows)
    image, space = op("Input", channels=1), [None] * len(shape)
    graph = to_onnx(image, [None, 1, *space], {"channels": (normalised(image, settings), [None, 2, *space])})
    pixels = 100 + 10 * noise(3, 1, *shape)
    pixels[1:, ..., :20] = 200 + noise(2, 1, *shape[:-1], 20) / 10
    pixels[2][..., 25:27, 25:27][..., -2:, :, :] = 6e4
    found = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"image": pixels})[0]
    for own, each in zip(pixels, found, strict=True):
        view = WorkingView.of(unetkit.Image(own[0], "zyx"[-len(shape) :]), settings)
        np.testing.assert_allclose(each, preprocess(view, settings), atol=2e-3)
