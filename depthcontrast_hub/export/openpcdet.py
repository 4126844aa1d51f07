"""OpenPCDet: `PointNet2MSG` for PointRCNN, and `UNetV2` for Part-A2."""

import dataclasses

from torch.nn import functional

from ..config import EncoderConfig
from ..hub.original_layout import LIDAR_STEM, to_original
from .target import Converted, Target, Weights

_LOADING = (
    "Pass this file to tools/train.py as --pretrained_model. OpenPCDet only logs the keys that it skips"
)
# Along z, the cells that Part-A2's bird's-eye-view layers are sized for.
_HEIGHT_CELLS = 40


def _convert(config: EncoderConfig, weights: Weights) -> Converted:
    instructions = _part_a2(config) if config.voxel_size else _POINT_RCNN
    if config.voxel_size and config.lidar_input == "xyz":
        # OpenPCDet feeds all four channels, so intensity gets weights of zero.
        weights = {**weights, LIDAR_STEM: functional.pad(weights[LIDAR_STEM], (0, 0, 0, 1))}
        config = dataclasses.replace(config, lidar_input="xyzi")
        instructions += "\nKeep intensity among the point features: its weights start at zero."
    state = {f"backbone_3d.{key}": value for key, value in to_original(config, weights).items()}
    return Converted({"model_state": state}, instructions)


def _part_a2(config: EncoderConfig) -> str:
    assert config.voxel_size
    top = -3 + _HEIGHT_CELLS * config.voxel_size[2]
    return f"""\
In the data config of kitti_models/PartA2.yaml, set:
    VOXEL_SIZE: {list(config.voxel_size)}
    POINT_CLOUD_RANGE: [0, -40, -3, 70.4, 40, {top:g}]
Any range will do that is {_HEIGHT_CELLS} voxels high, as NUM_BEV_FEATURES: 256 needs,
and a multiple of 16 voxels wide and long.
Use the point features x, y, z, intensity.
Use spconv 1, or 2.2 and later. OpenPCDet converts kernels by their shape, which misses square ones on 2.1.
{_LOADING}:
of backbone_3d, only conv_out may be among them, which pretraining does not have."""


_POINT_RCNN = f"""\
kitti_models/pointrcnn.yaml has this backbone. Use the point features x, y, z, intensity, and set:
    SHUFFLE_ENABLED: {{'train': True, 'test': True}}
{_LOADING}:
none may begin with backbone_3d."""

TARGET = Target(
    _convert,
    ("pointnet2_msg", "lidar_unet"),
    "its backbones are the LiDAR networks, and it would skip any other keys quietly",
)
