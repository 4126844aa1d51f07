"""Chooses what to show of a scan, and from where. Positions are in metres with z up."""

from __future__ import annotations

import numpy as np

_ELEVATION = np.radians(45)
_LOWEST_ROOM = 2.0
_CEILING_DEPTH = 0.6
_TRIAL_POINTS = 20_000
_TRIAL_PIXELS = 48


def below_ceiling(xyz: np.ndarray) -> np.ndarray:
    """(N,) bool. False for the top of the scan, if that covers enough of the ground to be a ceiling."""
    floor, top = np.percentile(xyz[:, 2], [1, 99])
    below = xyz[:, 2] < top - _CEILING_DEPTH
    cells = np.floor(xyz[:, :2] / 0.25) @ (1, 1j)
    covers = len(np.unique(cells[~below])) > 0.35 * len(np.unique(cells))
    return below if top - floor > _LOWEST_ROOM and covers else np.ones_like(below)


def best_view(xyz: np.ndarray) -> np.ndarray:
    """(3, 3) rows right, down and away: the oblique view from above that hides the fewest points."""
    trial = xyz[:: -(-len(xyz) // _TRIAL_POINTS)]
    centred = trial[:, :2] - trial[:, :2].mean(0)
    long_side = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    along = np.arctan2(long_side[1], long_side[0])
    pixel = max(np.ptp(np.percentile(trial, [1, 99], axis=0), axis=0).max(), 1e-6) / _TRIAL_PIXELS
    views = [_view(along + np.radians(turn + side)) for side in (0, 180) for turn in (-55, -25, 25, 55)]
    return max(views, key=lambda view: _visible_area(trial @ view.T / pixel))


def _view(azimuth: float) -> np.ndarray:
    right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    away = np.array([-right[1] * np.cos(_ELEVATION), right[0] * np.cos(_ELEVATION), -np.sin(_ELEVATION)])
    return np.stack([right, np.cross(away, right), away])


def _visible_area(seen: np.ndarray) -> int:
    """The pixels filled, less those in which one surface hides another."""
    pixels, inverse = np.unique(np.floor(seen[:, :2]) @ (1, 1j), return_inverse=True)
    nearest = np.full(len(pixels), np.inf)
    np.minimum.at(nearest, inverse, seen[:, 2])
    return len(pixels) - len(np.unique(inverse[seen[:, 2] > nearest[inverse] + 4]))
