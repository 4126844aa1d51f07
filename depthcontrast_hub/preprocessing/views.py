"""The points of one forward pass, and batches of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..config import EncoderConfig
from ..structures import VoxelBatch
from ..voxelize import voxelize
from .sampling import FINEST_CELL, OFF_GRID, centred, sample_rows, sample_sweep
from .scan import Scan


@dataclass(frozen=True, eq=False)
class View:
    """A sample of a scan, or of one tile of it.

    Attributes:
        xyz: (n, 3) float32, distinct and shuffled: `scan.xyz[rows] - origin`.
        channels: (n, 3) colour, (n, 1) intensity or (n, 0), as the model reads.
        rows: (n,) rows of the scan.
        origin: (3,) float64. Zero for LiDAR models.
    """

    xyz: np.ndarray
    channels: np.ndarray
    rows: np.ndarray
    origin: np.ndarray


def make_view(
    config: EncoderConfig, scan: Scan, rows: np.ndarray | None = None, cell: float = FINEST_CELL
) -> View:
    """Samples `rows` of a scan, by default all. Thinning leaves at most one point in a `cell`."""
    from .kernels import take

    rows = scan.rows if rows is None else rows
    origin = np.zeros(3) if config.is_lidar else scan.bounds(rows).mean(0) + OFF_GRID
    if config.is_lidar and config.num_points is not None:
        rows = sample_sweep(scan, rows, config.num_points, origin, cell)
    else:
        rows = sample_rows(scan, rows, config.num_points, origin, cell)

    if scan.channels is None:
        width = 1 if config.is_lidar else 3 if config.branch == "voxel" else 0
        channels = np.full((len(rows), width), 0 if config.is_lidar else config.missing_colour, np.float32)
    else:
        channels = take(scan.channels, rows)
    return View(centred(scan, rows, origin), channels, rows, origin)


def collate(config: EncoderConfig, views: Sequence[View], device: torch.device) -> Tensor | VoxelBatch:
    """(B, N, 3 or 4) points, with smaller views repeated cyclically up to the largest, or a `VoxelBatch`."""
    if config.branch == "point":
        count = max(len(view.xyz) for view in views)
        points = [np.concatenate([view.xyz, view.channels], 1) for view in views]
        padded = np.stack([np.resize(own, (count, own.shape[1])) for own in points])
        return torch.from_numpy(padded).to(device)
    xyz = np.concatenate([view.xyz for view in views])
    channels = np.concatenate([view.channels for view in views])
    scans = np.repeat(np.arange(len(views)), [len(view.xyz) for view in views])
    return voxelize(config, *(torch.from_numpy(values).to(device) for values in (xyz, channels, scans)))[0]
