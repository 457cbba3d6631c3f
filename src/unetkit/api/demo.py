"""The whole job on generated pictures, with no download."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unetkit import io
from unetkit.api.evaluate import evaluate
from unetkit.api.out_folder import require_empty, unused_name
from unetkit.api.phantoms import write_phantoms
from unetkit.api.predict import predict
from unetkit.api.train import train
from unetkit.evaluation.scores import Scores
from unetkit.labels.scheme import Annotation
from unetkit.report.overlay import preview, write_contact_sheet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Demo:
    """The folder that the demo wrote to, and the scores of its unseen pictures."""

    folder: Path
    scores: Scores


def demo(out: str | os.PathLike[str] | None = None, time: str | float = "30s") -> Demo:
    """Generate synthetic pictures, train a U-Net on them, predict unseen ones and score the masks.

    Args:
        out: A new or empty folder for all files. The default is a new folder called unetkit-demo.
        time: How long to train, such as "30s".

    Returns:
        The folder and the scores.

    Example:
        >>> unetkit.demo(time="30s").scores.mean["dice"] > 0.8
        True
    """
    folder = unused_name(Path("unetkit-demo")) if out is None else Path(out)
    require_empty(folder)
    log.info("The demo's pictures are synthetic phantoms, so its scores say nothing about real images.")
    rng, test = np.random.default_rng(0), folder / "data" / "test"
    write_phantoms(folder / "data" / "train", 40, rng)
    write_phantoms(test, 8, rng)
    model = train(folder / "data" / "train", folder / "run", model="unet", time=time)
    masks = predict(model, test / "images", folder / "masks").masks
    scores = evaluate(folder / "masks", test / "masks", images=test / "images", out=folder / "evaluation")

    def labels(path: Path) -> Annotation:
        return Annotation((io.read(path).array > 0).astype(np.uint8))

    previews = [
        preview(name, io.read(test / "images" / path.name), labels(path), labels(test / "masks" / path.name))
        for name, path in masks.items()
    ]
    write_contact_sheet(folder / "overlay.png", previews)
    return Demo(folder, scores)
