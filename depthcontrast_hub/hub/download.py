"""One file over HTTP, with a progress bar, time-outs, retries and resumption."""

from __future__ import annotations

import json
import re
import time
from pathlib import Path
from urllib.parse import urlsplit

import requests
from huggingface_hub import constants
from huggingface_hub.utils import tqdm

from ..errors import DownloadError

MAX_BYTES = 4 << 30
# Seconds to wait after each failure in a row. An attempt that gets further than any before starts afresh.
RETRY_DELAYS = (0.5, 1.0, 2.0)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


class _TransientError(Exception):
    """A failure that another attempt may not meet."""


def without_secrets(url: str) -> str:
    """The URL without its password and query, fit for messages and model cards."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def download(url: str, path: Path) -> None:
    """Completes the file at `path`. After a failure, a later call carries on from what arrived."""
    failures, furthest = 0, _size(path)
    name = "/".join(urlsplit(url).path.split("/")[-2:])
    with tqdm(desc=name, unit="B", unit_scale=True) as bar:
        while True:
            try:
                return _attempt(url, path, bar)
            except _TransientError as error:
                reason = str(error)
            except requests.Timeout:
                reason = "the server did not answer in time"
            except requests.exceptions.SSLError:
                reason = "no secure connection could be made"
            except requests.ConnectionError:
                reason = "the connection failed or stalled"
            except requests.exceptions.ChunkedEncodingError:
                reason = "the reply was cut short"
            except requests.RequestException as error:
                raise DownloadError(f"the request failed ({type(error).__name__})") from error
            if _size(path) > furthest:
                failures, furthest = 0, _size(path)
            if failures == len(RETRY_DELAYS):
                raise DownloadError(f"{reason} ({failures + 1} attempts)")
            time.sleep(RETRY_DELAYS[failures])
            failures += 1


def discard(path: Path) -> None:
    """Removes a download, whole or partial."""
    path.unlink(missing_ok=True)
    _identity_path(path).unlink(missing_ok=True)


def _attempt(url: str, path: Path, bar: tqdm) -> None:
    start = _size(path) if _identity_path(path).exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT) as reply:
        status = f"HTTP {reply.status_code} {reply.reason}"
        if reply.status_code in _TRANSIENT_STATUSES:
            raise _TransientError(status)
        if reply.status_code not in (200, 206, 416):
            raise DownloadError(status)
        offset, total = _extent(reply)
        # Bytes are only ever appended to bytes of the same version of the file.
        identity = json.dumps([total, reply.headers.get("ETag"), reply.headers.get("Last-Modified")])
        if reply.status_code == 200:
            discard(path)
        elif not start or offset != start or _identity_path(path).read_text() != identity:
            discard(path)
            raise _TransientError("the file changed on the server during the download")
        _check_size(total or 0, path)
        if total is not None:
            _identity_path(path).write_text(identity)
        bar.reset(total)
        bar.update(offset)
        with path.open("ab") as file:
            for chunk in reply.iter_content(1 << 16):
                file.write(chunk)
                bar.update(len(chunk))
                if file.tell() > MAX_BYTES:
                    break
    _check_size(_size(path), path)
    if total is not None and _size(path) < total:
        raise _TransientError("the reply was cut short")


def _extent(reply: requests.Response) -> tuple[int, int | None]:
    """Where this reply's bytes begin in the file, and the size of the whole file if it is known."""
    if reply.status_code != 200:
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", reply.headers.get("Content-Range", ""))
        return (int(match[1]), int(match[2])) if match else (0, None)
    length = reply.headers.get("Content-Length", "")
    plain = reply.headers.get("Content-Encoding", "identity") == "identity"
    return 0, int(length) if plain and length.isdecimal() else None


def _check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        discard(path)
        raise DownloadError(f"the file is larger than the limit of {MAX_BYTES / 2**30:g} GiB")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _identity_path(path: Path) -> Path:
    return path.with_suffix(".identity")
