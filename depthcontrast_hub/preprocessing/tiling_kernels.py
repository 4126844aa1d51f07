"""Finds the grid cells that tiles are made of. Importing this module imports numba."""

from functools import partial

import numpy as np

from ..ops.cpu_runtime import kernel, parallel_for
from .kernels import POINTS_PER_THREAD


@kernel(inline="always")
def _cell_key(xyz: np.ndarray, row: int, corner: np.ndarray, spacing: float) -> np.int64:
    """Keys run through space in order, so a tile's rows of the output lie close together in memory."""
    key = np.int64(0)
    for axis in range(3):
        key = key * 2_097_169 + np.int64((xyz[row, axis] - corner[axis]) / spacing)
    return key


@kernel
def cell_keys(xyz: np.ndarray, rows: np.ndarray, corner: np.ndarray, spacing: float) -> np.ndarray:
    """(R,) int64: the grid cell that each of `xyz[rows]` lies in."""
    keys = np.empty(len(rows), np.int64)
    for place, row in enumerate(rows):
        keys[place] = _cell_key(xyz, row, corner, spacing)
    return keys


def find_cells(
    xyz: np.ndarray, rows: np.ndarray, corner: np.ndarray, spacing: float, keys: np.ndarray
) -> np.ndarray:
    """(R,) uint32: the place of each point's cell among the (M,) sorted `keys`."""
    cells = np.empty(len(rows), np.uint32)
    parallel_for(partial(_find_cells, xyz, rows, corner, spacing, keys, cells), len(rows), POINTS_PER_THREAD)
    return cells


@kernel
def _find_cells(
    xyz: np.ndarray,
    rows: np.ndarray,
    corner: np.ndarray,
    spacing: float,
    keys: np.ndarray,
    cells: np.ndarray,
    start: int,
    stop: int,
) -> None:
    cell = 0
    for place in range(start, stop):
        key = _cell_key(xyz, rows[place], corner, spacing)
        if key != keys[cell]:
            cell, span = 0, len(keys)
            while span > 1:
                half = span >> 1
                cell += half * (keys[cell + half] <= key)
                span -= half
        cells[place] = cell


@kernel
def add_offsets(
    xyz: np.ndarray, rows: np.ndarray, corner: np.ndarray, cells: np.ndarray, sums: np.ndarray
) -> None:
    """Adds each point's offset from `corner` to its cell's row of the (M, 3) `sums`."""
    for place, row in enumerate(rows):
        for axis in range(3):
            sums[cells[place], axis] += xyz[row, axis] - corner[axis]
