"""Turns points into the voxels that a voxel network reads."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from .config import EncoderConfig, PointRange
from .errors import InputError
from .ops.sparse.keys import MAX_COORDINATE, Triple
from .ops.voxel_groups import Grid, Groups, group_points
from .structures import VoxelBatch

LIDAR_POINTS_PER_VOXEL = 5


def range_cells(point_range: PointRange, voxel_size: tuple[float, float, float]) -> Triple:
    """The number of cells of a range along (x, y, z)."""
    cells = [(point_range[axis + 3] - point_range[axis]) / voxel_size[axis] for axis in range(3)]
    if not all(math.isfinite(count) and 1 <= round(count) <= MAX_COORDINATE for count in cells):
        raise InputError(
            f"point_range {point_range} must be (x0, y0, z0, x1, y1, z1) in metres, and span between 1 and "
            f"{MAX_COORDINATE} voxels of {voxel_size} along each axis"
        )
    x, y, z = map(round, cells)
    return x, y, z


def voxelize(config: EncoderConfig, xyz: Tensor, channels: Tensor, scan: Tensor) -> tuple[VoxelBatch, Tensor]:
    """Voxelises a batch of scans by the rule of `config`'s network, with no cap on the number of voxels.

    An indoor voxel takes its first point's colour minus 0.5. A LiDAR voxel takes the mean position and
    intensity of its first five points.

    Args:
        xyz: (N, 3) in metres.
        channels: (N, 3) colour in [0, 1], or (N, 1) intensity for LiDAR.
        scan: (N,) each point's index in the batch.

    Returns:
        The voxels, sorted by (batch, z, y, x), and (N,) each point's voxel row. That is -1 for a point that
        is not finite or lies outside `config.point_range`.
    """
    width = 1 if config.is_lidar else 3
    if xyz.ndim != 2 or (xyz.shape[1], channels.shape, scan.shape) != (3, (len(xyz), width), (len(xyz),)):
        raise InputError(
            f"{config.architecture} voxelises xyz (N, 3), channels (N, {width}) and scan (N,), not "
            f"{tuple(xyz.shape)}, {tuple(channels.shape)} and {tuple(scan.shape)}"
        )
    device = xyz.device
    if not xyz.is_cuda:
        xyz, channels, scan = xyz.cpu(), channels.cpu(), scan.cpu()

    groups = group_points(xyz, scan, voxel_grid(config), LIDAR_POINTS_PER_VOXEL if config.is_lidar else 1)
    if config.is_lidar:
        values = torch.cat([xyz.float(), channels.float()], 1)[:, : len(config.lidar_input)]
        features = _mean_of_leaders(values, groups)
    else:
        features = channels.index_select(0, groups.leaders[0]).float() - 0.5
    return VoxelBatch(groups.coords, features).to(device), groups.rows.to(device)


def voxel_grid(config: EncoderConfig) -> Grid:
    if config.voxel_size is None:
        raise InputError(f"{config.architecture} reads points, not voxels")
    limits = config.point_range
    if limits is None:
        return Grid(config.voxel_size, (-math.inf,) * 3, (math.inf,) * 3, None)
    cells = range_cells(limits, config.voxel_size) if config.is_lidar else None
    return Grid(config.voxel_size, limits[:3], limits[3:], cells)


def _mean_of_leaders(values: Tensor, groups: Groups) -> Tensor:
    """(V, C) means of (N, C) values."""
    # Index -1 finds the added row of zeros.
    padded = functional.pad(values, (0, 0, 0, 1))
    total = sum(padded.index_select(0, points % len(padded)) for points in groups.leaders)
    return total / (groups.leaders >= 0).sum(0)[:, None]
