"""Tells whether a grid of points is a pinhole camera's view, and which way is up in it."""

from __future__ import annotations

import numpy as np

_SAMPLE = 4096
_PINHOLE_FIT = 0.99


def camera_up(xyz: np.ndarray, image_shape: tuple[int, int]) -> str | None:
    """The up axis of (H * W, 3) points seen along z through a pinhole. None for a LiDAR or terrain grid."""
    pixels = np.flatnonzero(np.isfinite(xyz).all(axis=1) & xyz.any(axis=1))
    if len(pixels) > _SAMPLE:
        pixels = np.random.default_rng(0).choice(pixels, _SAMPLE, replace=False)
    x, y, z = xyz[pixels].astype(np.float64).T
    if len(pixels) < 4 or not ((z > 0).all() or (z < 0).all()):
        return None
    rows, columns = np.divmod(pixels, image_shape[1])
    across, down = _correlation(x / abs(z), columns), _correlation(y / abs(z), rows)
    # Terrain is regular in x and y themselves; a camera's view only after dividing by depth.
    as_terrain = abs(_correlation(x, columns)) + abs(_correlation(y, rows))
    if min(abs(across), abs(down)) < _PINHOLE_FIT or abs(across) + abs(down) < as_terrain - 1e-9:
        return None
    if max(np.abs(x / z).max(), np.abs(y / z).max()) > 10:  # No lens sees that far to the side.
        return None
    return "-y" if down > 0 else "y"


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
