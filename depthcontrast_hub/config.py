"""What an encoder is and how scans are prepared for it."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field
from typing import Any, Literal

from .errors import ModelError

PointRange = tuple[float, float, float, float, float, float]


@dataclass(frozen=True)
class EncoderConfig:
    """Everything besides the weights that decides an encoder's features.

    Attributes:
        architecture: a key of `ARCHITECTURES`.
        layers: the stages that `embedding` and `features` join by default.
        num_points: points fed to the network per scan or tile. None feeds all of them.
        tile_size: side in metres of the tiles that a large indoor scan is cut into. None for LiDAR.
        voxel_size: (x, y, z) in metres. None for point networks.
        point_range: (x0, y0, z0, x1, y1, z1) in metres. Points outside are left out.
        lidar_input: the channels that `lidar_unet` reads.
        missing_colour: the grey level fed to a colour network when a scan has no colour.
        license: SPDX identifier of the weights' licence, if known.
        provenance: plain JSON values that say where the weights came from.
    """

    architecture: str
    layers: tuple[str, ...]
    num_points: int | None = None
    tile_size: float | None = None
    voxel_size: tuple[float, float, float] | None = None
    point_range: PointRange | None = None
    lidar_input: Literal["xyzi", "xyz"] = "xyzi"
    # Mid-grey would be an all-zero input, which hides the geometry from a first layer without bias.
    missing_colour: float = 1.0
    license: str | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def branch(self) -> Literal["point", "voxel"]:
        return "point" if self.voxel_size is None else "voxel"

    @property
    def is_lidar(self) -> bool:
        return self.architecture in ("pointnet2_msg", "lidar_unet")


def _indoor(
    architecture: str, layers: tuple[str, ...], voxel_size: tuple[float, float, float] | None = None
) -> EncoderConfig:
    return EncoderConfig(architecture, layers, num_points=20_000, tile_size=8.0, voxel_size=voxel_size)


_POINT_LAYERS = ("sa1", "sa2", "sa3", "sa4", "fp2")
_VOXEL_LAYERS = ("enc2", "enc3", "enc4", "dec2", "dec0")

ARCHITECTURES = {
    config.architecture: config
    for config in (
        *(_indoor(f"pointnet2_{width}x", _POINT_LAYERS) for width in (1, 2, 3, 4)),
        _indoor("sparse_unet", _VOXEL_LAYERS, (0.05, 0.05, 0.05)),
        _indoor("sparse_unet_small", _VOXEL_LAYERS, (0.05, 0.05, 0.05)),
        EncoderConfig("pointnet2_msg", ("sa1", "sa2", "sa3", "fp3"), num_points=16_384),
        EncoderConfig(
            "lidar_unet",
            ("enc1", "enc2", "enc3", "dec2", "dec1", "dec0"),
            voxel_size=(0.1, 0.1, 0.2),
            point_range=(-128.0, -128.0, -16.0, 128.0, 128.0, 32.0),
        ),
    )
}


def architecture_config(name: str) -> EncoderConfig:
    """The default configuration of an architecture."""
    if name not in ARCHITECTURES:
        nearest = difflib.get_close_matches(name, ARCHITECTURES) or list(ARCHITECTURES)
        raise ModelError(f"unknown architecture {name!r}; try {', '.join(nearest)}")
    return ARCHITECTURES[name]
