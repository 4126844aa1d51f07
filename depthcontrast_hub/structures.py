"""What a network takes and returns."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor


class VoxelBatch(NamedTuple):
    """Occupied voxels of one or more scans.

    Attributes:
        coords: (V, 4) distinct integer rows (batch, x, y, z), in any order.
        features: (V, C).
    """

    coords: Tensor
    features: Tensor

    def to(self, device: torch.device | str) -> VoxelBatch:
        return VoxelBatch(self.coords.to(device), self.features.to(device))


class Stage(NamedTuple):
    """One stage's features, and the float32 positions in metres that they describe.

    Attributes:
        xyz: (B, M, 3) points, or (V, 3) voxel centres.
        features: (B, M, C), or (V, C).
        coords: None for points, or (V, 4) integer rows (batch, x, y, z) in this stage's own cells.
    """

    xyz: Tensor
    features: Tensor
    coords: Tensor | None = None


class EncoderOutput(NamedTuple):
    """The result of a forward pass.

    Attributes:
        pooled: (B, P), the vector that the paper feeds to its projection head.
        features: the last stage's, (B, M, C), or (V, C) in the order of the input voxels.
        xyz: the last stage's, (B, M, 3) or (V, 3).
        stages: every stage by name, in the order computed.
    """

    pooled: Tensor
    features: Tensor
    xyz: Tensor
    stages: dict[str, Stage]
