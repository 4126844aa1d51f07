"""Gives the features of a voxel network their positions, and the caller's row order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..ops.sparse.level import Level
from ..structures import EncoderOutput, Stage


def voxel_output(
    pooled: Tensor,
    features: Mapping[str, Tensor],
    levels: Sequence[Level],
    rank: Tensor | None,
    voxel_size: Sequence[float],
    first_centres: Sequence[Sequence[float]],
) -> EncoderOutput:
    """Assembles the result of a forward pass.

    Args:
        features: (V, C) in key order by stage, the last stage last. A name ends in the number of its level.
        rank: the sorted row of each input row, or None if they are the same.
        first_centres: for each level, the position in metres of the centre of cell (0, 0, 0).
    """
    size, *centres = torch.tensor([voxel_size, *first_centres], dtype=torch.float32).to(
        pooled.device, non_blocking=pooled.is_cuda
    )

    def restore(rows: Tensor, depth: int) -> Tensor:
        return rows if depth or rank is None else rows.index_select(0, rank)

    coords = [restore(level.coords.to(pooled.device), depth) for depth, level in enumerate(levels)]
    xyz = [
        centres[depth].addcmul(cells[:, 1:].float(), size, value=2**depth)
        for depth, cells in enumerate(coords)
    ]
    stages = {}
    for name, rows in features.items():
        depth = int(name[-1])
        stages[name] = last = Stage(xyz[depth], restore(rows, depth), coords[depth])
    return EncoderOutput(pooled, last.features, last.xyz, stages)
