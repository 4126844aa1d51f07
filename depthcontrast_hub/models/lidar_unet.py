"""The LiDAR sparse U-Net, from Part-A2.

The keys are the original's. Every kernel is (27, Cin, Cout) with x running fastest (CUBE order), which is
spconv 1's (kz, ky, kx, Cin, Cout) reshaped. With `lidar_input="xyz"`, `conv_input.0.weight` is (27, 3, 16).
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ..config import EncoderConfig, PointRange
from ..errors import ModelError
from ..layers.sparse import SparseConv, SparseUnit, conv_norm, never_compiled
from ..layers.sparse_input import sort_voxels
from ..layers.sparse_output import voxel_output
from ..ops.sparse.kernel_map import KernelMap
from ..ops.sparse.pooling import scan_maximum
from ..structures import EncoderOutput, VoxelBatch
from ..voxelize import range_cells
from .base import Network

# Along (x, y, z). The original kept this grid whatever range it was fed.
_SMALLEST_GRID = (750, 1500, 31)
_PADDINGS = ((1, 1, 1), (1, 1, 1), (1, 1, 0))
_WIDTHS = (16, 32, 64, 64)


def _norm(channels: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)


def _unit(in_channels: int, out_channels: int) -> SparseUnit:
    return SparseUnit(SparseConv(in_channels, out_channels), _norm(out_channels))


class LateralBlock(nn.Module):
    """The residual block that an encoder stage passes through on its way to the decoder."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = SparseConv(channels, channels)
        self.bn1 = _norm(channels)
        self.conv2 = SparseConv(channels, channels)
        self.bn2 = _norm(channels)

    def forward(self, features: Tensor, pairs: KernelMap) -> Tensor:
        hidden = conv_norm(self.conv1, self.bn1, features, pairs)
        return conv_norm(self.conv2, self.bn2, hidden, pairs, residual=features)


class LidarUNet(Network):
    """Four levels of voxels.

    `dec3` to `dec1` are the decoder's features once the encoder's have joined them on that level, and `dec0`
    is the output. `pooled` joins the maxima of the three inverse convolutions' outputs and of `dec0`.

    Attributes:
        grid: the cells along (x, y, z).
    """

    def __init__(
        self, in_channels: int, voxel_size: tuple[float, float, float], point_range: PointRange
    ) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        x, y, z = range_cells(point_range, voxel_size)
        x, y, z = map(max, (x, y, z + 1), _SMALLEST_GRID)
        self.grid = (x, y, z)
        self._first_centres = _first_centres(voxel_size, point_range)
        self.stage_channels = {f"enc{depth}": width for depth, width in enumerate(_WIDTHS)}
        self.stage_channels |= {f"dec{depth}": _WIDTHS[depth] for depth in (3, 2, 1, 0)}
        self.pooled_channels = sum(_WIDTHS[:3]) + _WIDTHS[0]

        self.conv_input = _unit(in_channels, _WIDTHS[0])
        self.conv1 = nn.ModuleList([_unit(_WIDTHS[0], _WIDTHS[0])])
        for depth in (1, 2, 3):
            finer, width = _WIDTHS[depth - 1 : depth + 1]
            units = [_unit(finer, width), _unit(width, width), _unit(width, width)]
            self.add_module(f"conv{depth + 1}", nn.ModuleList(units))
        for depth in (3, 2, 1, 0):
            width = _WIDTHS[depth]
            self.add_module(f"conv_up_t{depth + 1}", LateralBlock(width))
            self.add_module(f"conv_up_m{depth + 1}", _unit(2 * width, width))
            if depth:
                self.add_module(f"inv_conv{depth + 1}", _unit(width, _WIDTHS[depth - 1]))
        self.conv5 = nn.ModuleList([_unit(_WIDTHS[0], _WIDTHS[0])])

    @never_compiled
    def forward(self, batch: VoxelBatch) -> EncoderOutput:
        """Takes (V, 4) coordinates inside `grid`, and (V, 4) mean xyz and intensity, or (V, 3) mean xyz."""
        finest, features, rank = sort_voxels(batch, self.get_parameter("conv_input.0.weight"), self.grid)
        # All the geometry first: it is the only part that waits for the GPU.
        levels, downward = [finest], []
        for padding in _PADDINGS:
            coarse, pairs = levels[-1].downsample(3, padding)
            levels.append(coarse)
            downward.append(pairs)

        features = self.conv1[0](self.conv_input(features, finest.neighbours), finest.neighbours)
        stages = {"enc0": features}
        for depth in (1, 2, 3):
            strided, *units = getattr(self, f"conv{depth + 1}")
            features = strided(features, downward[depth - 1])
            for unit in units:
                features = unit(features, levels[depth].neighbours)
            stages[f"enc{depth}"] = features

        maxima = []
        for depth in (3, 2, 1):
            features = self._merge(depth, features, stages[f"enc{depth}"], levels[depth].neighbours)
            stages[f"dec{depth}"] = features
            features = getattr(self, f"inv_conv{depth + 1}")(features, downward[depth - 1].reversed())
            maxima.append(scan_maximum(features, levels[depth - 1]))
        features = self._merge(0, features, stages["enc0"], finest.neighbours)
        stages["dec0"] = features = self.conv5[0](features, finest.neighbours)

        pooled = torch.cat([*maxima, scan_maximum(features, finest)], 1)
        return voxel_output(pooled, stages, levels, rank, self.voxel_size, self._first_centres)

    def _merge(self, depth: int, features: Tensor, skip: Tensor, pairs: KernelMap) -> Tensor:
        joined = torch.cat([features, getattr(self, f"conv_up_t{depth + 1}")(skip, pairs)], 1)
        even, odd = joined.unflatten(1, (-1, 2)).unbind(2)
        return getattr(self, f"conv_up_m{depth + 1}")(joined, pairs) + (even + odd)


def _first_centres(voxel_size: tuple[float, float, float], point_range: PointRange) -> list[list[float]]:
    """The centre of each level's cell (0, 0, 0): the middle of its window, which padding moves back."""
    centres = [[corner + size / 2 for corner, size in zip(point_range[:3], voxel_size, strict=True)]]
    for depth, padding in enumerate(_PADDINGS):
        axes = zip(centres[-1], padding, voxel_size, strict=True)
        centres.append([centre + (1 - pad) * size * 2**depth for centre, pad, size in axes])
    return centres


def build(config: EncoderConfig) -> Network:
    if config.voxel_size is None or config.point_range is None:
        raise ModelError("lidar_unet needs a voxel_size and a point_range")
    return LidarUNet(len(config.lidar_input), config.voxel_size, config.point_range)
