"""Hashes points by position, and finds the lowest hashes. Importing this module imports numba."""

from functools import partial

import numpy as np

from ..ops.cpu_runtime import kernel, parallel_for
from .kernels import POINTS_PER_THREAD

HIGHEST_KEY = np.uint64(2**64 - 1)
_BLOCK = 256


def hash_cells(
    xyz: np.ndarray, rows: np.ndarray, origin: np.ndarray, cell: float, limit: np.uint64 = HIGHEST_KEY
) -> tuple[np.ndarray, np.ndarray]:
    """Hashes the grid cell that each of `xyz[rows]` lies in, to an evenly spread uint64 key.

    Returns:
        The rows whose keys are at most `limit`, in no fixed order, and those keys.
    """
    work, parts = partial(_hash_cells, xyz, origin, 1 / cell, limit), []
    parallel_for(lambda start, stop: parts.append(work(rows[start:stop])), len(rows), POINTS_PER_THREAD)
    kept, keys = zip(*parts, strict=True)
    return np.concatenate(kept), np.concatenate(keys)


@kernel(inline="always")
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return (value ^ (value >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@kernel
def _hash_cells(
    xyz: np.ndarray, origin: np.ndarray, per_metre: float, limit: np.uint64, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    kept, keys, count = np.empty_like(rows), np.empty(len(rows), np.uint64), np.uint64(0)
    # Gathered first, so that the hashing is a loop that vectorises.
    block, hashes = np.empty((3, _BLOCK), xyz.dtype), np.empty(_BLOCK, np.uint64)
    for first in range(0, len(rows), _BLOCK):
        own = rows[first : first + _BLOCK]
        for place in range(len(own)):
            row = np.uint64(own[place])
            block[0, place], block[1, place], block[2, place] = xyz[row, 0], xyz[row, 1], xyz[row, 2]
        x0, y0, z0 = origin[0], origin[1], origin[2]
        for place in range(len(own)):
            key = np.uint64(0x2545F4914F6CDD1D)
            for offset in (block[0, place] - x0, block[1, place] - y0, block[2, place] - z0):
                key = _mix(key + np.uint64(np.int64(np.floor(offset * per_metre))))
            hashes[place] = key
        for place in range(len(own)):
            kept[count], keys[count] = own[place], hashes[place]
            count += np.uint64(hashes[place] <= limit)
    return kept[:count], keys[:count]


@kernel
def least_of_each_key(
    xyz: np.ndarray, channels: np.ndarray, rows: np.ndarray, keys: np.ndarray, limit: np.uint64
) -> tuple[np.ndarray, np.ndarray]:
    """One row for each distinct key, the least by position and then by channels, and those keys, sorted."""
    rows, keys = _sort_roughly(rows, keys, limit)
    count = 0
    for source in range(len(rows)):
        row, key, place = rows[source], keys[source], count
        while place and keys[place - 1] > key:
            place -= 1
        if not place or keys[place - 1] != key:
            for later in range(count, place, -1):
                rows[later], keys[later] = rows[later - 1], keys[later - 1]
            rows[place], keys[place] = row, key
            count += 1
        elif 2 * _compare(xyz, row, rows[place - 1]) + _compare(channels, row, rows[place - 1]) < 0:
            rows[place - 1] = row
    return rows[:count], keys[:count]


@kernel
def _sort_roughly(rows: np.ndarray, keys: np.ndarray, limit: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort by the keys' leading bits. Evenly spread up to `limit`, few keys share those."""
    shift = np.uint64(1)
    while limit >> shift > np.uint64(4 * len(keys) + 1):
        shift += np.uint64(1)
    ends = np.zeros(np.int64(limit >> shift) + 1, np.uint32)
    for key in keys:
        ends[key >> shift] += 1
    total = 0
    for bucket in range(len(ends)):
        total += ends[bucket]
        ends[bucket] = total
    sorted_rows, sorted_keys = np.empty_like(rows), np.empty_like(keys)
    for source, key in enumerate(keys):
        ends[key >> shift] -= 1
        sorted_rows[ends[key >> shift]], sorted_keys[ends[key >> shift]] = rows[source], key
    return sorted_rows, sorted_keys


@kernel(inline="always")
def _compare(values: np.ndarray, first: int, second: int) -> int:
    for column in range(values.shape[1]):
        if values[first, column] != values[second, column]:
            return -1 if values[first, column] < values[second, column] else 1
    return 0
