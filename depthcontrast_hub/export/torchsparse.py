"""torchsparse 2.1."""

from ..config import EncoderConfig
from .target import INDOOR_VOXEL_NETWORKS, Converted, Target, Weights, unet_shape


def _convert(config: EncoderConfig, weights: Weights) -> Converted:
    state = {}
    for key, value in weights.items():
        if value.ndim == 3:
            key = f"{key.removesuffix('weight')}kernel"
            if len(value) == 8:  # Even kernels run z fastest there. Odd ones run x fastest, as here.
                value = value.unflatten(0, (2, 2, 2)).transpose(0, 2).flatten(0, 2)
            value = value.squeeze(0)
        state[key] = value
    widths, blocks = unet_shape(weights)
    return Converted(
        {"state_dict": state},
        f"""\
Build the U-Net from torchsparse.nn's Conv3d (no bias), BatchNorm and ReLU, with these names:
    stem: conv0p1s1 (kernel 3), bn0
    down: conv1p1s2, conv2p2s2, conv3p4s2, conv4p8s2 (kernel 2, stride 2, width kept), bn1 to bn4
    up: convtr4p16s2, convtr5p8s2, convtr6p4s2, convtr7p2s2 (kernel 2, stride 2, transposed), bntr4 to bntr7
    after each of those eight, and after joining [upsampled, skip] on the way up: block1 to block8
    widths {widths}, residual blocks {blocks}
    a block: conv1, norm1, conv2, norm2, and downsample.0 (kernel 1), downsample.1 where the width changes
Load torch.load(FILE)["state_dict"] strictly.
Set kmap_mode="hashmap" in the convolution config: the on-the-fly map can drop voxels at the scan's edge.
Shift coordinates by a multiple of 16 so that none is negative.""",
    )


TARGET = Target(_convert, INDOOR_VOXEL_NETWORKS, "only the indoor U-Nets are mapped to its kernel order")
