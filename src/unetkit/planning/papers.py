"""Each method's published recipe, as the values that `--preset paper` puts in a plan."""

from typing import Any

from unetkit.errors import UnetkitError
from unetkit.planning.fingerprint import Fingerprint

Config = dict[str, dict[str, Any]]

_ADAM = {"kind": "adam", "rate": 3e-4}
_NESTED = {
    "losses": {"ce": 0.5, "dice": 1},
    "optimiser": _ADAM | {"weight_decay": 2e-4},  # the gradient of 1e-4·Σw²
    "keep": "best",
}
_TRAINING: Config = {
    "unet": _NESTED,
    "wide-unet": _NESTED,
    "unet++": _NESTED,
    "unet-original": {
        "patch": (572, 572),
        "batch": 1,
        "losses": {"ce": 1},
        "weight_map": {},
        "optimiser": {"kind": "sgd", "rate": 1e-3, "momentum": 0.99},
        "augmentation": {"warp_share": 1, "elastic_px": 10},
    },
    "unet3+": {"losses": {"focal": 1, "ms_ssim": 1, "iou": 1, "classification": 1}, "optimiser": _ADAM},
    "dra-unet": {"losses": {"ce": 1, "dice": 1}, "optimiser": _ADAM | {"rate": 1e-4}, "planes": ("axial",)},
    "u3+gan": {
        "patch": (128, 128),
        "batch": 8,
        "origin_step": 32,
        "foreground_share": 0,
        "augmentation": {"warp_share": 0},
        "losses": {},
        "adversarial": {"adversarial": 10, "reconstruction": 10, "feature_matching": 10}
        | {"discriminator_width": 64, "discriminator_rate": 2e-4},
        "optimiser": {"kind": "adam", "rate": 2e-4, "momentum": 0.5},
        "keep": "best",
    },
    "attention-unet": {"losses": {"dice": 1}, "optimiser": _ADAM},
    "vnet": {
        "batch": 2,
        "losses": {"squared_dice": 1},
        "optimiser": {"kind": "sgd", "rate": 1e-4, "momentum": 0.99, "weight_decay": 5e-4},
    },
    "fcn8s": {"losses": {"ce": 1}, "optimiser": {"kind": "sgd", "rate": 1e-4, "weight_decay": 5e-4}},
    "vgg-unet": {"patch": (320, 320), "losses": {"ce": 1, "dice": 1}, "optimiser": _ADAM | {"rate": 1e-4}},
}
_IMAGENET = ((0.485, 0.229), (0.456, 0.224), (0.406, 0.225))
# These papers give a two-class problem two outputs and a softmax.
TWO_OUTPUTS = ("unet-original", "vnet", "vgg-unet", "fcn8s")


def paper_config(model: str, data: Fingerprint) -> Config:
    if model not in _TRAINING:
        raise UnetkitError(
            f"--preset paper needs a published model. Add --model with one of {', '.join(_TRAINING)}."
        )
    config: Config = {
        "preprocessing": {},
        "network": {},
        "training": dict(_TRAINING[model]),
        "prediction": {},
    }
    preprocessing, network, training, prediction = config.values()
    training["optimiser"] = training["optimiser"] | {"encoder_rate": None}
    if data.dims == 3:
        network["spatial_dims"] = 3 if model == "vnet" else 2
    if model == "vnet" and data.dims == 3:
        training["patch"] = (64, 128, 128)
    if model == "unet-original" and data.scheme.label_kind.has_objects:
        training["separation"] = "gap"
    if model == "unet3+" and data.is_ct and data.dims == 3:
        preprocessing["neighbour_slices"], training["patch"] = 1, (320, 320)
    if model == "dra-unet" and data.is_ct:
        preprocessing["normalisation"] = [_window(-200, 200, 0, 200)]
    if model == "dra-unet" and data.dims == 3:
        preprocessing["neighbour_slices"] = 0
        prediction |= {"planes": {"axial": 0.52, "coronal": 0.48}, "fit_planes": False}
    if model == "u3+gan":
        prediction["window_step"] = 32
        ranges = [(channel.low, max(channel.high, channel.low + 1)) for channel in data.intensities]
        preprocessing["normalisation"] = [_window(a, b, (a + b) / 2, (b - a) / 2) for a, b in ranges]
    if model in ("vgg-unet", "fcn8s") and len(data.intensities) == 3 and data.intensities[0].high <= 255:
        preprocessing["normalisation"] = [_window(0, 255, 255 * mean, 255 * std) for mean, std in _IMAGENET]
    return config


def _window(low: float, high: float, mean: float, std: float) -> dict[str, Any]:
    return {"kind": "window", "low": low, "high": high, "mean": mean, "std": std}
