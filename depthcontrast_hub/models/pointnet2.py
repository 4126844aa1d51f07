"""PointNet++ for indoor scans, at one to four times the base width."""

from ..config import EncoderConfig
from ..layers.set_abstraction import Scale
from .point_network import Level, PointNetwork

_WIDTHS = {f"pointnet2_{width}x": width for width in (1, 2, 3, 4)}


def build(config: EncoderConfig) -> PointNetwork:
    width = _WIDTHS[config.architecture]
    narrow = (64 * width, 64 * width, 128 * width)
    wide = (128 * width, 128 * width, 256 * width)
    levels = (
        Level(2048, (Scale(0.2, 64, narrow),)),
        Level(1024, (Scale(0.4, 32, wide),)),
        Level(512, (Scale(0.8, 16, wide),)),
        Level(256, (Scale(1.2, 16, wide),)),
    )
    decoder = max(512, 256 * width)
    return PointNetwork(3, levels, (decoder, decoder), divide_by_radius=True)
