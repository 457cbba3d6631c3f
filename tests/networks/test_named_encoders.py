"""A plan that names a transformer works in every job, and tells the licence of its weights."""

from types import SimpleNamespace

import numpy as np
import pytest
import samples
import timm
from safetensors.torch import save_file

import unetkit
from unetkit.networks import download

NAME = "test_vit.r160_in1k"


def test_a_transformer_trains_predicts_optimizes_and_exports(pictures, tmp_path, monkeypatch, caplog):
    save_file(timm.create_model(NAME).state_dict(), tmp_path / "weights.safetensors")
    monkeypatch.setattr(download, "_fetch", lambda *_: tmp_path / "weights.safetensors")
    monkeypatch.setattr(
        download, "_timm_entry", lambda _: SimpleNamespace(hf_hub_id="x", license="cc-by-nc-4.0")
    )
    config = {"network": {"encoder": NAME}, "training": {"patch": [32, 32], "batch": 4}}
    model = unetkit.train(pictures, tmp_path / "run", steps=40, config=config)
    assert model.card.network.encoder_size == (32, 32)

    picture, objects = samples.discs(np.random.default_rng(1), (45, 71))
    small = unetkit.optimize(model, pictures, tmp_path / "small.safetensors", tolerance=0.1).model
    for each in (model, small):
        assert samples.dice(np.asarray(each.predict(picture)) > 0, objects > 0) > 0.8
    assert unetkit.export(model, tmp_path / "model.onnx") < 1e-3

    files = [(tmp_path / "run" / name).read_text(encoding="utf-8") for name in ("plan.yaml", "report.html")]
    assert all("cc-by-nc-4.0" in text for text in (*files, repr(small), caplog.text))


def test_a_batch_of_one_is_refused_where_the_encoder_normalises_one_pixel(pictures, tmp_path):
    config = {"network": {"encoder": "resnest14d"}, "training": {"pretrained": False, "batch": 1}}
    with pytest.raises(unetkit.UnetkitError, match="Batch norm needs more than one value"):
        unetkit.train(pictures, tmp_path, steps=1, config=config)
