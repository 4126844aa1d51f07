"""The encoder and decoder that the PointNet++ networks share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..layers.feature_propagation import FeaturePropagation
from ..layers.set_abstraction import Geometry, Scale, SetAbstraction
from ..ops.dispatch import is_transformed
from ..ops.sampling import farthest_point_sample
from ..structures import EncoderOutput, Stage
from .base import Network


class Level(NamedTuple):
    """One set abstraction stage."""

    centres: int
    scales: tuple[Scale, ...]


class PointNetwork(Network):
    """Stages `sa1`, `sa2`, ... from fine to coarse, then `fp1`, `fp2`, ... back again.

    Attributes:
        in_channels: the columns of a point: xyz, then any features.
        geometry: the sampling that `forward` uses by default.
    """

    def __init__(
        self,
        in_channels: int,
        levels: Sequence[Level],
        decoder_widths: Sequence[int],
        *,
        divide_by_radius: bool,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.geometry = Geometry(
            tuple(level.centres for level in levels),
            tuple(max(scale.neighbours for scale in level.scales) for level in levels),
        )
        self.stage_channels = {}
        channels = [in_channels - 3]
        for number, level in enumerate(levels, 1):
            stage = SetAbstraction(channels[-1], level.scales, divide_by_radius=divide_by_radius)
            self._add_stage(f"sa{number}", stage)
            channels.append(stage.out_channels)
        coarse = channels.pop()
        for number, width in enumerate(decoder_widths, 1):
            self._add_stage(f"fp{number}", FeaturePropagation(coarse, channels.pop(), (width, width)))
            coarse = width
        self.pooled_channels = coarse

    def _add_stage(self, name: str, stage: SetAbstraction | FeaturePropagation) -> None:
        self.add_module(name, stage)
        self.stage_channels[name] = stage.out_channels

    def forward(self, points: Tensor, geometry: Geometry | None = None) -> EncoderOutput:
        """Encodes `points` (B, N, in_channels), which must be in random order."""
        geometry = self.geometry if geometry is None else geometry
        self._check_points(points)
        self.check_geometry(geometry)
        xyz = points[..., :3].float().contiguous()
        # Sampling points that are already in sampling order gives their prefix, so once serves all levels.
        samples = farthest_point_sample(xyz, geometry.centres[0])
        sampled = xyz.gather(1, samples[..., None].expand(-1, -1, 3))

        names = list(self.stage_channels)
        stages: dict[str, Stage] = {}
        skips = [Stage(xyz, points[..., 3:])]
        for name, count, neighbours in zip(names, geometry.centres, geometry.neighbours, strict=False):
            centres = sampled[:, :count].contiguous()
            features = getattr(self, name)(skips[-1].xyz, skips[-1].features, centres, neighbours)
            stages[name] = Stage(centres, features)
            skips.append(stages[name])
        last = skips.pop()
        for name in names[len(geometry.centres) :]:
            fine = skips.pop()
            last = stages[name] = Stage(fine.xyz, getattr(self, name)(last, fine))
        return EncoderOutput(_maximum_over_points(last.features), last.features, last.xyz, stages)

    def _check_points(self, points: Tensor) -> None:
        columns = "x, y, z" if self.in_channels == 3 else "x, y, z, intensity"
        expected = f"this network takes a (B, N, {self.in_channels}) float tensor of {columns}"
        if not isinstance(points, Tensor):
            raise InputError(f"{expected}, not a {type(points).__name__}; `preprocess` makes one")
        if points.ndim != 3 or points.shape[2] != self.in_channels or not torch.is_floating_point(points):
            raise InputError(f"{expected}, not {tuple(points.shape)} {points.dtype}")
        if points.numel() == 0:
            raise InputError(f"the batch holds no points: its shape is {tuple(points.shape)}")
        device = next(self.parameters()).device
        if points.device != device:
            raise InputError(f"the batch is on {points.device}, but the network is on {device}")
        # Training lets NaN reach the loss, where a loop can skip the step; a GPU would stall on this check.
        if points.is_cpu and not self.training and not is_transformed() and not points.isfinite().all():
            raise InputError("the batch holds NaN or infinite values; `preprocess` leaves such points out")

    def check_geometry(self, geometry: Geometry) -> None:
        levels = len(self.geometry.centres)
        if (
            len(geometry.centres) != levels
            or len(geometry.neighbours) != levels
            or min(*geometry.centres, *geometry.neighbours) < 1
            or any(fine < coarse for fine, coarse in pairwise(geometry.centres))
        ):
            raise InputError(
                f"a geometry needs {levels} centre counts that never grow and {levels} neighbour counts, "
                f"all positive, not {geometry}"
            )


def _maximum_over_points(features: Tensor) -> Tensor:
    """(B, N, C) to (B, C)."""
    if features.is_cpu and features.requires_grad and not is_transformed():
        # Channels-last pooling remembers its winners; amax's backward pass searches for them again.
        image = features.detach()[:, None].permute(0, 3, 1, 2)
        _, winners = torch.nn.functional.max_pool2d(image, (1, features.shape[1]), return_indices=True)
        return features.gather(1, winners.reshape(len(features), 1, -1))[:, 0]
    return features.amax(1)
