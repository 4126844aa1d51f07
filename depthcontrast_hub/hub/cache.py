"""Checkpoints at URLs: downloaded once, converted once, and kept as model folders."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ..config import EncoderConfig, architecture_config
from ..errors import DownloadError, ModelError
from .folder import Model, read_folder, save_model
from .options import MIRROR_VARIABLE, LoadOptions
from .original import read_original
from .registry import AUTHORS_CREDIT, AUTHORS_LICENSE, AUTHORS_LICENSE_URL, AUTHORS_SERVER, Published


def load_published(name: str, entry: Published, options: LoadOptions) -> dict[str, Model]:
    """The weights of a published name, and never any others."""
    url = entry.url(options.revision)
    try:
        return load_url(url, options, entry.architecture)
    except DownloadError as error:
        raise DownloadError(
            f"{name}: {error}. Set {MIRROR_VARIABLE} to a base URL that mirrors {AUTHORS_SERVER}, "
            f"or use the bundled {entry.alternative}, which needs no download"
        ) from error


def load_url(url: str, options: LoadOptions, architecture: str | None = None) -> dict[str, Model]:
    """The encoders of the checkpoint at `url` by branch, or only the one that must be `architecture`."""
    from .download import without_secrets

    entry, shown = _entry(url, options), without_secrets(_mirrored(url))
    offline = options.offline_reason()
    if not options.force_download:
        # A cache that is complete needs no lock, so it may be read-only.
        try:
            return _read_entry(entry, url, architecture)
        except ModelError as error:
            if offline:
                state = (
                    f"its cached copy is damaged ({error})" if entry.exists() else "it is not in the cache"
                )
                raise DownloadError(f"cannot load {shown}: {state}, and {offline}") from error
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            if not options.force_download:
                with suppress(ModelError):
                    return _read_entry(entry, url, architecture)
            _fill_entry(entry, url, options, architecture)
            return _read_entry(entry, url, architecture)
    except ModelError as error:
        raise DownloadError(f"cannot load {shown}: {error}") from error
    except OSError as error:
        raise DownloadError(f"cannot cache {shown}: {error}; set HF_HOME or cache_dir") from error


def cached_folder(entry: Published, options: LoadOptions) -> Path:
    """Where the model folder of a published name is, once it has been downloaded."""
    return _entry(entry.url(options.revision), options) / architecture_config(entry.architecture).branch


def _mirrored(url: str) -> str:
    mirror = os.environ.get(MIRROR_VARIABLE)
    if not (mirror and _is_the_authors(url)):
        return url
    if not mirror.lower().startswith(("http://", "https://")):
        raise ModelError(f"{MIRROR_VARIABLE} must begin with http:// or https://")
    return mirror.rstrip("/") + url.removeprefix(AUTHORS_SERVER)


def _is_the_authors(url: str) -> bool:
    return url.startswith(f"{AUTHORS_SERVER}/")


def _entry(url: str, options: LoadOptions) -> Path:
    """The cache folder, keyed by the whole URL and by whatever else decides the conversion."""
    key = repr((_mirrored(url), options.lidar_input, options.point_range))
    return options.download_cache() / hashlib.sha256(key.encode()).hexdigest()[:32]


def _read_entry(entry: Path, url: str, architecture: str | None) -> dict[str, Model]:
    wanted = architecture_config(architecture).branch if architecture else "*"
    models = {folder.name: read_folder(folder) for folder in sorted(entry.glob(wanted)) if folder.is_dir()}
    _check_holds(models, architecture)
    return {branch: (_credited(config, url), state) for branch, (config, state) in models.items()}


def _fill_entry(entry: Path, url: str, options: LoadOptions, architecture: str | None) -> None:
    from .download import discard, download, without_secrets

    if _is_the_authors(url):
        print(
            f"These weights are licensed CC BY-NC 4.0 ({AUTHORS_LICENSE_URL}): "
            f"non-commercial use only, with credit to {AUTHORS_CREDIT}.",
            file=sys.stderr,
        )
    file, staged = entry.with_suffix(".part"), entry.with_suffix(".staged")
    download(_mirrored(url), file)
    try:
        source = without_secrets(_mirrored(url))
        models = read_original(file, source, lidar_input=options.lidar_input, point_range=options.point_range)
        _check_holds(models, architecture)
    finally:
        discard(file)
    shutil.rmtree(staged, ignore_errors=True)
    for branch, (config, state) in models.items():
        save_model(staged / branch, _credited(config, url), state)
    shutil.rmtree(entry, ignore_errors=True)
    staged.rename(entry)


def _check_holds(models: dict[str, Model], architecture: str | None) -> None:
    found = [config.architecture for config, _ in models.values()]
    if not found or (architecture and architecture not in found):
        raise ModelError(f"it holds {' and '.join(found) or 'nothing'}, not {architecture or 'a model'}")


def _credited(config: EncoderConfig, url: str) -> EncoderConfig:
    if not _is_the_authors(url):
        return config
    credit = {"source": url, "credit": AUTHORS_CREDIT, "changes": "converted; projection head removed"}
    mirrored = {"through_mirror": True} if _mirrored(url) != url else {}
    provenance = config.provenance | credit | mirrored
    return dataclasses.replace(config, license=AUTHORS_LICENSE, provenance=provenance)
