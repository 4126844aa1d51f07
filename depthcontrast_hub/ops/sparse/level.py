"""The occupied voxels at one resolution, and the maps that convolutions on them need."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from . import backend
from .kernel_map import KernelMap, Table
from .keys import AXIS_BITS, BIAS, Triple, distinct, step, unpack

_CELL_FIELDS = (1 << 3 * AXIS_BITS) - 1


class Level:
    """Voxels in key order, which is also the order of their feature rows.

    Attributes:
        keys: (V,) sorted and distinct.
        scans: the number of scans in the batch.
        grid: the cells along (x, y, z), counted from 0, or None for no bounds.
    """

    def __init__(self, keys: Tensor, scans: int, grid: Triple | None = None) -> None:
        self.keys = keys
        self.scans = scans
        self.grid = grid

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def coords(self) -> Tensor:
        """(V, 4) int32 rows (batch, x, y, z)."""
        return unpack(self.keys)

    @cached_property
    def starts(self) -> Tensor:
        """(scans + 1,): scan b is rows `starts[b]:starts[b + 1]`."""
        scans = torch.arange(self.scans + 1, device=self.keys.device)
        return torch.searchsorted(self.keys >> 3 * AXIS_BITS, scans)

    @cached_property
    def neighbours(self) -> KernelMap:
        """The map of a 3x3x3 submanifold convolution."""
        corners = self.keys - step(1, 1, 1)
        return KernelMap.symmetric(backend.select(self.keys).window_rows(corners, self.keys, 3))

    @cached_property
    def identity(self) -> KernelMap:
        """The map of a 1x1x1 convolution."""
        return KernelMap.symmetric(torch.arange(len(self), dtype=torch.int32, device=self.keys.device)[None])

    def downsample(self, size: int, padding: Triple = (0, 0, 0)) -> tuple[Level, KernelMap]:
        """The next level under a stride-2 window of 2 or 3 cells, and the map from this level to it.

        Coarse voxel `o` reads the cells from `2 * o - padding`, and exists if one of them is occupied.
        """
        grid = None
        if self.grid is not None:
            x, y, z = ((n + 2 * p - size) // 2 + 1 for n, p in zip(self.grid, padding, strict=True))
            grid = (x, y, z)
        operations = backend.select(self.keys)
        coarse = Level(distinct(operations.parent_keys(self.keys, size, padding, grid)), self.scans, grid)
        # Doubling a key's three cell fields doubles their biases too.
        corners = coarse.keys + (coarse.keys & _CELL_FIELDS).sub_(step(BIAS, BIAS, BIAS) + step(*padding))
        rows = operations.window_rows(corners, self.keys, size)
        return coarse, KernelMap(Table(rows), Table(operations.transpose_rows(rows, len(self))))
