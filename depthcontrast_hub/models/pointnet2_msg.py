"""PointNet++ for LiDAR sweeps, with two sizes of ball at each level."""

from ..config import EncoderConfig
from ..layers.set_abstraction import Scale
from .point_network import Level, PointNetwork

_LEVELS = (
    Level(4096, (Scale(0.1, 16, (16, 16, 32)), Scale(0.5, 32, (32, 32, 64)))),
    Level(1024, (Scale(0.5, 16, (64, 64, 128)), Scale(1.0, 32, (64, 96, 128)))),
    Level(256, (Scale(1.0, 16, (128, 196, 256)), Scale(2.0, 32, (128, 196, 256)))),
    Level(64, (Scale(2.0, 16, (256, 256, 512)), Scale(4.0, 32, (256, 384, 512)))),
)


def build(config: EncoderConfig) -> PointNetwork:
    return PointNetwork(4, _LEVELS, (512, 512, 256, 128), divide_by_radius=False)
