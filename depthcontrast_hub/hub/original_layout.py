"""The two-way map between this library's tensors and those of one trunk of an original checkpoint."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..config import EncoderConfig
from .weights import StateDict, check_state_dict, expected_tensors

LIDAR_STEM = "conv_input.0.weight"
_POINT_KEY = re.compile(r"(sa|fp)(\d)\.(?:mlps\.(\d)|mlp)\.(\d)\.(linear|norm)\.(\w+)")
_MINKOWSKI_KERNEL = re.compile(r"(conv\w+|block\d\.\d+\.(conv\d|downsample\.0))\.weight")
_HYBRID_KERNEL = re.compile(r"block\d\.\d+\.conv\d\.weight")


def _hybrid_order() -> list[int]:
    """For each slot of MinkowskiEngine 0.4's HYBRID region, the slot of the same offset with x fastest."""
    slots = [13]
    for stride in (1, 3, 9):
        slots += [slot + step for slot in slots for step in (-stride, stride)]
    return slots


_TO_HYBRID = _hybrid_order()
_FROM_HYBRID = [_TO_HYBRID.index(slot) for slot in range(27)]


class PointKey(NamedTuple):
    """The parts of a key such as `sa1.mlps.0.2.norm.bias`. `stage` counts from 1, the others from 0."""

    is_decoder: bool
    stage: int
    scale: int
    layer: int
    is_norm: bool
    leaf: str


def parse_point_key(key: str) -> PointKey:
    match = _POINT_KEY.fullmatch(key)
    assert match, key
    kind, stage, scale, layer, part, leaf = match.groups()
    return PointKey(kind == "fp", int(stage), int(scale or 0), int(layer), part == "norm", leaf)


def original_key(config: EncoderConfig, key: str) -> str:
    """The original name of one of the network's tensors."""
    if config.architecture == "lidar_unet":
        return key
    if config.branch == "voxel":
        module, _, leaf = key.rpartition(".")
        return f"{module}.kernel" if _MINKOWSKI_KERNEL.fullmatch(key) else f"{module}.bn.{leaf}"
    is_decoder, stage, scale, layer, is_norm, leaf = parse_point_key(key)
    if config.is_lidar:
        block = f"FP_modules.{4 - stage}.mlp" if is_decoder else f"SA_modules.{stage - 1}.mlps.{scale}"
        return f"{block}.{3 * layer + is_norm}.{leaf}"
    block = f"fp{stage}.mlp" if is_decoder else f"sa{stage}.mlp_module"
    return f"{block}.layer{layer}.{'bn.bn' if is_norm else 'conv'}.{leaf}"


def to_original(config: EncoderConfig, state_dict: Mapping[str, Tensor], *, hybrid: bool = True) -> StateDict:
    """One trunk, without its projection head. Without `hybrid`, all sparse kernels keep x running fastest."""
    trunk = {}
    for key, value in state_dict.items():
        if hybrid and _HYBRID_KERNEL.fullmatch(key):
            value = value[_TO_HYBRID]
        if key == LIDAR_STEM and config.lidar_input == "xyz":
            value = torch.cat([value.flatten(), torch.zeros_like(value[:, 0]).flatten()]).view(27, 4, -1)
        trunk[original_key(config, key)] = value.reshape(_original_shape(config, value.shape))
    return trunk


def from_original(config: EncoderConfig, trunk: Mapping[str, Tensor], source: object) -> StateDict:
    """The network's state dict. The head is dropped; any other difference is an error."""
    expected = expected_tensors(config)
    found = {key: value for key, value in trunk.items() if not key.startswith("head.")}
    if config.architecture == "lidar_unet":
        found = _as_spconv_1_reads(found, config.lidar_input)
    layout = {
        original_key(config, key): like.reshape(_original_shape(config, like.shape))
        for key, like in expected.items()
    }
    check_state_dict(layout, found, source)
    state_dict = {}
    for key, like in expected.items():
        value = found[original_key(config, key)].reshape(like.shape).to(like.dtype)
        state_dict[key] = value[_FROM_HYBRID] if _HYBRID_KERNEL.fullmatch(key) else value
    return state_dict


def _original_shape(config: EncoderConfig, shape: torch.Size) -> tuple[int, ...]:
    if len(shape) == 2:  # A linear layer was a 1x1 Conv2d.
        return (*shape, 1, 1)
    if len(shape) == 3 and config.is_lidar:  # spconv 1: (kz, ky, kx, Cin, Cout).
        return (3, 3, 3, *shape[1:])
    if len(shape) == 3 and shape[0] == 1:  # MinkowskiEngine keeps a 1x1 kernel as a matrix.
        return tuple(shape[1:])
    return tuple(shape)


def _as_spconv_1_reads(trunk: StateDict, lidar_input: str) -> StateDict:
    """The kernels in spconv 1's layout, and the stem as it was really used."""
    trunk = {
        # spconv 2 stores (Cout, kz, ky, kx, Cin), and no layer has three outputs.
        key: value.permute(1, 2, 3, 4, 0) if value.ndim == 5 and len(value) != 3 else value
        for key, value in trunk.items()
    }
    stem = trunk.get(LIDAR_STEM)
    if lidar_input == "xyz" and stem is not None and stem.shape == (3, 3, 3, 4, 16):
        # Fed three channels, spconv 1 reads the head of the buffer. The tail may hold anything, even NaN.
        trunk[LIDAR_STEM] = stem.flatten()[: 27 * 3 * 16].view(3, 3, 3, 3, 16)
    return trunk
