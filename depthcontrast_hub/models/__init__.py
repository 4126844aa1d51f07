"""The networks, one file each."""

from ..config import EncoderConfig
from . import lidar_unet, pointnet2, pointnet2_msg, sparse_unet
from .base import Network


def build_network(config: EncoderConfig) -> Network:
    """The network that `config` describes, with random weights."""
    if config.branch == "point":
        return (pointnet2_msg if config.is_lidar else pointnet2).build(config)
    return (lidar_unet if config.is_lidar else sparse_unet).build(config)
