"""Biomedical image segmentation with the U-Net family."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unetkit import losses, networks
    from unetkit.api.check import check
    from unetkit.api.compare import compare
    from unetkit.api.demo import demo
    from unetkit.api.evaluate import evaluate
    from unetkit.api.export import export
    from unetkit.api.measure import measure
    from unetkit.api.optimize import optimize
    from unetkit.api.predict import predict
    from unetkit.api.train import train
    from unetkit.dataset.source import DataSource
    from unetkit.errors import UnetkitError
    from unetkit.inference.model import Model, load
    from unetkit.io import Image, read

__all__ = [
    "DataSource",
    "Image",
    "Model",
    "UnetkitError",
    "check",
    "compare",
    "demo",
    "evaluate",
    "export",
    "load",
    "losses",
    "measure",
    "networks",
    "optimize",
    "predict",
    "read",
    "train",
]
_HOMES = {
    "DataSource": "dataset.source",
    "Image": "io",
    "Model": "inference.model",
    "UnetkitError": "errors",
    "load": "inference.model",
    "read": "io",
}


def __getattr__(name: str) -> Any:
    """Each name is imported on first use, so that `--help` and prediction start fast."""
    if name in ("losses", "networks"):
        return import_module(f"unetkit.{name}")
    if name in __all__:
        return getattr(import_module(f"unetkit.{_HOMES.get(name, f'api.{name}')}"), name)
    raise AttributeError(f"module 'unetkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
