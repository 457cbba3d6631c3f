import numpy as np
import pytest
import samples
from safetensors.numpy import load_file

import unetkit
from unetkit.networks.download import weights_available, weights_file

ENCODER = "convnext_tiny.in12k_ft_in1k"


def test_large_objects_train_only_the_late_layers_of_a_pretrained_encoder(tmp_path):
    if not weights_available(ENCODER):
        pytest.skip("the ConvNeXt weights cannot be downloaded")
    rng = np.random.default_rng(0)
    for number in range(7):
        picture, objects = samples.discs(rng, shape=(128, 128), count=1, radius=30)
        if number < 6:
            samples.save(
                tmp_path / "data" / "images" / f"{number}.png", np.dstack([picture, picture // 2, picture])
            )
            samples.save(tmp_path / "data" / "masks" / f"{number}.png", objects > 0)
    model = unetkit.train(tmp_path / "data", tmp_path / "run", steps=40)
    assert (
        samples.dice(np.asarray(model.predict(np.dstack([picture, picture // 2, picture]))) > 0, objects > 0)
        > 0.85
    )

    published, learned = load_file(weights_file(ENCODER)), model.members[0]
    kept = {"stem.0": True, "stages.1.blocks.0.mlp.fc1": True, "stages.2.blocks.0.conv_dw": True}
    for layer, expected in (kept | {"stages.2.blocks.0.mlp.fc1": False}).items():
        own = learned[f"encoder.backbone.{layer.replace('.', '_', 1)}.weight"]
        assert np.array_equal(own, published[f"{layer}.weight"]) == expected, layer
