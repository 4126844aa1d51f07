"""What every export target declares, and the descriptions that several of them print."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from ..config import EncoderConfig

Weights = Mapping[str, Tensor]
INDOOR_POINT_NETWORKS = tuple(f"pointnet2_{width}x" for width in (1, 2, 3, 4))
INDOOR_VOXEL_NETWORKS = ("sparse_unet", "sparse_unet_small")


class Converted(NamedTuple):
    """The dictionary that a target's loader reads, and the changes that its user must make."""

    checkpoint: dict[str, Any]
    instructions: str


@dataclass(frozen=True)
class Target:
    """Another framework's weight layout.

    Attributes:
        architectures: those that it holds faithfully.
        refusal: why it holds no other.
    """

    convert: Callable[[EncoderConfig, Weights], Converted]
    architectures: tuple[str, ...]
    refusal: str


def point_widths(weights: Weights) -> tuple[tuple[tuple[int, ...], ...], int]:
    """The layer widths of each set abstraction stage of an indoor PointNet++, and its decoder's width."""
    stages = tuple(
        tuple(len(weights[f"sa{stage}.mlps.0.{layer}.linear.weight"]) for layer in range(3))
        for stage in (1, 2, 3, 4)
    )
    return stages, len(weights["fp2.mlp.1.linear.weight"])


def unet_shape(weights: Weights) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The widths and the block counts of an indoor U-Net's eight stages."""
    widths = tuple(weights[f"block{stage}.0.conv1.weight"].shape[2] for stage in range(1, 9))
    kernels = [key for key in weights if key.endswith(".conv1.weight")]
    return widths, tuple(sum(key.startswith(f"block{stage}.") for key in kernels) for stage in range(1, 9))


def input_conventions(config: EncoderConfig) -> str:
    """How the weights expect to be fed, in any framework."""
    if config.voxel_size is None:
        count = f"{config.num_points:,} points" if config.num_points else "points"
        columns = (
            "x, y, z in the sensor's frame and intensity in [0, 1]" if config.is_lidar else "x, y, z only"
        )
        return (
            f"Input: {count} of {columns}; metres, z up.\n"
            "Shuffle the points, at test time too: ball query takes the first neighbours that it finds."
        )
    if config.is_lidar:
        intensity = " and intensity in [0, 1]" if config.lidar_input == "xyzi" else ""
        return (
            f"Input: voxels of {config.voxel_size} m along (x, y, z), with columns (batch, z, y, x).\n"
            f"A voxel holds the mean of its first 5 points: x, y, z in metres from the sensor{intensity}."
        )
    return (
        f"Input: voxels floor(xyz / {config.voxel_size}) in metres, z up, with columns (batch, x, y, z).\n"
        "A voxel's features are one point's rgb - 0.5, with rgb in [0, 1]. "
        f"Without colour, feed {config.missing_colour - 0.5:g} in all three."
    )
