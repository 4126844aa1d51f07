"""A network with the heads that project its features for the losses."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.layers.set_abstraction import Geometry
from depthcontrast_hub.models import build_network
from depthcontrast_hub.ops.interpolate import interpolate
from depthcontrast_hub.ops.nearest import nearest_neighbours
from depthcontrast_hub.ops.sparse.keys import MAX_COORDINATE
from depthcontrast_hub.structures import EncoderOutput, Stage, VoxelBatch
from depthcontrast_hub.voxelize import voxelize

from ..settings import Format

PROJECTION_WIDTH = 128


def _head(width: int) -> nn.Module:
    hidden = max(width, PROJECTION_WIDTH)
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, PROJECTION_WIDTH))


def features_at(stage: Stage, anchors: Tensor) -> Tensor:
    """A stage's (B, A, C) features at (B, A, 3) anchors, in one search. Voxels must be in scan order."""
    if stage.coords is None:
        return interpolate(stage.features, *nearest_neighbours(anchors, stage.xyz, 3))
    # Each scan's voxels are a row, filled up with ones that are infinitely far.
    scans = torch.arange(len(anchors) + 1, device=anchors.device)
    starts = torch.searchsorted(stage.coords[:, 0].long(), scans)[:, None]
    rows = starts[:-1] + torch.arange(int(starts.diff(dim=0).max()), device=anchors.device)
    voxels = stage.xyz[rows.clamp(max=len(stage.xyz) - 1)].masked_fill_(
        (rows >= starts[1:])[..., None], torch.inf
    )
    distances, places = nearest_neighbours(anchors, voxels, 3)
    found = (part.view(1, -1, 3) for part in (distances, places + starts[:-1, None]))
    return interpolate(stage.features[None], *found).view(*anchors.shape[:2], -1)


class Projector(nn.Module):
    def __init__(self, settings: Format, point_level: bool) -> None:
        super().__init__()
        self.settings = settings
        self.config = architecture_config(settings.architecture)
        self.network = build_network(self.config)
        self.scan_head = _head(self.network.pooled_channels)
        widths = self.widths(settings.point_stages if point_level else ())
        self.point_heads = nn.ModuleDict({stage: _head(width) for stage, width in widths.items()})
        if settings.ignore_xy:
            # Their inputs are zeroed in `_voxels`, so these weights get no gradient and stay at zero.
            self.network.get_parameter("conv_input.0.weight").detach()[:, :2] = 0

    def widths(self, stages: tuple[str, ...]) -> dict[str, int]:
        known = self.network.stage_channels
        for stage in stages:
            if stage not in known:
                raise InputError(
                    f"{self.settings.architecture} has no stage {stage!r}; it has {', '.join(known)}"
                )
        return {stage: known[stage] for stage in stages}

    def forward(self, xyz: Tensor, channels: Tensor, anchors: Tensor) -> list[Tensor]:
        return self.project(self.encode(xyz, channels), anchors)

    def project(self, output: EncoderOutput, anchors: Tensor) -> list[Tensor]:
        """Float32 unit vectors: (B, D) for the scans, then (B, A, D) for each point stage."""
        projections = [self.scan_head(output.pooled)]
        projections += [
            head(features_at(output.stages[stage], anchors)) for stage, head in self.point_heads.items()
        ]
        return [functional.normalize(projection.float(), dim=-1) for projection in projections]

    def encode(self, xyz: Tensor, channels: Tensor) -> EncoderOutput:
        if self.config.branch == "voxel":
            return self.network(self._voxels(xyz, channels))
        geometry = (
            Geometry(self.settings.centres, self.settings.neighbours) if self.settings.centres else None
        )
        return self.network(torch.cat([xyz, channels], 2) if self.config.is_lidar else xyz, geometry)

    def _voxels(self, xyz: Tensor, channels: Tensor) -> VoxelBatch:
        count, points = xyz.shape[:2]
        if self.config.point_range is not None:
            # With one point pulled into the range, a scan that lies outside it stays in the batch.
            low, high = xyz.new_tensor(self.config.point_range).view(2, 3)
            xyz = torch.cat([xyz[:, :1].clamp(low + 1, high - 1), xyz[:, 1:]], 1)
        elif self.config.voxel_size is not None:
            # One scan that is wider than the grid would otherwise end the run, at the same step every time.
            reach = (MAX_COORDINATE - 1) * min(self.config.voxel_size)
            xyz = xyz.clamp(-reach, reach)
        scan = torch.arange(count, device=xyz.device).repeat_interleave(points)
        (coords, features), rows = voxelize(self.config, xyz.flatten(0, 1), channels.flatten(0, 1), scan)
        if self.settings.ignore_xy:
            features[:, :2] = 0
        if self.settings.views.voxel_dropout:
            keep = torch.rand(len(coords), device=xyz.device) >= self.settings.views.voxel_dropout
            keep[rows[::points]] = True
            coords, features = coords[keep], features[keep]
        return VoxelBatch(coords, features)
