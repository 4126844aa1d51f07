"""Random changes of position, drawn anew for each scan of a (B, N, 3) batch."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .crops import uniform

_AXIS_ODDS = (0.33, 0.44, 0.23)
_NOISE_CELLS = 16


def rotation_about(axis: int, angles: Tensor) -> Tensor:
    """(B, 3, 3) rotations by (B,) angles."""
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrices = torch.eye(3, device=angles.device).repeat(len(angles), 1, 1)
    matrices[:, a, a] = matrices[:, b, b] = angles.cos()
    matrices[:, b, a] = angles.sin()
    matrices[:, a, b] = -angles.sin()
    return matrices


def random_rotation(xyz: Tensor, turn: float, tilt: float, any_axis: bool) -> Tensor:
    """(B, 3, 3): up to `turn` radians about z, or about a random axis, then up to `tilt` about x and y."""
    count = len(xyz)
    angles = uniform(-turn, turn, count, like=xyz)
    matrices = rotation_about(2, angles)
    if any_axis:
        draw = uniform(0, 1, count, 1, 1, like=xyz)
        level = torch.where(draw < _AXIS_ODDS[0], rotation_about(0, angles), rotation_about(1, angles))
        matrices = torch.where(draw < 1 - _AXIS_ODDS[2], level, matrices)
    for axis in (0, 1):
        matrices = rotation_about(axis, uniform(-tilt, tilt, count, like=xyz)) @ matrices
    return matrices


def random_flips(xyz: Tensor, axes: str) -> Tensor:
    """(B, 1, 3) signs that mirror each of `axes`, such as "xy", half of the time."""
    signs = torch.where(uniform(0, 1, len(xyz), 1, 3, like=xyz) < 0.5, -1.0, 1.0)
    for axis, name in enumerate("xyz"):
        if name not in axes:
            signs[..., axis] = 1
    return signs


def elastic(xyz: Tensor, cell: float, magnitude: float) -> Tensor:
    """Moves points along a smoothed noise grid of `cell` metres, which repeats so that it fits any scan."""
    noise = torch.randn(len(xyz), 3, *(_NOISE_CELLS,) * 3, device=xyz.device)
    for axis in (2, 3, 4) * 2:
        noise = (noise + noise.roll(1, axis) + noise.roll(-1, axis)) / 3
    noise = functional.pad(noise, (0, 1) * 3, mode="circular")
    places = 2 * (xyz / (cell * _NOISE_CELLS)).remainder(1) - 1
    return (
        xyz
        + magnitude * functional.grid_sample(noise, places[:, None, None], align_corners=True)[:, :, 0, 0].mT
    )
