"""Downloads from a stand-in for the model hub, which each test runs on the loopback address."""

import errno
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import timm
from huggingface_hub import constants, file_download

from unetkit.networks import download

NAME = "vgg16.tv_in1k"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.agents.append(self.headers["User-Agent"])
        self.send_response(self.server.status)
        usual = {"ETag": "abc", "X-Repo-Commit": "0" * 40, "Content-Length": "4"}
        for header in (usual | self.server.extra_headers).items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"data")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.status, server.extra_headers, server.agents = 200, {}, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_ETAG_TIMEOUT": 5}
        for key, value in (
            settings | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": False}
        ).items():
            monkeypatch.setattr(constants, key, value)
        # Older releases keep a copy of the template.
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert huggingface_hub.hf_hub_url("timm/any", "file").startswith(address)
        for key in [key for key in os.environ if key.lower().endswith("_proxy")]:
            monkeypatch.delenv(key)
        # A client keeps the proxies and the offline mode that it was made with.
        new_client = getattr(huggingface_hub, "close_session", None) or huggingface_hub.configure_http_backend
        new_client()
        yield server
        new_client()
        server.shutdown()


def fault():
    with pytest.raises(download.DownloadError) as raised:
        download.weights_file(NAME)
    return raised.value.faults[0]


def test_a_download_is_announced_made_once_and_given_up_at_once(hub, caplog):
    caplog.set_level("INFO", download.log.name)

    def ask(status):
        hub.status, hub.agents = status, []
        caplog.clear()
        available = download.weights_available(NAME)
        assert not any("torch" in agent for agent in hub.agents)  # telemetry lists the installed libraries
        return available, "Their licence is bsd-3-clause" in caplog.text, len(hub.agents)

    assert ask(503) == (False, False, 1)
    assert ask(200)[:2] == (True, True)
    assert ask(503) == (True, False, 0)
    assert download.licence(NAME) == timm.models.get_pretrained_cfg(NAME).license


@pytest.mark.parametrize(
    ("status", "code", "kind", "words"),
    [
        (401, "GatedRepo", "weights_gated", "is gated"),
        (404, "EntryNotFound", "weights_not_found", "not found"),
        (401, "", "hub_refused", "HTTP 401"),
        (403, "", "hub_refused", "HTTP 403"),
        (407, "", "proxy_failed", "proxy"),
        (429, "", "hub_busy", "HTTP 429"),
    ],
)
def test_a_refusal_gives_its_cause(hub, status, code, kind, words):
    hub.status, hub.extra_headers = status, {"X-Error-Code": code}
    found = fault()
    assert found.kind == kind and words in found and "Go online" not in found


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in fault()


def test_a_broken_connection_is_told_from_a_broken_proxy(hub, monkeypatch):
    monkeypatch.setattr(Hub, "do_HEAD", lambda self: None)  # it hangs up without an answer
    assert fault().kind == "hub_unreachable"
    monkeypatch.setenv("http_proxy", constants.ENDPOINT)
    assert fault().kind == "proxy_failed"


def test_a_full_disk_is_named(hub, monkeypatch):
    def write(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", write)
    assert fault().kind == "disk_full"


def test_a_cache_that_cannot_be_written_is_named(hub, tmp_path):
    (tmp_path / "hub").write_text("a file in the folder's place stops even root")
    assert fault().kind == "cache_not_writable"
