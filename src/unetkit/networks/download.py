"""The product's only download: the pretrained weights of a registered timm model, as safetensors."""

import errno
import logging
import os
import ssl
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from unetkit.errors import UnetkitError
from unetkit.findings import Finding
from unetkit.networks.methods import RESNET18, VGG16

log = logging.getLogger(__name__)
_FILE = "model.safetensors"
_VGG16_LICENCE = "bsd-3-clause"  # VGG-16 is built without timm, which takes a second or two to import


class DownloadError(UnetkitError):
    """The weights are not cached, and the download failed. The message gives the cause."""


def check_registered(name: str) -> None:
    """Refuse all but timm's own names. A model file can name any encoder, and timm would fetch some."""
    import timm

    if name not in timm.list_pretrained() and name not in timm.list_models():
        remedy = f"Try {RESNET18}, or see timm.list_pretrained()."
        raise UnetkitError(Finding("unknown_encoder", f"timm has no model called {name!r}.", remedy))


def licence(name: str) -> str:
    """Return the licence that timm states for the weights of the encoder `name`, such as "apache-2.0"."""
    return _VGG16_LICENCE if name == VGG16 else getattr(_timm_entry(name), "license", None) or "not stated"


def weights_file(name: str) -> Path:
    """Return the cached weights of the encoder `name`, after downloading them if they are not cached.

    A cached file costs no request. A failed download raises `DownloadError`.
    """
    return _fetch(name, _repository(name))


def weights_available(name: str) -> bool:
    """Return whether the weights are cached or could be downloaded. A name that timm lacks is an error."""
    try:
        weights_file(name)
    except DownloadError:
        return False
    return True


def _timm_entry(name: str) -> Any:
    import timm

    check_registered(name)
    return timm.models.get_pretrained_cfg(name)


def _repository(name: str) -> str:
    if repository := f"timm/{VGG16}" if name == VGG16 else getattr(_timm_entry(name), "hf_hub_id", None):
        return repository
    remedy = "Choose one from timm.list_pretrained(), or set `training.pretrained` to false in the plan."
    raise UnetkitError(Finding("no_weights", f"timm lists no weights for {name} on the model hub.", remedy))


def _fetch(name: str, repository: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # timm may have imported the hub already
    try:
        if isinstance(cached := hub.try_to_load_from_cache(repository, _FILE), str):
            return Path(cached)
        # This is one request with no retries, so that a machine with no network finds out at once.
        url = hub.hf_hub_url(repository, _FILE)
        size = hub.get_hf_file_metadata(url, token=False, timeout=constants.HF_HUB_ETAG_TIMEOUT).size
        notice = "Downloading the pretrained weights of %s (%.0f MB), once. Their licence is %s."
        log.info(notice, name, (size or 0) / 1e6, licence(name))
        return Path(hub.hf_hub_download(repository, _FILE, token=False))
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        kind, cause, remedy = _diagnosis(list(_causes(error)), repository)
        finding = f"The weights of {name} are not cached and cannot be downloaded: {cause}."
        raise DownloadError(Finding(kind, finding, remedy, [constants.HF_HUB_CACHE])) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _diagnosis(causes: list[BaseException], repository: str) -> tuple[str, str, str]:
    """Return the kind of a failure, its cause as a clause, and the remedy."""
    from huggingface_hub import constants, errors

    address, cache = urlsplit(constants.ENDPOINT), constants.HF_HUB_CACHE
    host = address.netloc.rpartition("@")[2]  # never show a password
    by_hand = f"run `hf download {repository} {_FILE}`"
    elsewhere = f"Or {by_hand} on another machine, and copy its cache to {cache}."
    numbers = {error.errno for error in causes if isinstance(error, OSError)}
    statuses = [error.response.status_code for error in causes if isinstance(error, errors.HfHubHTTPError)]

    def happened(kind: type) -> bool:
        return any(isinstance(error, kind) for error in causes)

    if happened(errors.OfflineModeIsEnabled):
        return "hub_offline", "HF_HUB_OFFLINE is set", f"Unset it and go online once. {elsewhere}"
    if happened(errors.GatedRepoError):
        remedy = f"Accept its terms on that page, log in with `hf auth login`, and {by_hand}."
        return "weights_gated", f"{host}/{repository} is gated", remedy
    if statuses:
        return _refusal(statuses[0], host, repository, elsewhere)
    if numbers & {errno.ENOSPC, errno.EDQUOT}:
        return "disk_full", f"the disk of {cache} is full", "Free some space, or set HF_HOME to another disk."
    if any(isinstance(error, OSError) and error.filename for error in causes):
        reason = next(error.strerror for error in causes if isinstance(error, OSError) and error.filename)
        return (
            "cache_not_writable",
            f"{cache} cannot be written ({reason})",
            "Set HF_HOME to your own folder.",
        )
    if happened(ssl.SSLCertVerificationError):
        remedy = "If your institute inspects connections, set SSL_CERT_FILE to its certificate."
        return "bad_certificate", f"the certificate of {host} is not trusted", f"{remedy} {elsewhere}"
    detail = str(causes[0]).strip().partition("\n")[0].rstrip(".") or type(causes[0]).__name__
    if urllib.request.getproxies().get(address.scheme) and not urllib.request.proxy_bypass(host):
        remedy = f"Check {address.scheme.upper()}_PROXY. {elsewhere}"
        return "proxy_failed", f"{host} cannot be reached through the proxy ({detail})", remedy
    return "hub_unreachable", f"{host} cannot be reached ({detail})", f"Go online once. {elsewhere}"


def _refusal(status: int, host: str, repository: str, elsewhere: str) -> tuple[str, str, str]:
    if status == 404:
        remedy = "Choose another encoder, or check HF_ENDPOINT if you use a mirror."
        return "weights_not_found", f"{host} has no {_FILE} in {repository} (HTTP 404, not found)", remedy
    if status == 407:
        remedy = f"Put your user name and password into the proxy's address in HTTPS_PROXY. {elsewhere}"
        return "proxy_failed", "the proxy asks for a login (HTTP 407)", remedy
    if status == 429 or status >= 500:
        return "hub_busy", f"{host} is busy or out of order (HTTP {status})", "Try again later."
    remedy = f"unetkit sends no token. If you use a mirror, check HF_ENDPOINT. {elsewhere}"
    return "hub_refused", f"{host} refused access to {repository} (HTTP {status})", remedy
