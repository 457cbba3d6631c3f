"""With `background="none"`, every value stays a class from training through prediction to the scores."""

import numpy as np
import PIL.Image
from data_files import with_masks

import unetkit

TISSUES = np.repeat(np.arange(3, dtype=np.uint8), 12 * 32).reshape(36, 32)
TINY = {"network": {"widths": [4, 8]}, "training": {"patch": [32, 32], "batch": 2}}


def test_every_pixel_gets_a_class_and_every_class_a_score(tmp_path):
    data = with_masks(tmp_path / "data", [TISSUES] * 3)
    source = unetkit.DataSource(path=data, background="none")
    model = unetkit.train(source, tmp_path / "run", steps=2, config=TINY)
    assert (model.card.labels.file_values, model.card.labels.has_background) == ((0, 1, 2), False)
    unetkit.predict(tmp_path / "run", data / "images", out=tmp_path / "out")
    assert set(np.unique(PIL.Image.open(tmp_path / "out/0.png"))) <= {0, 1, 2}
    assert unetkit.evaluate(tmp_path / "out", data / "masks").class_names == ("0", "1", "2")
    assert sum(row["area_px"] for row in unetkit.measure(tmp_path / "out/0.png").classes) == TISSUES.size
