"""Weights in the layouts of other frameworks."""

from __future__ import annotations

from pathlib import Path

import torch

from ..config import EncoderConfig
from ..errors import ExportError
from ..files import StrPath, atomic_path
from ..hub.checkpoint_file import ZIP_SIGNATURE
from ..hub.config_file import LIBRARY_NAME, dump_config
from ..hub.registry import AUTHORS_CREDIT, AUTHORS_LICENSE
from ..hub.weights import check_state_dict, expected_tensors
from . import minkowski, mmdet3d, openpcdet, original, torchsparse, votenet
from .target import Weights, input_conventions

TARGETS = {
    "original": original.TARGET,
    "votenet": votenet.TARGET,
    "mmdet3d": mmdet3d.TARGET,
    "openpcdet": openpcdet.TARGET,
    "minkowski": minkowski.TARGET,
    "torchsparse": torchsparse.TARGET,
}

_ZIP_FORMAT_NOTE = "The file needs torch 1.6 or later. For an older torch, export with --legacy-format."
_LEGACY_FORMAT_NOTE = (
    "The file is in the format of torch before 1.6. For a recent torch, omit --legacy-format."
)
# A pickled dict whose first key is the library's name.
_EXPORT_PICKLE_PREFIX = b"\x80\x02}q\x00(X" + len(LIBRARY_NAME).to_bytes(4, "little") + LIBRARY_NAME.encode()


def export_weights(
    config: EncoderConfig,
    state_dict: Weights,
    to: str,
    path: StrPath,
    *,
    overwrite: bool = False,
    legacy_format: bool = False,
) -> str:
    """Writes a network's weights for the framework `to`, and returns the instructions for using them there.

    An earlier export at `path` is replaced; any other file only with `overwrite`.
    `legacy_format` writes the format of torch before 1.6, which the latest `torch.load` refuses by default.
    """
    if to not in TARGETS:
        raise ExportError(f"unknown target {to!r}; the targets are {', '.join(TARGETS)}")
    target = TARGETS[to]
    if config.architecture not in target.architectures:
        others = [name for name, other in TARGETS.items() if config.architecture in other.architectures]
        raise ExportError(
            f"{config.architecture} cannot be exported faithfully to {to}: {target.refusal}. "
            f"It exports to {', '.join(others)}"
        )
    path = Path(path).expanduser()
    _check_output(path, overwrite)
    expected = expected_tensors(config)
    check_state_dict(expected, state_dict, "the model")
    weights = {
        key: state_dict[key].detach().to("cpu", like.dtype, copy=True).contiguous()
        for key, like in expected.items()
    }
    checkpoint, instructions = target.convert(config, weights)
    # Given a path, torch would name the archive's directory after the temporary file.
    with atomic_path(path) as partial, partial.open("wb") as file:
        contents = {LIBRARY_NAME: dump_config(config), **checkpoint}
        torch.save(contents, file, _use_new_zipfile_serialization=not legacy_format)
    terms = ""
    if config.license == AUTHORS_LICENSE:
        terms = (
            f"\n\nThe weights stay under CC BY-NC 4.0: non-commercial use, with credit to {AUTHORS_CREDIT}."
        )
    format_note = _LEGACY_FORMAT_NOTE if legacy_format else _ZIP_FORMAT_NOTE
    return f"{instructions}\n\n{input_conventions(config)}\n\n{format_note}{terms}"


def _check_output(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise ExportError(f"{path} is a folder; name the file to write")
    if path.suffix == ".safetensors":
        raise ExportError(f"an export is a PyTorch checkpoint, so name it {path.stem}.pth, not {path.name}")
    if path.exists() and not overwrite and not _is_empty_or_export(path):
        raise ExportError(f"{path} exists and is not an earlier export; pass --overwrite to replace it")


def _is_empty_or_export(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(256)
    is_zip = header.startswith(ZIP_SIGNATURE) and b"archive/data.pkl" in header
    return not header or ((is_zip or header.startswith(b"\x80")) and _EXPORT_PICKLE_PREFIX in header)
