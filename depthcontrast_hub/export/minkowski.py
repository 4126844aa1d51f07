"""MinkowskiEngine 0.5."""

from ..config import EncoderConfig
from ..hub.original_layout import to_original
from .target import INDOOR_VOXEL_NETWORKS, Converted, Target, Weights, unet_shape


def _convert(config: EncoderConfig, weights: Weights) -> Converted:
    widths, blocks = unet_shape(weights)
    return Converted(
        {"state_dict": to_original(config, weights, hybrid=False)},
        f"""\
The keys are those of MinkUNetBase in MinkowskiEngine's examples/minkunet.py. Subclass it with:
    BLOCK = BasicBlock
    PLANES = {widths}
    LAYERS = {blocks}
Use in_channels=3, D=3, and kernel_size=3 (not 5) for conv0p1s1.
Load torch.load(FILE)["state_dict"] with strict=False: only `final` may be missing.
Every kernel is a cube. Code for version 0.4 that uses HYBRID regions needs the original layout instead.""",
    )


TARGET = Target(
    _convert,
    INDOOR_VOXEL_NETWORKS,
    "it holds voxel networks whose strided layers merge 2x2x2 cells, which only the indoor U-Nets do",
)
