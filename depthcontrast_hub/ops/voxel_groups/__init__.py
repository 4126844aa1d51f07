"""Groups points by the voxel that they lie in."""

from __future__ import annotations

from importlib import import_module
from typing import NamedTuple

from torch import Tensor


class Grid(NamedTuple):
    """Voxels of a `size` between `low` and `high`, each in metres along (x, y, z).

    Rounding decides the voxel of a point on an edge, so each original loader's arithmetic is kept. With
    `cells`, the count along each axis, a cell is `(xyz - low) / size` in float32. Without, it is
    `xyz * (1 / size)` in float64.
    """

    size: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    cells: tuple[int, ...] | None


class Groups(NamedTuple):
    """V voxels, in key order, and their N points.

    Attributes:
        coords: (V, 4) int32 rows (batch, x, y, z).
        leaders: (k, V) the first k points of each voxel, or -1 where it has fewer.
        rows: (N,) each point's voxel, or -1 if it is not finite or lies outside the grid.
    """

    coords: Tensor
    leaders: Tensor
    rows: Tensor


def group_points(xyz: Tensor, scan: Tensor, grid: Grid, k: int) -> Groups:
    """Groups points `xyz` (N, 3), each of which has an index `scan` (N,) in the batch."""
    return import_module(f"{__name__}.{'cpu' if xyz.is_cpu else 'plain'}").group_points(xyz, scan, grid, k)
