"""Turns a batch of scans into augmented views, on the device that holds them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from depthcontrast_hub.config import PointRange
from depthcontrast_hub.errors import InputError

from ..schedule import require_positive
from . import crops, warps
from .crops import take, uniform


class Scans(NamedTuple):
    """A padded batch.

    Attributes:
        xyz: (B, N, 3).
        channels: (B, N, 3) colour or (B, N, 1) intensity.
        valid: (B, N), false for padding.
        categories: (B, N), the simulator's `Category` of each point, or `UNKNOWN`.
    """

    xyz: Tensor
    channels: Tensor
    valid: Tensor
    categories: Tensor


class View(NamedTuple):
    """(B, P, 3) points, their (B, P, C) channels and (B, P) categories, and the moved (B, A, 3) anchors."""

    xyz: Tensor
    channels: Tensor
    categories: Tensor
    anchors: Tensor


@dataclass(frozen=True)
class Augmentation:
    """How one format's views are drawn. The defaults are the paper's, for indoor points."""

    points: int = 20_000
    """Points per view."""
    distinct_points: tuple[int, ...] = (5_000, 10_000, 15_000, 20_000)
    """A view is thinned to one of these counts first."""
    far_first: bool = False
    """Thinning spares points beyond 40 m."""
    point_range: PointRange | None = None
    """Scans are cropped to this box first."""
    cuboid: float = 0.5
    """The smallest side of the random cuboid, as a share of the scan's extent. 1 turns it off."""
    cuboid_points: int = 10_000
    """The cuboid is redrawn until it holds more points than this."""
    full_height: bool = False
    """The cuboid keeps all of z."""
    drop: float = 0.2
    """The side of the erased box, as a share of the extent."""
    flip: Literal["none", "x", "y", "xy"] = "xy"
    turn: float = math.pi
    """The largest rotation in radians."""
    any_axis: bool = True
    """Rotate about a random axis rather than z."""
    tilt: float = 0.0
    """The largest further rotation about x and y, in radians."""
    scale: float = 0.2
    """The largest relative change of size."""
    second_pose: bool = False
    """Then turn by any angle about z, and scale by 0.9 to 1.1, as the paper does for voxels."""
    shift: float = 0.0
    """The largest translation in metres, which moves a scan against the voxel grid."""
    jitter: float = 0.0
    """The largest standard deviation of the noise on each point, in metres."""
    elastic: bool = False
    channel_shift: float = 0.0
    """The largest offset of a view's colour or intensity."""
    channel_noise: float = 0.0
    """The standard deviation of the noise on each point's colour or intensity."""
    voxel_dropout: float = 0.0

    def __post_init__(self) -> None:
        require_positive(self, "points", "cuboid")
        for name in ("cuboid", "drop", "scale", "voxel_dropout"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be between 0 and 1, not {getattr(self, name)}")
        if min(self.turn, self.tilt, self.shift, self.jitter, self.channel_shift) < 0:
            raise InputError("turn, tilt, shift, jitter and channel_shift cannot be negative")
        if min(self.distinct_points, default=1) < 1:
            raise InputError(f"distinct_points must be above zero, not {self.distinct_points}")

    def crop(self, scans: Scans) -> Tensor:
        """(B, N): the points that a view keeps."""
        keep = scans.valid
        if self.point_range is not None:
            low, high = scans.xyz.new_tensor(self.point_range).view(2, 3)
            keep = crops.narrow(keep, ((scans.xyz >= low) & (scans.xyz < high)).all(2))
        if self.cuboid < 1:
            keep = crops.cuboid(scans.xyz, keep, self.cuboid, self.cuboid_points, self.full_height)
        return crops.drop_patch(scans.xyz, keep, self.drop) if self.drop else keep

    def view(self, scans: Scans, keep: Tensor, anchors: Tensor) -> View:
        """Resamples the kept points, and moves them and the (B, A, 3) anchors alike."""
        count = len(keep)
        choices = torch.tensor(self.distinct_points or (self.points,))
        distinct = choices[torch.randint(len(choices), (count,))].to(keep.device, non_blocking=True)
        rows = crops.resample(scans.xyz, keep, distinct, self.points, self.far_first)

        xyz = torch.cat([take(scans.xyz, rows), anchors], 1)
        if self.elastic:
            xyz = warps.elastic(warps.elastic(xyz, 0.2, 0.4), 0.8, 1.6)
        linear = warps.random_rotation(xyz, self.turn, self.tilt, self.any_axis) * warps.random_flips(
            xyz, self.flip
        )
        linear *= uniform(1 - self.scale, 1 + self.scale, count, 1, 1, like=xyz)
        if self.second_pose:
            yaw = warps.rotation_about(2, uniform(-math.pi, math.pi, count, like=xyz))
            linear = yaw @ linear * uniform(0.9, 1.1, count, 1, 1, like=xyz)
        xyz = xyz @ linear.mT + uniform(-self.shift, self.shift, count, 1, 3, like=xyz)
        xyz, anchors = xyz[:, : self.points], xyz[:, self.points :]
        if self.jitter:
            xyz = xyz + torch.randn_like(xyz) * uniform(0, self.jitter, count, 1, 1, like=xyz)

        channels = take(scans.channels, rows)
        if self.channel_shift or self.channel_noise:
            channels = channels + uniform(
                -self.channel_shift, self.channel_shift, count, 1, channels.shape[2], like=xyz
            )
            channels = (channels + self.channel_noise * torch.randn_like(channels)).clamp(0, 1)
        return View(xyz, channels, scans.categories.gather(1, rows), anchors)


def draw_views(
    scans: Scans, augmentations: Sequence[Augmentation], anchors: int
) -> tuple[list[View], Tensor, Tensor]:
    """One view per augmentation, and points of the scans that as many of them as possible have kept.

    Returns:
        The views, the (B, A, 3) anchors in the scans' own frame, and (views, B, A) whether a view kept each.
    """
    keeps = torch.stack([augmentation.crop(scans) for augmentation in augmentations])
    priority = keeps.sum(0) + uniform(0, 1, *scans.valid.shape, like=scans.xyz)
    rows = priority.topk(anchors, dim=1).indices
    xyz = take(scans.xyz, rows)
    views = [
        augmentation.view(scans, keep, xyz) for augmentation, keep in zip(augmentations, keeps, strict=True)
    ]
    return views, xyz, keeps.gather(2, rows.expand(len(keeps), -1, -1))
