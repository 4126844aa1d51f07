"""Models in Hugging Face repositories."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..errors import DownloadError, ModelError
from ..version import __version__
from .config_file import LIBRARY_NAME, parse_config
from .folder import CONFIG_FILE, WEIGHTS_FILE, Model
from .options import LoadOptions
from .weights import read_tensors


def load_repository(repo_id: str, options: LoadOptions) -> Model:
    """The model in a repository, with its configuration and weights from one commit."""
    try:
        return _load(repo_id, options)
    except _EvictedError:
        return _load(repo_id, options)


class _EvictedError(ModelError):
    """A file was bad and has left the client's cache, which takes replies unchecked."""


def _load(repo_id: str, options: LoadOptions) -> Model:
    path = fetch_file(repo_id, CONFIG_FILE, options.revision, options)
    if path is None:
        raise ModelError(f"{repo_id} holds some other kind of model, or none: it has no {CONFIG_FILE}")
    try:
        json.loads(text := path.read_bytes())
    except ValueError as error:
        _evict(path, options, f"the {CONFIG_FILE} of {repo_id} is corrupt: {error}")
    config, sha256 = parse_config(text, f"the {CONFIG_FILE} of {repo_id}")
    commit = path.parent.name
    path = fetch_file(repo_id, WEIGHTS_FILE, commit, options)
    if path is None:
        raise ModelError(f"{repo_id} has a {CONFIG_FILE} but no {WEIGHTS_FILE}")
    try:
        return config, read_tensors(path, sha256)
    except ModelError as error:
        _evict(path, options, f"cannot load {repo_id}: {error}")


def _evict(path: Path, options: LoadOptions, message: str) -> NoReturn:
    if options.offline_reason():
        raise ModelError(message)
    with suppress(OSError):
        path.resolve().unlink()
        path.unlink()
    raise _EvictedError(message)


def fetch_file(repo_id: str, name: str, revision: str | None, options: LoadOptions) -> Path | None:
    """The cached path of a repository's file, or None if the repository has no such file."""
    from huggingface_hub import errors, hf_hub_download

    offline = options.offline_reason()
    try:
        path = hf_hub_download(
            repo_id,
            name,
            revision=revision,
            cache_dir=None if options.cache_dir is None else os.fspath(options.cache_dir),
            token=options.token,
            local_files_only=bool(offline),
            force_download=options.force_download,
            endpoint=endpoint(),
            library_name=LIBRARY_NAME,
            library_version=__version__,
        )
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError as error:
        raise DownloadError(f"{repo_id} is gated: accept its terms on the Hub, and pass a token") from error
    except errors.RepositoryNotFoundError as error:
        raise ModelError(
            f"{repo_id} is neither a local path nor a Hugging Face repository that you can read; "
            "a private one needs a token"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise ModelError(f"{repo_id} has no revision {revision!r}") from error
    except get_client_errors() as error:
        reason = f"it is not in the cache, and {offline}" if offline else str(error.__cause__ or error)
        raise DownloadError(
            f"{repo_id} is not a local path, and the Hugging Face Hub did not supply its {name}: {reason}"
        ) from error
    return Path(path)


def get_client_errors() -> tuple[type[Exception], ...]:
    """What huggingface_hub raises for a failed request, a bad argument or a failed Xet transfer."""
    import httpx2
    from huggingface_hub.errors import XetDownloadError

    return httpx2.HTTPError, httpx2.InvalidURL, XetDownloadError, OSError, RuntimeError, ValueError


def endpoint() -> str | None:
    """`HF_ENDPOINT` as it is now. The client reads it only once, when it is imported."""
    return os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
