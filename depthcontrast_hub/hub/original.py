"""Reads training checkpoints of the original DepthContrast code, without running code from them."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..config import EncoderConfig, PointRange, architecture_config
from ..errors import ModelError
from .checkpoint_file import load_checkpoint
from .config_file import LIBRARY_NAME, config_from, parse_document, validate_config
from .folder import Model
from .original_layout import from_original
from .weights import StateDict, widen

_TRUNK_KEY = re.compile(r"(?:module\.)?trunk\.(\d+)\.(.+)")
_SMALL_UNET_LIMIT = 10_000_000


def read_original(
    path: Path,
    source: str,
    *,
    lidar_input: str | None = None,
    point_range: PointRange | None = None,
) -> dict[str, Model]:
    """The trained encoders of a checkpoint, by branch. `source` names it in errors and provenance."""
    checkpoint = load_checkpoint(path, source)
    trunks = _split_trunks(checkpoint, source, path.stat().st_size)
    with path.open("rb") as file:
        provenance = {"source": source, "source_sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    models: dict[str, Model] = {}
    # Each odd trunk is the momentum copy of the one before it.
    for number in sorted(number for number in trunks if number % 2 == 0):
        trunk, where = widen(trunks[number]), f"{source} (trunk {number})"
        if LIBRARY_NAME in checkpoint:  # Exported by this library, with its preprocessing and licence.
            config = config_from(parse_document(str(checkpoint[LIBRARY_NAME]), source), source)
        else:
            config = _original_config(_recognise(trunk, where), lidar_input, point_range, where)
            config = dataclasses.replace(config, provenance=provenance)
        if config.branch in models:
            raise ModelError(f"{source} holds more than one trained {config.branch} encoder")
        models[config.branch] = config, from_original(config, trunk, where)
        if odd := [key for key in trunks.get(number + 1, trunk).keys() ^ trunk.keys() if key[:5] != "head."]:
            raise ModelError(f"{where} and its momentum copy differ in their keys, such as {min(odd)}")
    if not models:
        raise ModelError(f"{source} holds no trained encoder: trunks 0 and 2 are both missing")
    return models


def _split_trunks(checkpoint: Any, source: str, file_size: int) -> dict[int, StateDict]:
    weights = checkpoint.get("model") if isinstance(checkpoint, dict) else None
    if not isinstance(weights, dict):
        raise ModelError(f'{source} is not a DepthContrast checkpoint: it has no "model" entry of tensors')
    trunks: dict[int, StateDict] = defaultdict(dict)
    for key, value in weights.items():
        match = _TRUNK_KEY.fullmatch(str(key))
        if not match:
            raise ModelError(
                f"{source} has the unexpected key {key!r}; "
                "those of a DepthContrast checkpoint begin with module.trunk.N. or trunk.N."
            )
        if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
            raise ModelError(f"{source}: {key} is not a dense tensor")
        if value.numel() > file_size:  # Zero strides let a few bytes declare a tensor of any size.
            raise ModelError(f"{source}: {key} claims {value.numel():,} elements in {file_size:,} bytes")
        if match[2] in (trunk := trunks[int(match[1])]):
            raise ModelError(f"{source} holds {key} twice, with and without module.")
        trunk[match[2]] = value.detach()
    return dict(trunks)


def _recognise(trunk: StateDict, source: str) -> str:
    """The architecture that most of the tensors point to, so that one bad tensor is reported as such."""
    marks = {
        "pointnet2": r"(sa|fp)\d\.",
        "pointnet2_msg": r"(SA|FP)_modules\.",
        "sparse_unet": r"block\d\.|bn(tr)?\d\.",
        "lidar_unet": r"conv_up_|inv_conv|conv_input",
    }
    votes = {name: sum(bool(re.match(mark, key)) for key in trunk) for name, mark in marks.items()}
    family = max(votes, key=votes.__getitem__)
    if not votes[family]:
        raise ModelError(f"{source} holds none of the known architectures; its first key is {min(trunk)}")
    if family == "sparse_unet" and sum(value.numel() for value in trunk.values()) < _SMALL_UNET_LIMIT:
        return "sparse_unet_small"
    if family != "pointnet2":
        return family
    widths = [len(value) for key, value in trunk.items() if re.match(r"sa1\..*layer[01]", key) and value.ndim]
    width = statistics.mode(widths or [64]) / 64
    if width not in (1, 2, 3, 4):
        raise ModelError(f"{source} is a PointNet++ of width {width:g}x; only 1x to 4x are known")
    return f"pointnet2_{width:g}x"


def _original_config(
    architecture: str, lidar_input: Any, point_range: PointRange | None, source: str
) -> EncoderConfig:
    # These networks were trained with colour, and mid-grey is their neutral input.
    config = dataclasses.replace(architecture_config(architecture), missing_colour=0.5)
    if architecture == "lidar_unet":
        if lidar_input is None or point_range is None:
            raise ModelError(
                f"{source} is a lidar_unet, and does not record how it was fed. Pass lidar_input "
                '("xyz" if it was trained with the released loader, else "xyzi") and '
                "point_range=(x0, y0, z0, x1, y1, z1): that loader used (0, -75, -3, 75, 75, 3), "
                "and later (0, -40, -3, 70.4, 40, 1)"
            )
        config = dataclasses.replace(config, lidar_input=lidar_input, point_range=point_range)
        validate_config(config, source)
    return config
