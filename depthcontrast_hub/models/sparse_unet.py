"""The indoor sparse U-Net (Res16UNet34), and a small one of the same design.

Every kernel is (K, Cin, Cout) with x running fastest (CUBE order); 1x1 kernels are (1, Cin, Cout).
The keys are the original's, with `.weight` for `.kernel` and without the `.bn` inside each norm:
`conv0p1s1.weight`, `bn0.running_mean`, `block2.0.norm1.weight`, `block2.0.downsample.0.weight`.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..config import EncoderConfig
from ..errors import ModelError
from ..layers.sparse import SparseConv, SparseUnit, conv_norm, never_compiled
from ..layers.sparse_input import sort_voxels
from ..layers.sparse_output import voxel_output
from ..ops.sparse.kernel_map import KernelMap
from ..ops.sparse.level import Level
from ..ops.sparse.pooling import scan_maximum
from ..structures import EncoderOutput, VoxelBatch
from .base import Network


class Shape(NamedTuple):
    """The stem's width, then the width and block count of enc1..enc4 and dec3..dec0."""

    stem: int
    widths: tuple[int, ...]
    blocks: tuple[int, ...]


SHAPES = {
    "sparse_unet": Shape(32, (32, 64, 128, 256, 256, 256, 256, 256), (2, 3, 4, 6, 2, 2, 2, 2)),
    "sparse_unet_small": Shape(32, (32, 64, 96, 128, 96, 96, 64, 48), (1, 2, 2, 1, 1, 1, 1, 1)),
}

_DEPTH = 4
_STAGES = ("enc1", "enc2", "enc3", "enc4", "dec3", "dec2", "dec1", "dec0")
# The convolution and the norm that lead into each stage.
_ENTRIES = (
    *((f"conv{n}p{2 ** (n - 1)}s2", f"bn{n}") for n in range(1, 5)),
    *((f"convtr{n}p{2 ** (8 - n)}s2", f"bntr{n}") for n in range(4, 8)),
)


def _slow_norm(channels: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(channels, momentum=0.02)


class ResidualBlock(nn.Module):
    """Two submanifold convolutions and a shortcut, which is a 1x1 convolution where the width changes."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.conv1 = SparseConv(in_channels, channels)
        self.norm1 = nn.BatchNorm1d(channels)
        self.conv2 = SparseConv(channels, channels)
        self.norm2 = nn.BatchNorm1d(channels)
        self.downsample = None
        if in_channels != channels:
            self.downsample = SparseUnit(
                SparseConv(in_channels, channels, 1), _slow_norm(channels), relu=False
            )

    def forward(self, features: Tensor, level: Level) -> Tensor:
        shortcut = features if self.downsample is None else self.downsample(features, level.identity)
        hidden = conv_norm(self.conv1, self.norm1, features, level.neighbours)
        return conv_norm(self.conv2, self.norm2, hidden, level.neighbours, residual=shortcut)


class ResidualStage(nn.ModuleList):
    """Residual blocks in a row, on one level."""

    def __init__(self, in_channels: int, channels: int, blocks: int) -> None:
        super().__init__(ResidualBlock(channels if n else in_channels, channels) for n in range(blocks))

    def forward(self, features: Tensor, level: Level) -> Tensor:
        for block in self:
            features = block(features, level)
        return features


class SparseUNet(Network):
    """Five levels of voxels with colour. `enc0` is the stem's output, and `pooled` the maximum of `dec0`."""

    def __init__(self, shape: Shape, voxel_size: tuple[float, float, float]) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.stage_channels = {"enc0": shape.stem, **dict(zip(_STAGES, shape.widths, strict=True))}
        self.pooled_channels = shape.widths[-1]
        self.conv0p1s1 = SparseConv(3, shape.stem)
        self.bn0 = _slow_norm(shape.stem)
        previous = shape.stem
        for index, (stage, (conv, norm)) in enumerate(zip(_STAGES, _ENTRIES, strict=True)):
            width = shape.widths[index]
            entering = previous if index < _DEPTH else width
            skip = 0 if index < _DEPTH else self.stage_channels[f"enc{stage[-1]}"]
            self.add_module(conv, SparseConv(previous, entering, 2, fan=entering))
            self.add_module(norm, _slow_norm(entering))
            self.add_module(f"block{index + 1}", ResidualStage(entering + skip, width, shape.blocks[index]))
            previous = width

    @never_compiled
    def forward(self, batch: VoxelBatch) -> EncoderOutput:
        """Takes (V, 4) coordinates, which may be negative, and (V, 3) colours minus 0.5."""
        finest, features, rank = sort_voxels(batch, self.conv0p1s1.weight)
        # All the geometry first: it is the only part that waits for the GPU.
        levels, downward = [finest], []
        for _ in range(_DEPTH):
            coarse, pairs = levels[-1].downsample(2)
            levels.append(coarse)
            downward.append(pairs)

        features = conv_norm(self.conv0p1s1, self.bn0, features, finest.neighbours)
        stages = {"enc0": features}
        for index, stage in enumerate(_STAGES):
            depth = int(stage[-1])
            if index < _DEPTH:
                features = self._enter(index, features, downward[depth - 1])
            else:
                upsampled = self._enter(index, features, downward[depth].reversed())
                features = torch.cat([upsampled, stages[f"enc{depth}"]], 1)
            stages[stage] = features = getattr(self, f"block{index + 1}")(features, levels[depth])

        centres = [[size * 2**depth / 2 for size in self.voxel_size] for depth in range(len(levels))]
        return voxel_output(scan_maximum(features, finest), stages, levels, rank, self.voxel_size, centres)

    def _enter(self, index: int, features: Tensor, pairs: KernelMap) -> Tensor:
        conv, norm = _ENTRIES[index]
        return conv_norm(getattr(self, conv), getattr(self, norm), features, pairs)


def build(config: EncoderConfig) -> Network:
    if config.voxel_size is None:
        raise ModelError(f"{config.architecture} needs a voxel_size")
    return SparseUNet(SHAPES[config.architecture], config.voxel_size)
