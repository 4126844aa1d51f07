"""Every test here has an empty cache, and loopback servers in place of the real ones."""

import socket

import pytest
from huggingface_hub import constants
from support.servers import FileServer, Hub, serve

from depthcontrast_hub.hub import download


@pytest.fixture
def mirror():
    with serve(FileServer()) as server:
        yield server
        server.release.set()


@pytest.fixture
def hub_server():
    with serve(Hub()) as server:
        yield server


@pytest.fixture(autouse=True)
def isolated(request, monkeypatch, tmp_path, mirror, hub_server):
    home = tmp_path / "hf_home"
    monkeypatch.setenv("HF_HOME", str(home))
    if request.node.get_closest_marker("internet"):
        monkeypatch.delenv("DEPTHCONTRAST_MIRROR", raising=False)
        return
    for name in ("HF_HUB_OFFLINE", "HF_TOKEN", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DEPTHCONTRAST_MIRROR", mirror.url)
    monkeypatch.setenv("HF_ENDPOINT", hub_server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, value in {
        "ENDPOINT": hub_server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub_server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(download, "RETRY_DELAYS", (0, 0, 0))
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
