"""The U-Net family as plain PyTorch modules. Torch is imported only when a network is built."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unetkit.networks.methods import MODEL_NAMES

if TYPE_CHECKING:
    from unetkit.networks.factory import build, create
    from unetkit.networks.presets import halvings, paper_spec, sized_spec, usual_encoder
    from unetkit.networks.spec import NetworkSpec

__all__ = [
    "MODEL_NAMES",
    "NetworkSpec",
    "build",
    "create",
    "halvings",
    "paper_spec",
    "sized_spec",
    "usual_encoder",
]


def __getattr__(name: str) -> Any:
    """Import the names above on first use, so that `--help` does not wait for pydantic."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"NetworkSpec": "spec", "build": "factory", "create": "factory"}.get(name, "presets")
    return getattr(import_module(f"{__name__}.{module}"), name)
