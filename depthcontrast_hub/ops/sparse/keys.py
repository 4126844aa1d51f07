"""One int64 per voxel, whose order is that of (batch, z, y, x). Moving a voxel adds a constant to its key."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError

AXIS_BITS = 16
BIAS = 1 << (AXIS_BITS - 1)
# Keeps a window around any voxel inside its own field of the key.
MAX_COORDINATE = BIAS - 2
MAX_SCANS = BIAS

Triple = tuple[int, int, int]


def step(x: int, y: int, z: int) -> int:
    """What a move by (x, y, z) adds to a key."""
    return x + (y << AXIS_BITS) + (z << 2 * AXIS_BITS)


def pack(coords: Tensor) -> Tensor:
    """(V, 4) rows (batch, x, y, z) to (V,) keys."""
    scan, x, y, z = coords.long().unbind(1)
    moved = x.add(y, alpha=step(0, 1, 0)).add_(z, alpha=step(0, 0, 1)).add_(scan, alpha=1 << 3 * AXIS_BITS)
    return moved.add_(step(BIAS, BIAS, BIAS))


def unpack(keys: Tensor) -> Tensor:
    """(V,) keys to (V, 4) int32 rows (batch, x, y, z)."""
    coords = keys.contiguous().view(torch.uint16).view(-1, 4).int().roll(1, 1)
    coords[:, 1:] -= BIAS
    return coords


def check_range(lowest: list[int], highest: list[int]) -> None:
    """Refuses rows (batch, x, y, z) whose column-wise extremes do not fit a key."""
    if lowest[0] < 0 or highest[0] >= MAX_SCANS:
        raise InputError(f"batch indices must lie in 0..{MAX_SCANS - 1}, not {lowest[0]}..{highest[0]}")
    if min(lowest[1:]) < -MAX_COORDINATE or max(highest[1:]) > MAX_COORDINATE:
        raise InputError(
            f"voxel coordinates must lie within {MAX_COORDINATE} cells of the origin, but span "
            f"{tuple(lowest[1:])} to {tuple(highest[1:])}; recentre the scan, and check that it is in metres"
        )


def distinct(keys: Tensor) -> Tensor:
    """The distinct non-negative keys of a tensor of any shape, sorted."""
    keys = keys.flatten()
    # numpy's vectorised sort is many times faster than torch's.
    ordered = torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values
    ordered = ordered.clamp_(min=-1)
    return ordered[ordered != torch.cat([ordered.new_full((1,), -1), ordered])[:-1]]
