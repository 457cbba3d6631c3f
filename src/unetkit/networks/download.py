"""The product's only download: ImageNet weights of a registered timm model, as safetensors."""

import logging
import os
from pathlib import Path

from unetkit.errors import UnetkitError
from unetkit.networks.methods import VGG16

log = logging.getLogger(__name__)
_FILE = "model.safetensors"


def check_registered(name: str) -> None:
    """Refuse all but timm's own names. A model file can name any encoder, and timm would fetch some."""
    import timm

    if name not in timm.list_pretrained() and name not in timm.list_models():
        raise UnetkitError(
            f"timm has no model called {name!r}. Try resnet18.a1_in1k, or see timm.list_pretrained()."
        )


def _repository(name: str) -> str:
    if name == VGG16:  # built without timm, which takes a second or two to import
        return f"timm/{VGG16}"
    import timm

    check_registered(name)
    config = timm.models.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        raise UnetkitError(f"timm lists no weights for {name}. Choose from timm.list_pretrained().")
    return config.hf_hub_id


def _fetch(name: str, repository: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # timm may have imported the hub already
    cached = hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # One request with no retries, so that a machine with no network finds out at once.
        url = hub.hf_hub_url(repository, _FILE)
        size = hub.get_hf_file_metadata(url, token=False, timeout=constants.HF_HUB_ETAG_TIMEOUT).size
        log.info("Downloading the ImageNet weights of %s (%.0f MB), once.", name, (size or 0) / 1e6)
        return Path(hub.hf_hub_download(repository, _FILE, token=False))
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        raise _UnreachableError(
            f"The weights of {name} are not cached and could not be downloaded from "
            f"{constants.ENDPOINT}/{repository} ({type(error).__name__}). "
            f"Go online once, or copy them into {constants.HF_HUB_CACHE}."
        ) from error


class _UnreachableError(UnetkitError):
    pass


def weights_file(name: str) -> Path:
    """The cached file, downloaded first if need be. A cached file costs no request."""
    return _fetch(name, _repository(name))


def weights_available(name: str) -> bool:
    """Whether the weights are cached by the time this returns. A name that timm lacks is an error."""
    try:
        weights_file(name)
    except _UnreachableError:
        return False
    return True
