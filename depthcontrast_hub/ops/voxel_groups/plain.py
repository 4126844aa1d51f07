"""The definition, in torch alone, by sorting. It serves GPUs."""

import math

import torch
from torch import Tensor

from ..sparse.keys import check_range, pack, unpack
from . import Grid, Groups


def group_points(xyz: Tensor, scan: Tensor, grid: Grid, k: int) -> Groups:
    cells, inside = _cells(xyz, grid)
    points = inside.nonzero()[:, 0]
    coords = torch.cat([scan.long()[:, None], cells.long()], 1)[points]
    if len(coords):
        check_range(*torch.stack(coords.aminmax(dim=0)).tolist())
    keys, order = pack(coords).sort(stable=True)
    points = points[order]
    keys, voxel, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    places = torch.arange(k, device=xyz.device)[:, None]
    leaders = points[counts.cumsum(0) - counts + places.minimum(counts - 1)].masked_fill_(
        places >= counts, -1
    )
    rows = torch.full_like(inside, -1, dtype=torch.int64).scatter_(0, points, voxel)
    return Groups(unpack(keys), leaders, rows)


def _cells(xyz: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Each point's (N, 3) cell, and (N,) whether it counts."""
    if grid.cells:
        xyz = xyz.float()
        low, size, counts = xyz.new_tensor([grid.low, grid.size, grid.cells])
        cells = ((xyz - low) / size).floor_()
        inside = (cells >= 0) & (cells < counts)
    else:
        xyz = xyz.double()
        low, high, per_metre = xyz.new_tensor([grid.low, grid.high, [1 / size for size in grid.size]])
        cells = (xyz * per_metre).floor_()
        inside = (xyz >= low) & (xyz < high) & (xyz > -math.inf)
    return cells.clamp_(-(2**62), 2**62), inside.all(1)
