"""HD95, average surface distance and surface Dice together, beside MONAI's, on a 512×512×164 liver.

    python benchmarks/surface_metrics.py LIVER_LABELS.nii.gz

The labels are enlarged to that size. Two predictions are made from them: a good one, and a poor one
whose surface lies further off and which has a distant false blob.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from monai import metrics
from scipy import ndimage

from unetkit.io import read_mask
from unetkit.metrics.surface import surface_scores

SHAPE = (512, 512, 164)
TOLERANCE_MM = 2.0


def enlarged(array):
    return torch.nn.functional.interpolate(torch.tensor(array)[None, None], SHAPE, mode="trilinear")[
        0, 0
    ].numpy()


def masks(path):
    labels = read_mask(path)
    spacing = (np.multiply(labels.spacing, labels.spatial_shape) / SHAPE).tolist()
    smooth = ndimage.gaussian_filter((labels.array > 0).astype(np.float32), 1)
    noise = enlarged(np.random.default_rng(0).uniform(-0.45, 0.45, (24, 24, 16)).astype(np.float32))
    liver = enlarged(smooth)
    good = np.roll(liver, 1, axis=0) + noise > 0.5
    poor = np.roll(liver, (8, 6, 2), axis=(0, 1, 2)) + noise > 0.5
    poor[40:90, 40:90, 5:25] = True
    return liver > 0.5, {"good": good, "poor": poor}, spacing


def with_monai(predicted, truth, spacing):
    pair = [torch.from_numpy(mask)[None, None] for mask in (predicted, truth)]
    options = {"include_background": True, "spacing": spacing}
    return [
        metrics.compute_hausdorff_distance(*pair, percentile=95, **options).item(),
        metrics.compute_average_surface_distance(*pair, symmetric=True, **options).item(),
        metrics.compute_surface_dice(*pair, [TOLERANCE_MM], **options).item(),
    ]


def with_unetkit(predicted, truth, spacing):
    return surface_scores(predicted, truth, spacing, TOLERANCE_MM)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    truth, predictions, spacing = masks(arguments.labels)
    print("prediction  tool      seconds   HD95 mm   ASSD mm  surface Dice")
    for name, predicted in predictions.items():
        seconds, values = {"MONAI": np.inf, "unetkit": np.inf}, {}
        for _ in range(arguments.repeats):
            for tool, score in (("MONAI", with_monai), ("unetkit", with_unetkit)):
                start = time.perf_counter()
                values[tool] = score(predicted, truth, spacing)
                seconds[tool] = min(seconds[tool], time.perf_counter() - start)
        for tool in seconds:
            print(f"{name:11} {tool:8} {seconds[tool]:8.2f}", *(f"{value:9.4f}" for value in values[tool]))
        np.testing.assert_allclose(values["unetkit"], values["MONAI"], rtol=1e-4)
        print(f"{seconds['MONAI'] / seconds['unetkit']:.1f}× as fast\n")


if __name__ == "__main__":
    main()
