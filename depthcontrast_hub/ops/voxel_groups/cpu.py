"""Finds the distinct voxels with a hash table, so that only they are sorted, and not every point."""

import numpy as np
import torch
from torch import Tensor

from ..cpu_runtime import kernel
from ..sparse.keys import AXIS_BITS, BIAS, MAX_COORDINATE, MAX_SCANS
from . import Grid, Groups, plain

_OUTSIDE = -1
_UNFIT = -2


def group_points(xyz: Tensor, scan: Tensor, grid: Grid, k: int) -> Groups:
    flat = (xyz if xyz.dtype == torch.float64 else xyz.float()).numpy(force=True).ravel()
    limits = np.array([grid.size, grid.low, grid.cells or grid.high], np.float64)
    rows = _keys(flat, scan.long().numpy().ravel(), limits, grid.cells is not None)
    if rows.min(initial=0) == _UNFIT:
        return plain.group_points(xyz, scan, grid, k)  # It names the cause.
    keys = _number(rows)
    coords, leaders = _renumber(rows, keys, keys.argsort(), k)
    return Groups(torch.from_numpy(coords), torch.from_numpy(leaders), torch.from_numpy(rows))


@kernel
def _keys(xyz: np.ndarray, scan: np.ndarray, limits: np.ndarray, has_cells: bool) -> np.ndarray:
    """(N,) each point's key. `xyz` is flat, and the axes take turns, so that the loops vectorise."""
    keys = np.empty(len(scan), np.int64)
    for point in range(len(keys)):
        keys[point] = scan[point] << 3 * AXIS_BITS if 0 <= scan[point] < MAX_SCANS else _UNFIT
    for axis in range(3):
        size, low, high = limits[:, axis]
        values = xyz[axis:]
        for point in range(len(keys)):
            value, key = values[3 * point], keys[point]
            if has_cells:
                cell = np.float64(np.floor((np.float32(value) - np.float32(low)) / np.float32(size)))
                inside = (cell >= 0) & (cell < high)
            else:
                cell = np.floor(value * (1 / size))
                inside = (value >= low) & (value < high) & (value > -np.inf)
            fits = (abs(cell) <= MAX_COORDINATE) & (key >= 0)
            moved = key | np.int64(np.int32(cell if fits else 0) + BIAS) << axis * AXIS_BITS
            keys[point] = (moved if fits else _UNFIT) if inside & (key != _OUTSIDE) else _OUTSIDE
    return keys


@kernel
def _number(rows: np.ndarray) -> np.ndarray:
    """Replaces each point's key with its place among the distinct keys, which it returns."""
    bits = 1
    while 1 << bits < 2 * len(rows):
        bits += 1
    table, keys, count = np.zeros(1 << bits, np.uint32), np.empty(len(rows) + 1, np.int64), 0
    for point, key in enumerate(rows):
        if key < 0:
            continue
        # Place 0 is what an empty slot holds. With the key in it, one comparison ends the search either way.
        keys[0] = key
        slot = np.uint64(key ^ key >> 29) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
        while keys[table[slot]] != key:
            slot = slot + np.uint64(1) & np.uint64(len(table) - 1)
        found = table[slot]
        count += found == 0
        place = found if found else np.uint32(count)
        table[slot], keys[place], rows[point] = place, key, place - 1
    return keys[1 : count + 1]


@kernel
def _renumber(rows: np.ndarray, keys: np.ndarray, order: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Moves `rows` to the keys' sorted `order`, and returns the voxels' coordinates and leaders."""
    coords, ranks = np.empty((len(keys), 4), np.int32), np.empty(len(keys), np.uint32)
    for rank, place in enumerate(order):
        ranks[place] = rank
        coords[rank, 0] = keys[place] >> 3 * AXIS_BITS
        for axis in range(3):
            coords[rank, 1 + axis] = (keys[place] >> axis * AXIS_BITS & (1 << AXIS_BITS) - 1) - BIAS
    leaders = np.empty((k, len(keys)), np.int64)
    leaders.fill(-1)
    # Backwards, so that each point goes to the front.
    for point in range(len(rows) - 1, -1, -1):
        if rows[point] >= 0:
            voxel = rows[point] = ranks[rows[point]]
            for place in range(k - 1, 0, -1):
                leaders[place, voxel] = leaders[place - 1, voxel]
            leaders[0, voxel] = point
    return coords, leaders
