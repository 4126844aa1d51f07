"""Chooses and shuffles the points that a network sees.

The order comes from a hash of each point's position, so it needs no random state and does not depend on
the order of the input.
"""

from __future__ import annotations

import numpy as np

from .scan import CHUNK, Scan

FINEST_CELL = 0.001
# No multiple of a decimal or binary step is this far from another, so points that were rounded to
# millimetres never lie on the edge of a cell or a voxel, where rounding errors would decide their side.
OFF_GRID = 0.001 / 3

_FAR = 40.0
_ODD = np.uint64(0xD6E8FEB86659FD93)


def centred(scan: Scan, rows: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """(R, 3) float32 positions relative to `origin`."""
    from . import kernels

    # Far origins leave errors of nanometres, which would break ties between equal distances either way.
    return kernels.centred(kernels.take(scan.xyz, rows), origin, 1e6 if origin.any() else 0.0)


def sample_rows(
    scan: Scan, rows: np.ndarray, count: int | None, origin: np.ndarray, cell: float
) -> np.ndarray:
    """At most `count` of `rows`, shuffled, with no position twice.

    If there are more, no two come from one `cell` of a grid at `origin`.
    """
    return _sample(scan, rows, count, origin, cell)[0]


def sample_sweep(scan: Scan, rows: np.ndarray, count: int, origin: np.ndarray, cell: float) -> np.ndarray:
    """Like `sample_rows`, but the sparse points far from the sensor come first, for up to half of `count`."""
    is_far = (np.einsum("ij,ij->i", scan.xyz, scan.xyz, dtype=np.float64) > _FAR**2).take(rows)
    share = max(count // 2, count - int((~is_far).sum()))
    far, far_keys = _sample(scan, rows[is_far], share, origin, cell)
    near, near_keys = _sample(scan, rows[~is_far], count - len(far), origin, cell)
    # Thinning keeps low keys, so they are scrambled again to mix the two groups evenly.
    order = np.argsort(np.concatenate([far_keys, near_keys]) * _ODD, kind="stable")
    return np.concatenate([far, near])[order]


def _sample(
    scan: Scan, rows: np.ndarray, count: int | None, origin: np.ndarray, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    """The chosen rows and their keys."""
    from .sampling_kernels import hash_cells, least_of_each_key

    if count is None or len(rows) <= count:
        return _distinct(scan, *hash_cells(scan.xyz, rows, origin + OFF_GRID, FINEST_CELL), origin)
    channels = np.empty((0, 0), np.float32) if scan.channels is None else scan.channels
    # Only the lowest keys can be chosen, so only they are sorted.
    share = 1.05 * count / len(rows)
    while True:
        limit = np.uint64(min(int(share * 2**64), 2**64 - 1))
        chosen, keys = rows[:0], np.empty(0, np.uint64)
        for start in range(0, len(rows), CHUNK):
            found = hash_cells(scan.xyz, rows[start : start + CHUNK], origin + OFF_GRID, cell, limit)
            joined = map(np.concatenate, zip((chosen, keys), found, strict=True))
            chosen, keys = least_of_each_key(scan.xyz, channels, *joined, limit)
        if len(chosen) >= count or share >= 1:
            return chosen[:count], keys[:count]
        share *= 1.1 * (count + 1) / (len(chosen) + 1)


def _distinct(
    scan: Scan, rows: np.ndarray, keys: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sorts by key, and points that share a key by their own values, then drops copies of a position."""
    order = np.argsort(keys)
    rows, keys = rows[order], keys[order]
    repeats = np.flatnonzero(keys[1:] == keys[:-1])
    if len(repeats) == 0:
        return rows, keys
    tied = np.union1d(repeats, repeats + 1)
    xyz = centred(scan, rows[tied], origin)
    channels = () if scan.channels is None else scan.channels[rows[tied]].T
    order = np.lexsort([*channels, *xyz.T, keys[tied]])
    rows[tied], xyz = rows[tied[order]], xyz[order]
    copies = tied[1:][(xyz[1:] == xyz[:-1]).all(1)]
    return np.delete(rows, copies), np.delete(keys, copies)
