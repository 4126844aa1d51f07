"""Checks a voxel batch, and puts it in the order that the sparse operations work in."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..ops.sparse.keys import Triple, check_range, pack
from ..ops.sparse.level import Level
from ..torchsparse_interop import from_sparse_tensor


class SortedVoxels(NamedTuple):
    """A batch in key order.

    Attributes:
        features: (V, C).
        rank: (V,) the sorted row of each of the caller's rows, or None if they came sorted.
    """

    level: Level
    features: Tensor
    rank: Tensor | None


def sort_voxels(batch: Any, stem: Tensor, grid: Triple | None = None) -> SortedVoxels:
    """Sorts a `VoxelBatch` or a torchsparse `SparseTensor` for the (K, Cin, Cout) first kernel `stem`."""
    coords, features = _tensors(batch, stem)
    coords = coords.to(stem.device if stem.is_cuda else "cpu", torch.int64)
    keys = pack(coords)
    in_order = (keys[1:] > keys[:-1]).all()
    # One transfer, since each waits for the GPU.
    *extremes, is_sorted = torch.cat([*coords.aminmax(dim=0), in_order[None]]).tolist()
    lowest, highest = extremes[:4], extremes[4:]
    check_range(lowest, highest)
    if grid is not None and (min(lowest) < 0 or any(c >= n for c, n in zip(highest[1:], grid, strict=True))):
        raise InputError(
            f"voxel coordinates span {tuple(lowest[1:])} to {tuple(highest[1:])}, outside the grid of {grid} "
            "cells; the columns are (batch, x, y, z), counted from the corner of point_range"
        )
    rank = None
    if not is_sorted:
        keys, order = keys.sort()
        repeats = (keys[1:] == keys[:-1]).nonzero()
        if len(repeats):
            voxel = tuple(coords[order[repeats[0, 0]]].tolist())
            raise InputError(f"voxel (batch, x, y, z) = {voxel} occurs more than once in coords")
        rank = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
        features, rank = features.index_select(0, order.to(stem.device)), rank.to(stem.device)
    level = Level(keys, highest[0] + 1, grid)
    if level.scans > 1 and len(empty := (level.starts.diff() == 0).nonzero()):
        raise InputError(f"scan {int(empty[0])} of the batch has no voxels")
    return SortedVoxels(level, features, rank)


def _tensors(batch: Any, stem: Tensor) -> tuple[Tensor, Tensor]:
    if hasattr(batch, "feats") and hasattr(batch, "coords"):
        batch = from_sparse_tensor(batch)
    coords, features = getattr(batch, "coords", None), getattr(batch, "features", None)
    if not (isinstance(coords, Tensor) and isinstance(features, Tensor)):
        raise InputError(
            f"a voxel network takes a VoxelBatch(coords, features) of tensors, not {type(batch).__name__}; "
            "encoder.preprocess(clouds) makes one"
        )
    if coords.ndim != 2 or coords.shape[1] != 4 or coords.is_floating_point() or coords.dtype == torch.bool:
        raise InputError(
            f"coords must be (V, 4) integers (batch, x, y, z), not {tuple(coords.shape)} {coords.dtype}"
        )
    if features.shape != (len(coords), stem.shape[1]) or not features.is_floating_point():
        raise InputError(
            f"features must be ({len(coords)}, {stem.shape[1]}) floats, a row per voxel and a column per "
            f"input channel, not {tuple(features.shape)} {features.dtype}"
        )
    if len(coords) == 0:
        raise InputError("the batch has no voxels")
    if features.device != stem.device:
        raise InputError(f"the batch is on {features.device} but the network is on {stem.device}")
    return coords, features
