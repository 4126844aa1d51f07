"""Decides what a source names, and loads it."""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..config import ARCHITECTURES, EncoderConfig, architecture_config
from ..errors import ModelError
from ..files import StrPath
from . import registry
from .cache import load_published, load_url
from .config_file import validate_config
from .folder import CONFIG_FILE, WEIGHTS_FILE, Model, read_folder
from .options import LoadOptions
from .original import read_original
from .repository import load_repository
from .weights import check_state_dict, expected_tensors

_REPO_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".tar", ".pth", ".pt", ".ckpt", ".bin", ".safetensors", ".json")
_HUB_PREFIX = "hf://"


def load_model(
    source: StrPath,
    *,
    branch: str | None = None,
    revision: str | None = None,
    cache_dir: StrPath | None = None,
    token: str | bool | None = None,
    local_files_only: bool = False,
    force_download: bool = False,
    lidar_input: str | None = None,
    point_range: Sequence[float] | None = None,
) -> Model:
    """The configuration and state dict of a name, repository id, URL, folder or original checkpoint."""
    if branch not in (None, "point", "voxel"):
        raise ModelError(f'branch must be "point" or "voxel", not {branch!r}')
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise ModelError(f"a model's source is a name, a repository id, a URL or a path, not {source!r}")
    options = LoadOptions(
        branch, revision, cache_dir, token, local_files_only, force_download, lidar_input, _box(point_range)
    )
    models = _load_branches(source, options)
    if branch is None and len(models) > 1:
        raise ModelError(f'{source} holds two encoders; choose one with branch="point" or branch="voxel"')
    if branch is not None and branch not in models:
        raise ModelError(f"{source} has no {branch} branch: it holds a {next(iter(models))} encoder")
    return _with_lidar_options(models[branch or next(iter(models))], options, source)


def prefetch(source: StrPath, **options: Any) -> list[EncoderConfig]:
    """Fetches and checks every encoder of a source, so that it loads offline. `options` are `LoadOptions`."""
    models = _load_branches(source, LoadOptions(**options)).values()
    for config, state_dict in models:
        check_state_dict(expected_tensors(config), state_dict, source)
    return [config for config, _ in models]


def _load_branches(source: StrPath, options: LoadOptions) -> dict[str, Model]:
    if isinstance(source, str):
        if source in registry.MODELS:
            return _load_name(source, options)
        if source.lower().startswith(("http://", "https://")):
            _refuse_revision("a URL", options)
            return load_url(source, options)
        if source.startswith(_HUB_PREFIX):
            return _by_branch(load_repository(source.removeprefix(_HUB_PREFIX), options))
    path = Path(os.path.expanduser(source))  # noqa: PTH111  Path.expanduser raises on an unknown user.
    if os.path.exists(path):  # noqa: PTH110  Path.exists raises on a name that is too long.
        _refuse_revision(f"the local {path}", options)
        return _load_path(path, options)
    if isinstance(source, str) and _REPO_ID.fullmatch(source) and not source.lower().endswith(_FILE_SUFFIXES):
        if not path.parent.is_dir():
            return _by_branch(load_repository(source, options))
        raise ModelError(
            f"{_no_such_path(path)} For the Hugging Face repository, write {_HUB_PREFIX}{source}"
        )
    if isinstance(source, str) and re.fullmatch(r"[\w+ -]+", source):
        raise ModelError(_unknown_name(source))
    raise ModelError(_no_such_path(path))


def _load_name(name: str, options: LoadOptions) -> dict[str, Model]:
    entry = registry.MODELS[name]
    if Path(name, CONFIG_FILE).exists():
        warnings.warn(f"{name} means the model of that name; for the folder, write ./{name}", stacklevel=5)
    if isinstance(entry, registry.Published):
        # Options that cannot apply are refused before anything is downloaded.
        default = architecture_config(entry.architecture)
        if options.branch not in (None, default.branch):
            raise ModelError(f"{name} has no {options.branch} branch: it is a {default.branch} encoder")
        _with_lidar_options((default, {}), options, name)
        return load_published(name, entry, options)
    _refuse_revision(f"the bundled {name}", options)
    folder = registry.BUNDLED_FOLDER / name
    if not folder.is_dir():
        raise ModelError(f"the weights of {name} are missing from this installation ({folder})")
    return _by_branch(read_folder(folder))


def _load_path(path: Path, options: LoadOptions) -> dict[str, Model]:
    if path.is_dir():
        inside = [path / branch for branch in ("point", "voxel") if (path / branch / CONFIG_FILE).exists()]
        if not inside or (path / CONFIG_FILE).exists():
            return _by_branch(read_folder(path))
        # The output of a pretraining run.
        wanted = [folder for folder in inside if folder.name == options.branch] or inside
        return {folder.name: read_folder(folder) for folder in wanted}
    if path.name in (CONFIG_FILE, WEIGHTS_FILE):
        return _by_branch(read_folder(path.parent))
    if path.suffix == ".safetensors":
        raise ModelError(f"{path} holds only tensors; give a folder with {CONFIG_FILE} and {WEIGHTS_FILE}")
    try:
        # Only the file's name goes into the provenance, which may be published.
        return read_original(
            path, path.name, lidar_input=options.lidar_input, point_range=options.point_range
        )
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error


def _by_branch(model: Model) -> dict[str, Model]:
    return {model[0].branch: model}


def _refuse_revision(what: str, options: LoadOptions) -> None:
    if options.revision is not None:
        raise ModelError(f"revision={options.revision!r} does not apply to {what}, which has only one")


def _box(point_range: Sequence[float] | None) -> Any:
    try:
        return None if point_range is None else tuple(float(bound) for bound in point_range)
    except (TypeError, ValueError):
        raise ModelError(f"point_range must be (x0, y0, z0, x1, y1, z1), not {point_range!r}") from None


def _with_lidar_options(model: Model, options: LoadOptions, source: StrPath) -> Model:
    config, state_dict = model
    if options.lidar_input is None and options.point_range is None:
        return model
    if config.architecture != "lidar_unet":
        raise ModelError(f"lidar_input and point_range are for lidar_unet; {source} is {config.architecture}")
    if options.lidar_input not in (None, config.lidar_input):
        raise ModelError(f"{source} reads {config.lidar_input}, not lidar_input={options.lidar_input!r}")
    if options.point_range is not None:
        config = dataclasses.replace(config, point_range=options.point_range)
        validate_config(config, source)
    return config, state_dict


def _unknown_name(name: str) -> str:
    if name in ARCHITECTURES:
        names = [model for model, entry in registry.MODELS.items() if entry.architecture == name]
        choices = ", or ".join([*names, "from_architecture for random weights"])
        return f"{name} is an architecture, not a pretrained model; use {choices}"
    if nearest := difflib.get_close_matches(name.lower(), registry.MODELS):
        return f"no model or local path is called {name!r}; did you mean {', '.join(nearest)}?"
    return f"no model or local path is called {name!r}; the models are {', '.join(registry.MODELS)}"


def _no_such_path(path: Path) -> str:
    beside = [found.name for found in path.parent.glob("*")] if os.path.isdir(path.parent) else []  # noqa: PTH112
    nearest = difflib.get_close_matches(path.name, beside, n=1)
    return f"no such file or folder: {path}" + (
        f"; did you mean {path.parent / nearest[0]}?" if nearest else "."
    )
